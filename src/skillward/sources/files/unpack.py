"""Read a zip or gzipped tar archive into a spool, or refuse all of it.

Sizes are judged as an entry declares them, before it is decompressed, and no more than that is ever read.
"""

import gzip
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Literal, NamedTuple, cast
from unicodedata import normalize

from skillward.limits import LIMITS, MIB, Limits
from skillward.skill.litter import is_litter
from skillward.sources.files.spooled import OUTSIDE, Blob, Member, Spool, SpooledTree

_ANY_RATIO_BYTES = 2 * LIMITS.skill_bytes  # One skill always fits, however well it compresses.
_HEADER_BYTES = 32 * MIB  # A zip's directory or a tar's long name, which the libraries read into memory at once.
_MALFORMED = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, struct.error),
    *(EOFError, ValueError, IndexError, OverflowError, NotImplementedError, RecursionError),
)


class ArchiveRefused(Exception):
    """The text is the cause, as a clause about the archive."""


class Unpacked(NamedTuple):
    members: dict[str, Member]
    """By path, without the single top folder and without litter."""
    top: str | None
    """The name of that folder, if there was one."""


class _Entry(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link", "hard link", "special"]
    size: int
    mode: int
    read: Callable[[], bytes]
    """Gives a file's bytes, or a link's target."""


def unpack(file: IO[bytes], spool: Spool, limits: Limits, checkpoint: Callable[[], None]) -> Unpacked:
    """Raises `ArchiveRefused`."""
    allowance = _Allowance(file.seek(0, os.SEEK_END), limits)
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    if magic not in (b"PK", b"\x1f\x8b"):
        raise ArchiveRefused("it is neither a zip nor a gzipped tar archive")
    contents = _Contents(spool, allowance)
    try:
        for entry in _zip_entries(file, allowance) if magic == b"PK" else _tar_entries(file, allowance):
            checkpoint()
            contents.add(entry)
    except _MALFORMED as error:
        raise ArchiveRefused(f"it is malformed ({str(error) or type(error).__name__:.120})") from None
    unpacked = _without_top_folder(contents.members)
    _check_links(unpacked.members, spool)
    return unpacked


def path_names(path: str) -> list[str]:
    """The names in a path that a stranger gave. Raises `ArchiveRefused` if it could leave its folder."""
    names = [name for name in re.split(r"[/\\]", path) if name not in ("", ".")]  # Some Windows tools write `\`.
    if re.match(r"[/\\]|[A-Za-z]:", path):
        raise ArchiveRefused(f"the path {path!r:.120} is absolute")
    if ".." in names:
        raise ArchiveRefused(f"the path {path!r:.120} escapes its folder")
    if "\0" in path or len(path) > LIMITS.uri_chars or len(names) > LIMITS.folder_depth:
        raise ArchiveRefused(f"the path {path!r:.120} is too long or too deep, or has a zero byte")
    return names


class Paths:
    """Members by path, of which no two would be one file on any system. Raises `ArchiveRefused`."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self._spellings: dict[str, str] = {}

    def put(self, names: list[str], member: Member) -> None:
        """Also adds the folders above it."""
        path = "/".join(names)
        other = self._spellings.setdefault(normalize("NFC", path).casefold(), path)
        if other != path:
            raise ArchiveRefused(f"{other!r:.120} and {path!r:.120} differ only in case or Unicode form")
        if known := self.members.get(path):
            if known.kind == member.kind == "folder":
                return
            if "folder" in (known.kind, member.kind):
                raise ArchiveRefused(f"{path!r:.120} is both a folder and a file or link")
            raise ArchiveRefused(f"it has {path!r:.120} twice")
        if len(names) > 1:
            self.put(names[:-1], Member("folder"))
        self.members[path] = member


class _Allowance:
    def __init__(self, packed_bytes: int, limits: Limits) -> None:
        self._limits = limits
        self._by_ratio = max(packed_bytes * limits.archive_ratio, _ANY_RATIO_BYTES)

    def check(self, size: int, entries: int = 0) -> None:
        if entries > self._limits.archive_entries:
            raise ArchiveRefused(f"it has over {self._limits.archive_entries:,} files and folders")
        if size > self._limits.unpacked_bytes:
            raise ArchiveRefused(f"it unpacks to over {self._limits.unpacked_bytes:,} bytes")
        if size > self._by_ratio:
            raise ArchiveRefused(f"it unpacks to over {self._limits.archive_ratio} times its size")


class _Contents(Paths):
    def __init__(self, spool: Spool, allowance: _Allowance) -> None:
        super().__init__()
        self._spool, self._allowance = spool, allowance
        self._size = self._entries = 0

    def add(self, entry: _Entry) -> None:
        names = path_names(os.fsdecode(entry.name.encode(errors="surrogateescape")))
        if entry.size < 0 or not (names or entry.kind == "folder"):
            raise ValueError("an entry has no name, or a negative size")
        self._entries += 1
        self._count(entry.size)
        if names and not any(map(is_litter, names)):
            self.put(names, self._member(entry))
            self._count(0)

    def _count(self, size: int) -> None:
        self._size += size
        self._allowance.check(self._size, max(self._entries, len(self.members)))

    def _member(self, entry: _Entry) -> Member:
        if entry.kind == "special":
            raise ArchiveRefused(f"{entry.name!r:.120} is a pipe, a socket or a device")
        if entry.kind == "folder":
            return Member("folder")
        if entry.kind == "hard link":
            original = self.members.get("/".join(path_names(os.fsdecode(entry.read()))))
            if not original or original.kind != "file" or not original.blob:
                raise ArchiveRefused(f"the hard link {entry.name!r:.120} leads to no file of the archive")
            self._count(original.blob.size)
            return original
        if entry.size > LIMITS.skill_bytes:
            return Member(entry.kind, Blob(0, entry.size))
        data = entry.read()
        return Member(entry.kind, Blob(self._spool.add(data), len(data), bool(entry.mode & stat.S_IXUSR)))


class _Bounded:
    """A file of which a library can read only so much, whatever the archive's headers ask for."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile, check_position: Callable[[int], None]) -> None:
        self._file, self._check_position = file, check_position
        self.tell, self.seekable = file.tell, file.seekable
        self.last = b""
        """What was last read."""

    def read(self, size: int = -1) -> bytes:
        if size > _HEADER_BYTES:
            raise ArchiveRefused(f"its directory or one of its headers takes over {_HEADER_BYTES:,} bytes")
        self.last = self._file.read(size if size >= 0 else _HEADER_BYTES)
        self._check_position(self.tell())
        return self.last

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET and offset < 0:
            raise ValueError("an offset lies before its start")
        self._check_position(offset)
        return self._file.seek(offset, whence)


def _zip_entries(file: IO[bytes], allowance: _Allowance) -> Iterator[_Entry]:
    end = file.seek(0, os.SEEK_END)

    def check_position(position: int) -> None:
        if position > end:
            raise ValueError("an offset lies past its end")

    with zipfile.ZipFile(cast(IO[bytes], _Bounded(file, check_position)), metadata_encoding="utf-8") as archive:

        def read(info: zipfile.ZipInfo) -> bytes:
            # The library puts no bound on what the other methods unfold at once.
            if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ArchiveRefused(f"{info.filename!r:.120} is encrypted, or compressed otherwise than by deflate")
            with archive.open(info) as member:
                return member.read(info.file_size)

        allowance.check(sum(info.file_size for info in archive.infolist()), len(archive.infolist()))
        for info in archive.infolist():
            name, mode = info.orig_filename, info.external_attr >> 16
            entry = _Entry(name, "file", info.file_size, mode, partial(read, info))
            if name.endswith(("/", "\\")) or stat.S_ISDIR(mode):
                entry = entry._replace(kind="folder")
            elif stat.S_IFMT(mode) not in (0, stat.S_IFREG):
                entry = entry._replace(kind="link" if stat.S_ISLNK(mode) else "special")
            yield entry


def _tar_entries(file: IO[bytes], allowance: _Allowance) -> Iterator[_Entry]:
    with gzip.GzipFile(fileobj=file, mode="rb") as plain:
        stream = _Bounded(plain, allowance.check)
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", encoding="utf-8") as archive:

            def read(info: tarfile.TarInfo) -> bytes:
                if not info.isreg():
                    return info.linkname.encode(errors="surrogateescape")
                member = archive.extractfile(info)
                assert member
                return member.read()

            for info in archive:
                entry = _Entry(info.name, "special", info.size, info.mode, partial(read, info))
                if info.isreg() or info.isdir():
                    entry = entry._replace(kind="file" if info.isreg() else "folder")
                elif info.issym() or info.islnk():
                    entry = entry._replace(kind="link" if info.issym() else "hard link")
                yield entry
        # The library takes a damaged header for the end. Reading on also has gzip compare its checksum.
        while stream.last:
            if stream.last.strip(b"\0"):
                raise ValueError("a header is damaged")
            stream.read(MIB)


def _without_top_folder(members: dict[str, Member]) -> Unpacked:
    tops = [path for path in members if "/" not in path]
    if len(tops) != 1 or members[tops[0]].kind != "folder":
        return Unpacked(members, None)
    return Unpacked({path.partition("/")[2]: member for path, member in members.items() if "/" in path}, tops[0])


def _check_links(members: dict[str, Member], spool: Spool) -> None:
    if links := [path for path, member in members.items() if member.kind == "link"]:
        tree = SpooledTree("", "", spool)
        for path, member in members.items():
            tree.add(path, *member)
        for path in links:
            if tree.target(f"/{path}") == OUTSIDE:
                raise ArchiveRefused(f"the symlink {path!r:.120} escapes its folder")
