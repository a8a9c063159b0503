"""Where a vendored file may go. A copy is committed, so its paths must mean the same on Linux, macOS and Windows."""

import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from skillward.errors import SkillUnusable, SkillwardError, UsageError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.entry import digest_of
from skillward.skill.inert import HIDDEN
from skillward.skill.litter import is_disposable
from skillward.sources.files.private import is_history
from skillward.sources.local_skills import is_local_skill_folder
from skillward.system import is_link, long_path

_NAME_BYTES = 255
NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]|git~[0-9]) *(?:\.|$)', re.IGNORECASE
)


class InTheWay(SkillwardError):
    """Writing would destroy, or go through, something that a person put there."""

    rule: Rule = "local-edit"


class Layout:
    """The names in use below a folder, on disk and in the plan."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[Path, dict[str, tuple[str, bool]]] = {}

    def claim(self, parts: tuple[str, ...], *, replaced: Path) -> None:
        """Reserve a file's path. What is on disk in `replaced` is going away, and clashes with nothing."""
        at = self._folder
        if is_local_skill_folder(at.joinpath(*parts)):
            raise UsageError(f"{at.joinpath(*parts)} is where agents look for local skills. Nothing was copied.")
        for number, name in enumerate(parts, 1):
            path, is_folder = "/".join(parts[:number]), number < len(parts)
            if NOT_ON_WINDOWS.search(name) or is_history(folded(name)) or len(name.encode()) > _NAME_BYTES:
                message = f"{path!r} cannot be a path in a repository on every system. Its author has to rename it."
                raise SkillUnusable(message, rule="path-not-portable")
            if at not in self._names:
                self._names[at] = {} if at.is_relative_to(replaced) else _on_disk(at)
            if (other := self._names[at].setdefault(folded(name), (name, is_folder))) != (name, is_folder):
                message = f"{path!r} collides with {other[0]!r} beside it, on this system or on others."
                raise SkillUnusable(message, rule="path-collision")
            at /= name


def refuse_symlinks(folder: Path, parts: tuple[str, ...]) -> None:
    for name in parts:
        if is_link(folder := folder / name):
            raise InTheWay(f"{folder} is a symlink, and nothing is written through one. Remove it.", rule="symlink")


def digests(folder: Path, known: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each file, its digest and then `digests_before_git`. A link or device has none.

    What a file manager or a language tool has left, and would make again, counts only if it is `known`.
    """
    found: dict[str, tuple[str, ...]] = {}
    folder = Path(long_path(folder, always=True))
    folders = [folder] if folder.is_dir() else []
    for inner in folders:
        for path in inner.iterdir():
            name = plain(path.relative_to(folder).as_posix())
            if any(map(is_disposable, name.split("/"))) and not any(
                f"{each}/".startswith(f"{name}/") for each in known
            ):
                continue
            if path.is_dir() and not is_link(path):
                folders.append(path)
            elif is_link(path) or name in found or not path.is_file():
                found[name] = ()
            else:
                with path.open("rb") as stream:
                    data = stream.read(2 * LIMITS.skill_bytes + 1)
                found[name] = digest_of(data), *digests_before_git(data)
    return found


def digests_before_git(data: bytes) -> tuple[str, str]:
    """Of a file with LF and with CRLF. With `core.autocrlf`, a commit makes the first and a checkout the second."""
    with_lf = data.replace(b"\r\n", b"\n")
    return digest_of(with_lf), digest_of(with_lf.replace(b"\n", b"\r\n"))


def plain(path: str) -> str:
    """macOS may give a name back in another Unicode form."""
    return unicodedata.normalize("NFC", path)


def folded(name: str) -> str:
    """The same for any two names that some file system takes for one."""
    return plain(unicodedata.normalize("NFD", HIDDEN.sub("", name)).casefold())


def _on_disk(folder: Path) -> dict[str, tuple[str, bool]]:
    names = os.listdir(folder) if folder.is_dir() else []
    return {folded(name): (name, (folder / name).is_dir()) for name in names}
