"""A repository's last fetch and scan, kept on disk so that the next process pays only for what has changed.

Each is one folder, named after its edition: a bare repository, and an index of what the scan found. It is built aside,
appears by one rename, and is never written to again. So processes need no lock, and a kill leaves no half of one.

Nothing here says what a source offers now; only the source does. Nothing here is needed either: a folder that is gone
or damaged costs a whole fetch. The index and the packs have checksums, and a file is only given out with its digest.
"""

import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from skillward.limits import MIB, Limits
from skillward.sources.files.git import PACKS, READ_BLOBS, Earlier, GitTree, blob_ids
from skillward.sources.files.git_program import Git, GitFailed
from skillward.sources.files.leftovers import discard, is_temporary, names_in
from skillward.sources.files.placement import Placement
from skillward.sources.files.scan import Scan
from skillward.sources.files.skill_files import FoundFile, FoundSkill
from skillward.sources.files.walk import ancestors

_INDEX = "skillward-index"
_decode_skill = msgspec.json.Decoder(FoundSkill).decode


class _Index(msgspec.Struct):
    commit: str
    packs: dict[str, int]
    """The checksum of each file. Empty if no later fetch can start from them."""
    skills: dict[str, msgspec.Raw]
    """By folder. Each is decoded only when it is needed."""
    served: dict[str, str | tuple[FoundFile, ...]]
    """By id, a skill's folder, or its files where they are not just those that were found there."""


class Kept:
    """Every method blocks."""

    def __init__(self, folder: Path, index: _Index) -> None:
        self.folder, self._index = folder, index

    @classmethod
    def open(cls, folder: Path) -> "Kept | None":
        """None if it is not there. One that is damaged is removed."""
        try:
            data = memoryview((folder / _INDEX).read_bytes())
            if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
                return cls(folder, msgspec.json.decode(data[4:], type=_Index))
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            pass
        except OSError:
            return None
        discard(folder)
        return None

    @classmethod
    def save(cls, folder: Path, git: Git, commit: str, scan: Scan, placement: Placement) -> "Kept | None":
        """Move git's repository to `folder`, in place of all that was kept beside it. None if it cannot be kept."""
        repository, kept = git.repository, None
        older = {name for name in names_in(folder.parent) if not is_temporary(name)}
        with suppress(OSError, UnicodeError):  # JSON has no spelling for a name that is not UTF-8.
            size = sum(file.stat().st_size for file in (repository / "objects").glob("*/*"))
            if size <= git.limits.kept_repository_bytes:
                packs = [*(repository / PACKS).iterdir()] if (repository / "shallow").exists() else []
                index = _Index(
                    commit,
                    {pack.name: _checksum(pack) for pack in packs},
                    {at: msgspec.Raw(msgspec.json.encode(skill)) for at, skill in scan.by_folder.items()},
                    {
                        key: placed.skill.folder if placed.files == placed.skill.files else placed.files
                        for key, placed in placement.served.items()
                    },
                )
                data = msgspec.json.encode(index)
                (repository / _INDEX).write_bytes(zlib.crc32(data).to_bytes(4) + data)
                if folder.name not in older:  # Else another process has fetched the same, and may be reading it.
                    repository.rename(folder)
                kept = cls(folder, index)
        for name in older - {folder.name}:
            discard(folder.with_name(name))
        return kept

    def earlier(self, limits: Limits) -> Earlier | None:
        """What the next fetch can start from. If the packs are damaged, this is removed."""
        packs = {self.folder / PACKS / name: checksum for name, checksum in self._index.packs.items()}
        with suppress(OSError):
            if all(_checksum(pack) == checksum for pack, checksum in packs.items()):
                count = sum(pack.suffix == ".pack" for pack in packs)
                return Earlier(self._index.commit, [*packs]) if 0 < count < limits.kept_packs else None
        discard(self.folder)
        return None

    def skills(self) -> dict[str, FoundSkill]:
        """By folder."""
        return {folder: _decode_skill(encoded) for folder, encoded in self._index.skills.items()}

    def files_of(self, skill_id: str) -> tuple[FoundFile, ...]:
        served = self._index.served.get(skill_id, ())
        return _decode_skill(self._index.skills[served]).files if isinstance(served, str) else served

    def read(self, files: Collection[FoundFile], limits: Limits, checkpoint: Callable[[], None]) -> list[bytes] | None:
        """These files as they are served. None, after removing this, unless all of them are intact."""
        git = Git(str(self.folder), limits, checkpoint)
        git.options = ("--git-dir=.",)
        git.environment["GIT_ALLOW_PROTOCOL"] = "none"  # A partial clone would ask for a blob that it lacks.
        with suppress(GitFailed, ValueError):
            output = git.output(*READ_BLOBS, stdin=blob_ids((file.stamp for file in files), self._index.commit))
            found, end = [], 0
            for file in files:
                start = output.index(b"\n", end) + 1
                end = start + int(output[end:start].split(b" ")[-1]) + 1
                if (data := file.as_served(output[start : end - 1])) is None:
                    break
                found.append(data)
            else:
                return found
        discard(self.folder)
        return None


def unchanged_files(tree: GitTree, known: Mapping[str, FoundSkill]) -> set[str]:
    """The locations that a scan which is given the `known` skills is not expected to read."""
    stamps = {file.location: file.stamp for skill in known.values() for file in skill.files}
    touched = {above for at in tree.locations() if at not in stamps for above in ancestors(at[1:])}
    read = {
        file.location
        for folder, skill in known.items()
        if folder in touched or skill.lfs_problem or any(tree.stamp(f.location) != f.stamp for f in skill.files)
        for file in skill.files
    }
    return stamps.keys() - read


def _checksum(path: Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        for chunk in iter(partial(file.read, MIB), b""):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
