"""The system calls of a scan, with their errors sorted by what they say.

An `OSError` from here is a fact about one path, such as that it is absent or that we may not read it. Every other
error (no descriptors, no memory, a failing disk or mount) says nothing about the source, and is a `ReadFailed`.
"""

import errno
import os
import stat
import sys
import time
from typing import Literal

from skillward.errors import ServerUnreachable
from skillward.system import is_junction, is_link, long_path

Kind = Literal["file", "folder", "link", "submodule", "special"]

_OPEN = os.O_RDONLY | sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_CLOCK_TICK_NS = 20_000_000  # A second edit within one tick of the file system's clock would leave the same times.
_COARSE_TICK_NS = 2_000_000_000  # FAT and HFS+ keep only whole seconds.
_ABOUT_THE_PATH = frozenset(
    (
        *(errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EILSEQ),  # It leads nowhere.
        *(errno.EISDIR, errno.EINVAL, errno.ENXIO, errno.EOPNOTSUPP),  # It is not a regular file.
        *(errno.EACCES, errno.EPERM),
    )
)

ABSENT, DENIED = -1, -2
"""What `version_of` gives for a path that it cannot look at."""


class TooLarge(Exception):
    """A file is larger than what is left of its skill's allowance."""


class ReadFailed(ServerUnreachable):
    """We failed to read a source, which may well be intact. Only `detail` names a path."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"The skills could not be read: {cause}.", rule="source-unreachable", detail=detail)

    @classmethod
    def because_of(cls, error: OSError) -> "ReadFailed":
        return cls(error.strerror or type(error).__name__, str(error.filename or ""))


def raise_unless_about_path(error: OSError) -> None:
    if error.errno not in _ABOUT_THE_PATH:
        raise ReadFailed.because_of(error) from None


def _for_system(location: str) -> str:
    """A location has no slash at its end, which the root of the disk needs, as does that of a drive such as `D:`."""
    return long_path(location if os.path.splitdrive(location)[1] else f"{location}/")


def list_folder(folder: str) -> dict[str, Kind]:
    try:
        with os.scandir(_for_system(folder)) as found:
            return {
                e.name: "link" if is_link(e) else "file" if e.is_file() else "folder" if e.is_dir() else "special"
                for e in found
            }
    except OSError as error:
        raise_unless_about_path(error)
        raise


def read_file(location: str, limit: int) -> tuple[bytes, int]:
    """A regular file's bytes and stamp. Follows no final symlink, and never waits on a pipe or device."""
    try:
        descriptor = os.open(long_path(location), _OPEN)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            if status.st_size > limit:
                raise TooLarge
            stamp = stamp_of(status)
            return os.read(descriptor, status.st_size), stamp
        finally:
            os.close(descriptor)
    except OSError as error:
        if isinstance(error, PermissionError) and os.path.isdir(location):  # Windows denies opening any folder.
            raise OSError(errno.EINVAL, "Not a regular file") from None
        raise_unless_about_path(error)
        raise


def status_of(location: str, *, follow: bool = False) -> os.stat_result | None:
    """None if nothing is there. Raises `PermissionError` if we may not look."""
    try:
        return os.stat(_for_system(location), follow_symlinks=follow)
    except PermissionError:
        raise
    except OSError as error:
        raise_unless_about_path(error)
        return None


def kind_of(location: str, *, follow: bool = False) -> Kind | None:
    """None if nothing is there. Raises `PermissionError` if we may not look."""
    status = status_of(location, follow=follow)
    if status is None:
        return None
    return "link" if is_junction(status) else _KINDS.get(stat.S_IFMT(status.st_mode), "special")


def real_path(path: str) -> str:
    """`path` without symlinks, with forward slashes and none at the end. It need not exist."""
    try:
        real = os.path.realpath(path, strict=True)  # Otherwise a link that fails to be read passes for a folder.
    except OSError as error:
        raise_unless_about_path(error)
        real = os.path.realpath(path)
    return real.replace(os.sep, "/").rstrip("/")


def stamp_of(status: os.stat_result) -> int:
    """A number that changes with a file's content, or 0 if it changed too recently to tell."""
    changed = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns  # There, the second is its birth.
    if abs(time.time_ns() - changed) < (_CLOCK_TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS):
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def version_of(location: str) -> int:
    """The stamp of the file that `location` leads to, the identity of a folder, `ABSENT` or `DENIED`."""
    try:
        status = status_of(location, follow=True)
    except PermissionError:
        return DENIED
    if status is None:
        return ABSENT
    return status.st_ino + 1 if stat.S_ISDIR(status.st_mode) else stamp_of(status)


def stamp_at(location: str) -> int:
    """The stamp of a file, folder or symlink itself, or `ABSENT` for any error, which a scan then sorts."""
    try:
        return stamp_of(os.lstat(_for_system(location)))
    except OSError:
        return ABSENT
