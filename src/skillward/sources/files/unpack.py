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
from skillward.system import decode_names

_ANY_RATIO_BYTES = 2 * LIMITS.skill_bytes  # One skill always fits, however well it compresses.
_ENTRY_BYTES = 46  # What a zip's directory takes for an entry, besides its path.
_PAX_RECORD = re.compile(rb"([1-9][0-9]{0,8}) [^=\n]{1,300}=")
_MANY_DIGITS = re.compile(rb"(?<![0-9])[0-9]{256}")  # More than a file's name can have.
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
        for entry in (_zip_entries if magic == b"PK" else _tar_entries)(file, allowance, limits):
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


def directory_size(path: str) -> int:
    """What an entry counts toward `archive_directory_bytes`."""
    return _ENTRY_BYTES + len(path.encode(errors="surrogatepass"))


class Paths:
    """Members by path, of which no two would be one file on any system. Raises `ArchiveRefused`."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.directory_bytes = 0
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
        self.directory_bytes += directory_size(path)


class _Allowance:
    def __init__(self, packed_bytes: int, limits: Limits) -> None:
        self._limits = limits
        self._by_ratio = max(packed_bytes * limits.archive_ratio, _ANY_RATIO_BYTES)
        self._header_bytes = 0

    def count_headers(self, size: int) -> None:
        """Links' targets and a tar's extended headers, which take room in the directory besides the paths."""
        self._header_bytes += size
        self.check_directory(0)

    def check_directory(self, size: int) -> None:
        if size + self._header_bytes > (most := self._limits.archive_directory_bytes):
            raise ArchiveRefused(f"its paths, links and headers take over {most:,} bytes")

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
        names = path_names(decode_names(entry.name.encode(errors="surrogateescape")))
        if entry.size < 0 or not (names or entry.kind == "folder"):
            raise ValueError("an entry has no name, or a negative size")
        self._entries += 1
        self._count(entry.size)
        if names and not any(map(is_litter, names)):
            self.put(names, self._member(entry))
            self._count(0)
            self._allowance.check_directory(self.directory_bytes)

    def _count(self, size: int) -> None:
        self._size += size
        self._allowance.check(self._size, max(self._entries, len(self.members)))

    def _member(self, entry: _Entry) -> Member:
        if entry.kind == "special":
            raise ArchiveRefused(f"{entry.name!r:.120} is a pipe, a socket or a device")
        if entry.kind == "folder":
            return Member("folder")
        if entry.kind == "hard link":
            original = self.members.get("/".join(path_names(decode_names(entry.read()))))
            if not original or original.kind != "file" or not original.blob:
                raise ArchiveRefused(f"the hard link {entry.name!r:.120} leads to no file of the archive")
            self._count(original.blob.size)
            return original
        if entry.size > LIMITS.skill_bytes:
            return Member(entry.kind, Blob(0, entry.size))
        data = entry.read()
        self._allowance.count_headers(len(data) if entry.kind == "link" else 0)
        return Member(entry.kind, Blob(self._spool.add(data), len(data), bool(entry.mode & stat.S_IXUSR)))


class _Bounded:
    """A file of which a library can read only so much, whatever the archive's headers ask for."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile, check_position: Callable[[int], None], most: int) -> None:
        """`most` is for one read."""
        self._file, self._check_position, self._most = file, check_position, most
        self.tell, self.seekable = file.tell, file.seekable
        self.last = b""
        """What was last read."""

    def read(self, size: int = -1) -> bytes:
        if size > self._most:
            raise ArchiveRefused(f"its directory or one of its headers takes over {self._most:,} bytes")
        self.last = self._file.read(size if size >= 0 else self._most)
        self._check_position(self.tell())
        return self.last

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET and offset < 0:
            raise ValueError("an offset lies before its start")
        self._check_position(offset)
        return self._file.seek(offset, whence)


class _TarStream(_Bounded):
    """Checks each extended header before the library parses it, which can take time in the square of its length."""

    def __init__(self, file: gzip.GzipFile, allowance: _Allowance, limits: Limits) -> None:
        super().__init__(file, allowance.check, LIMITS.skill_bytes)
        self._allowance, self._header_bytes, self._is_pax_next = allowance, limits.tar_header_bytes, False
        self.is_in_content = False

    def read(self, size: int = -1) -> bytes:
        if self.is_in_content or size == 1:  # With one byte the library tests that the last file was whole.
            return super().read(size)
        if not 0 <= size <= self._header_bytes:
            raise ArchiveRefused(f"one of its headers takes over {self._header_bytes:,} bytes")
        data = super().read(size)
        if self._is_pax_next or size != tarfile.BLOCKSIZE or data[257:262] != b"ustar":  # Not an entry's plain header.
            self._allowance.count_headers(len(data) - data.count(0))
        if self._is_pax_next:
            _check_pax(data.rstrip(b"\0"))
        self._is_pax_next = _is_pax_header(data)
        return data


def _is_pax_header(block: bytes) -> bool:
    try:
        kind = block[156:157]
        return kind in (b"x", b"X", b"g") and bool(tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape"))
    except tarfile.HeaderError:  # A long name.
        return False


def _check_pax(records: bytes) -> None:
    at = 0
    while (record := _PAX_RECORD.match(records, at)) and record.end() < at + int(record[1]):
        at += int(record[1])
    if at != len(records) or _MANY_DIGITS.search(records):
        raise ValueError("an extended header is damaged")


def _zip_entries(file: IO[bytes], allowance: _Allowance, limits: Limits) -> Iterator[_Entry]:
    end = file.seek(0, os.SEEK_END)

    def check_position(position: int) -> None:
        if position > end:
            raise ValueError("an offset lies past its end")

    stream = _Bounded(file, check_position, max(limits.archive_directory_bytes, _ANY_RATIO_BYTES))
    with zipfile.ZipFile(cast(IO[bytes], stream), metadata_encoding="utf-8") as archive:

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


def _tar_entries(file: IO[bytes], allowance: _Allowance, limits: Limits) -> Iterator[_Entry]:
    with gzip.GzipFile(fileobj=file, mode="rb") as plain:
        stream = _TarStream(plain, allowance, limits)
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", encoding="utf-8") as archive:

            def read(info: tarfile.TarInfo) -> bytes:
                if not info.isreg():
                    return info.linkname.encode(errors="surrogateescape")
                member = archive.extractfile(info)
                assert member
                return member.read()

            for info in archive:
                # Each entry gets a copy of every global header.
                allowance.count_headers(sum(map(directory_size, info.pax_headers)))
                entry = _Entry(info.name, "special", info.size, info.mode, partial(read, info))
                if info.isreg() or info.isdir():
                    entry = entry._replace(kind="file" if info.isreg() else "folder")
                elif info.issym() or info.islnk():
                    entry = entry._replace(kind="link" if info.issym() else "hard link")
                stream.is_in_content = True
                yield entry
                stream.is_in_content = False
        # The library takes a damaged header for the end. Reading on also has gzip compare its checksum.
        stream.is_in_content = True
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
