"""The one writer of skills to disk. A folder appears and goes by a rename, so nobody ever sees a part of one.

It is staged beside the folder that holds skills, where no agent looks. A killed process leaves only its staging
folder, which the next one clears. Whatever a person may have changed is moved to the home, and never deleted.
"""

import asyncio
import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from itertools import accumulate, count
from pathlib import Path
from unicodedata import normalize

from skillward.errors import SkillUnusable, SkillwardError
from skillward.install.places import RECEIPTS
from skillward.install.vendor_paths import NOT_ON_WINDOWS, digests_before_git, folded
from skillward.limits import LIMITS
from skillward.review.causes import changed_paths
from skillward.skill.entry import digest_of
from skillward.skill.litter import is_disposable, is_litter
from skillward.skill.repair import BeyondRepair, repair
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.private import is_history
from skillward.system import is_link, long_path, relative_path, remove_tree, rename

Digests = Mapping[str, str]
"""By path in a skill."""

SET_ASIDE = "set-aside"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_WAIT_SECONDS = 120
_NOT_A_FILE = "not a regular file"


def write_files(folder: str, files: Mapping[str, bytes], executable: Collection[str]) -> None:
    """Into a folder that does not exist yet."""
    os.mkdir(long_path(folder))
    made: set[str] = set()
    for path, data in files.items():
        names = path.split("/")
        for name in names:
            check_name(name, path)
        try:
            # One at a time, so that `Docs` and `docs` collide where they are the same folder.
            for inner in accumulate(names[:-1], "{}/{}".format):
                if inner not in made:
                    os.mkdir(long_path(f"{folder}/{inner}"))
                    made.add(inner)
            mode = 0o777 if path in executable else 0o666
            with open(os.open(long_path(f"{folder}/{path}"), _NEW_FILE, mode), "wb") as file:
                file.write(data)
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            message = f"{path!r} collides with another of the skill's paths on this file system."
            raise SkillUnusable(f"{message} Its author has to rename it.", rule="path-collision") from None


def check_name(name: str, path: str) -> None:
    """Refuse one name in `path` if this system would read it as something else."""
    if is_history(name if name.isascii() else folded(name)) or (os.name == "nt" and NOT_ON_WINDOWS.search(name)):
        raise SkillUnusable(
            f"{path!r} cannot be a path on disk. Its author has to rename it.", rule="path-not-portable"
        )


def differences(folder: str, expected: Digests) -> list[str]:
    """How a folder differs from these files. Litter, and line endings that git has converted, do not count."""
    wanted = {normalize("NFC", path): digest for path, digest in expected.items()}  # macOS may change a name's form.
    if is_link(folder) or not os.path.isdir(long_path(folder)):
        return ["it is a symlink or a file"]
    return changed_paths(wanted, read_digests(folder, wanted), changed="edited")


def locked_skill_file(folder: str, name: str, locked: Digests) -> str | None:
    """The digest of a folder's `SKILL.md`, if that is a lockfile's one. A copy may have it as it was before repair."""
    path = long_path(os.path.join(folder, SKILL_FILE))
    with suppress(OSError, BeyondRepair):
        if not is_link(folder) and os.path.isfile(path):
            with open(path, "rb") as file:
                data = file.read(min(os.fstat(file.fileno()).st_size, LIMITS.skill_bytes))
            repaired = repair(data, name).data
            if locked.get(SKILL_FILE) in (digest_of(repaired), *digests_before_git(repaired)):
                return digest_of(data)
    return None


def is_locked_copy(folder: str, name: str, locked: Digests) -> bool:
    """Whether a folder can be read, and has just the version that has these digests in a lockfile."""
    with suppress(OSError):
        own = locked_skill_file(folder, name, locked)
        return own is not None and not differences(folder, {**locked, SKILL_FILE: own})
    return False


def read_digests(folder: str, expected: Digests) -> dict[str, str]:
    """A folder's files, less the litter that is not `expected`. Past the limits of a skill, the rest is not read."""
    found, folders = dict[str, str](), [(long_path(folder, always=True), "")]
    for place, prefix in folders:
        with os.scandir(place) as entries:
            for entry in entries:
                path = prefix + normalize("NFC", entry.name)
                if any(map(is_litter, path.split("/"))) and not any(
                    f"{each}/".startswith(f"{path}/") for each in expected
                ):
                    continue
                if entry.is_dir(follow_symlinks=False) and not is_link(entry) and not is_history(entry.name):
                    folders.append((entry.path, f"{path}/"))
                elif not entry.is_file(follow_symlinks=False) or path in found or len(found) > 2 * LIMITS.skill_files:
                    found[path] = _NOT_A_FILE
                else:
                    with open(entry.path, "rb") as file:
                        data = file.read(min(os.fstat(file.fileno()).st_size, 2 * LIMITS.skill_bytes) + 1)
                    found[path] = digest_of(data)
                    if found[path] != expected.get(path) and expected.get(path) in digests_before_git(data):
                        found[path] = expected[path]
    return found


