"""Where a vendored file may go. A copy is committed, so its paths must mean the same on Linux, macOS and Windows."""

import os
import re
import unicodedata
from pathlib import Path

from skillward.errors import SkillUnusable, SkillwardError, UsageError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.entry import digest_of
from skillward.skill.inert import HIDDEN
from skillward.sources.files.private import is_history
from skillward.sources.local_skills import is_local_skill_folder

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
            if NOT_ON_WINDOWS.search(name) or is_history(_folded(name)) or len(name.encode()) > _NAME_BYTES:
                message = f"{path!r} cannot be a path in a repository on every system. Its author has to rename it."
                raise SkillUnusable(message, rule="path-not-portable")
            if at not in self._names:
                self._names[at] = {} if at.is_relative_to(replaced) else _on_disk(at)
            if (other := self._names[at].setdefault(_folded(name), (name, is_folder))) != (name, is_folder):
                message = f"{path!r} collides with {other[0]!r} beside it, on this system or on others."
                raise SkillUnusable(message, rule="path-collision")
            at /= name


def refuse_symlinks(folder: Path, parts: tuple[str, ...]) -> None:
    for name in parts:
        if (folder := folder / name).is_symlink():
            raise InTheWay(f"{folder} is a symlink, and nothing is written through one. Remove it.", rule="symlink")


def digests(folder: Path) -> dict[str, tuple[str, ...]]:
    """For each file, its digest and that of the form that git's `autocrlf` made it from. A link or device has none."""
    found: dict[str, tuple[str, ...]] = {}
    folders = [folder] if folder.is_dir() else []
    for inner in folders:
        for path in inner.iterdir():
            name = plain(path.relative_to(folder).as_posix())
            if path.is_dir() and not path.is_symlink():
                folders.append(path)
            elif path.is_symlink() or name in found or not path.is_file():
                found[name] = ()
            else:
                with path.open("rb") as stream:
                    data = stream.read(2 * LIMITS.skill_bytes + 1)
                found[name] = digest_of(data), digest_of(data.replace(b"\r\n", b"\n"))
    return found


def plain(path: str) -> str:
    """macOS may give a name back in another Unicode form."""
    return unicodedata.normalize("NFC", path)


def _folded(name: str) -> str:
    return plain(unicodedata.normalize("NFD", HIDDEN.sub("", name)).casefold())


def _on_disk(folder: Path) -> dict[str, tuple[str, bool]]:
    names = os.listdir(folder) if folder.is_dir() else []
    return {_folded(name): (name, (folder / name).is_dir()) for name in names}