def holds_own_litter(folder: str, expected: Digests) -> bool:
    """Whether a copy has litter that may be a person's work. That is no edit, but it is not ours to delete."""
    known = {normalize("NFC", path) for path in expected}
    for place, folders, files in os.walk(top := long_path(folder, always=True)):
        prefix = "" if place == top else relative_path(place, top) + "/"
        folders[:] = [name for name in folders if not is_disposable(name)]
        if any(normalize("NFC", prefix + name) not in known and not is_disposable(name) for name in files):
            return True
    return False


class Writer:
    """Changes to the skill folders inside any number of parent folders. Use it through `writing`."""

    def __init__(self, home: Path) -> None:
        self._home, self._numbers = home, count()
        # Named for the home, since the lock of one home does not keep another's process out.
        self._name = ".skillward-staging-" + hashlib.sha256(os.fsencode(home)).hexdigest()[:8]
        self._staging: dict[str, str] = {}

    def recover(self, parent: str) -> None:
        """Clear what a killed process left beside a folder of skills."""
        if parent not in self._staging:
            self._clear(self._beside(parent))

    def recover_file(self, path: str) -> None:
        """Clear what a killed `replace_file` left."""
        target = Path(os.path.realpath(path))
        for left in target.parent.glob(f".{target.name}.*"):
            if left.suffix[1:].isdigit():
                left.unlink(missing_ok=True)

    def stage(self, folder: str, files: Mapping[str, bytes], executable: Collection[str]) -> str:
        """Write what is to become `folder`. Returns its place for `put`."""
        check_name(name := os.path.basename(folder), name)
        write_files(staged := self._new_place(folder), files, executable)
        return staged

    def put(self, staged: str, folder: str) -> None:
        """What is at `folder` is deleted, so it must be known to be ours and unchanged."""
        if os.path.lexists(folder):
            self.remove(folder)
        rename(staged, folder)

    def remove(self, folder: str) -> None:
        rename(folder, self._new_place(folder))

    def set_aside(self, folder: str) -> Path:
        """Move a folder out of every agent's reach. Returns where it is kept."""
        os.mkdir(holder := f"{self._new_place(folder)}.keep")
        rename(folder, kept := os.path.join(holder, os.path.basename(folder)))
        return self._keep(Path(kept))

    def close(self) -> None:
        """Call it before a receipt says that all is done, since after that no run would look for leftovers."""
        for staging in set(self._staging.values()):
            self._clear(staging)
        self._staging = {}

    def _beside(self, parent: str) -> str:
        return os.path.join(os.path.dirname(os.path.realpath(parent)), self._name)

    def _new_place(self, folder: str) -> str:
        if (parent := os.path.dirname(folder)) not in self._staging:
            os.makedirs(os.path.realpath(parent), exist_ok=True)
            if (staging := self._beside(parent)) not in self._staging.values():
                self._clear(staging)
                if is_link(staging) or not os.path.isdir(staging):  # Windows cannot delete a program that is running.
                    os.mkdir(staging)
                Path(staging, ".gitignore").write_text("*\n")
            self._staging[parent] = staging
        places = (os.path.join(self._staging[parent], str(number)) for number in self._numbers)
        return next(place for place in places if not os.path.lexists(place) and not os.path.lexists(f"{place}.keep"))

    def _keep(self, folder: Path) -> Path:
        (self._home / SET_ASIDE).mkdir(exist_ok=True)
        place = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=self._home / SET_ASIDE), folder.name)
        try:
            rename(folder, place)
        except OSError:  # The home is on another disk.
            if is_link(folder):  # That disk may have no links, so a file keeps where it led.
                place.write_bytes(os.fsencode(os.readlink(folder)))
                folder.unlink()
            elif not folder.is_dir():
                shutil.move(folder, place)
            else:
                shutil.copytree(long_path(folder, always=True), long_path(place, always=True), symlinks=True)
                remove_tree(folder)
        return place

    def _clear(self, staging: str) -> None:
        if os.path.isdir(staging) and not is_link(staging):
            for holder in Path(staging).glob("*.keep"):
                for kept in () if is_link(holder) else holder.iterdir():
                    self._keep(kept)
            with suppress(OSError):  # The next run tries again.
                remove_tree(staging)


@asynccontextmanager
async def writing(home: Path) -> AsyncIterator[Writer]:
    """One process of a home writes at a time. SQLite's lock works on every system, and goes with a killed process."""
    (home / RECEIPTS).mkdir(exist_ok=True)
    deadline = time.monotonic() + _WAIT_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                lock = stack.enter_context(closing(sqlite3.connect(home / RECEIPTS / "lock", timeout=0)))
                lock.execute("BEGIN EXCLUSIVE")
                break
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise SkillwardError(f"Cannot use {home / RECEIPTS / 'lock'}: {error}.") from None
                if time.monotonic() > deadline:
                    raise SkillwardError("Another Skillward command is writing skills to disk. Try again.") from None
                stack.close()
                await asyncio.sleep(0.02)
        yield stack.enter_context(closing(Writer(home)))
