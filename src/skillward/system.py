"""Files, paths and terminals where macOS or Windows differs from Linux. `programs.py` has the same for processes.

`sync` runs whenever an agent starts, so whatever only one function needs is imported there.
"""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

AnyPath = str | os.PathLike[str]

_SHORT_PATH_CHARS = 240  # Windows makes no folder whose path has 248 characters, unless it is in the long form.
_LONG_FORM = "\\\\?\\"
_IN_USE = (5, 32, 33)  # Windows's errors for access denied, a sharing violation and a lock violation.
_IN_USE_SECONDS = 2
_OPEN_FILES = 10_240  # The most that every release of macOS grants.
_RUNNABLE = (".com", ".exe", ".bat", ".cmd")


def long_path(path: AnyPath, *, always: bool = False) -> str:
    """`path` in the form that Windows takes beyond 260 characters. Give `always` for the top of a walk."""
    path = os.fspath(path)
    if sys.platform == "win32" and not path.startswith(_LONG_FORM):
        whole = os.path.abspath(path)
        if always or len(whole) > _SHORT_PATH_CHARS:
            return _LONG_FORM + ("UNC" + whole[1:] if whole.startswith("\\\\") else whole)
    return path


def relative_path(path: AnyPath, start: AnyPath = os.curdir) -> str:
    """With forward slashes. A path on another drive has no relative form, and is given whole."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return os.path.abspath(path).replace(os.sep, "/")


def decode_names(data: bytes) -> str:
    """Like `os.fsdecode`, which on Windows would raise for bytes that are not UTF-8."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


class _NotUtf8(UnicodeDecodeError):
    def __str__(self) -> str:
        line = self.object.count(b"\n", 0, self.start) + 1
        return f"line {line} is not UTF-8; save the file as UTF-8"


def saved_text(data: bytes) -> str:
    """UTF-8 with or without a BOM, or the UTF-16 that `>` writes in Windows PowerShell. Raises `UnicodeDecodeError`."""
    import json

    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _NotUtf8(*error.args) from None


def is_junction(status: os.stat_result) -> bool:
    """Of `lstat`'s result. A junction leads anywhere, as a symlink does, yet Python reports it as a plain folder."""
    if sys.platform == "win32":
        return status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def is_link(path: AnyPath | os.DirEntry[str]) -> bool:
    """Whether it is a symlink or a junction."""
    if isinstance(path, os.DirEntry):
        return path.is_symlink() or (sys.platform == "win32" and is_junction(path.stat(follow_symlinks=False)))
    try:
        status = os.lstat(long_path(path))
    except (OSError, ValueError):
        return False
    return stat.S_ISLNK(status.st_mode) or is_junction(status)


def is_taken(old: str, new: str) -> bool:
    """Whether renaming `old` to `new` would hit something else. Where case does not count, `pdf` is `PDF` itself."""
    try:
        there = os.lstat(new)  # Not `lexists`, for which a failing disk holds nothing.
    except (FileNotFoundError, NotADirectoryError):
        return False
    if os.path.samestat(os.lstat(old), there):
        return False
    # Some mounts give each spelling an identity of its own, but list only one.
    names = {os.path.basename(old), os.path.basename(new)}
    return old.lower() != new.lower() or names <= {*os.listdir(os.path.dirname(new))}


def rename(source: AnyPath, target: AnyPath) -> None:
    """`os.replace`. Windows refuses while a file is open, as in a virus scanner, so there it is tried for a while."""
    deadline = time.monotonic() + _IN_USE_SECONDS
    while True:
        try:
            return os.replace(long_path(source), long_path(target))
        except OSError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
        if os.path.isfile(target) and not is_link(target):  # Nor would it replace a read-only file.
            os.chmod(long_path(target), stat.S_IRWXU)
        time.sleep(0.05)


def remove_tree(folder: AnyPath) -> None:
    """`shutil.rmtree`, also for the read-only files that Windows would keep. It removes what it can, then raises."""
    import shutil

    shutil.rmtree(top := long_path(folder, always=True), ignore_errors=True)
    if os.path.lexists(top):
        if sys.platform == "win32" and not is_link(top):
            _make_writable(top)
        shutil.rmtree(top)


def _make_writable(folder: str) -> None:
    os.chmod(folder, stat.S_IRWXU)
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not is_link(entry)):
            _make_writable(entry.path) if entry.is_dir() else os.chmod(entry.path, stat.S_IRWXU)


def flush_to_disk(descriptor: int) -> None:
    """`os.fsync`, which on macOS leaves the data in the drive's own cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Some file systems have only the plain kind.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def replace_file(path: AnyPath, data: bytes) -> None:
    """Whole or not at all, even after a power cut. A symlink stays one. A kill may leave `.NAME.PID` beside it."""
    folder, name = os.path.split(target := os.path.realpath(path))
    with suppress(FileNotFoundError):
        os.stat(target)  # Raises for a loop of symlinks, which would otherwise be replaced.
    temporary = long_path(os.path.join(folder, f".{name}.{os.getpid()}"))
    try:
        with open(temporary, "wb") as file:
            file.write(data)
            file.flush()
            flush_to_disk(file.fileno())
        rename(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


@contextmanager
def locked_folder(folder: str) -> Iterator[None]:
    """Wait until no other process holds this folder's lock. It leaves no file, and goes with a killed process."""
    with ExitStack() as stack:
        if sys.platform == "win32":
            import win32event

            status = os.stat(folder)
            mutex = win32event.CreateMutex(None, False, f"skillward-{status.st_dev}-{status.st_ino}")
            stack.callback(mutex.Close)
            while win32event.WaitForSingleObject(mutex, 100) == win32event.WAIT_TIMEOUT:
                pass  # One long wait would not see Ctrl-C.
            stack.callback(win32event.ReleaseMutex, mutex)
        else:
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def find_program(name: str, folder: str | None = None) -> str | None:
    """The program at this path, or of this name on the PATH or in `folder`.

    Windows and `shutil.which` there would look in the working folder first, so that a checkout could supply `git`.
    """
    if sys.platform == "win32":
        places = [folder] if folder else [each.strip('"') for each in os.get_exec_path()]
        endings = [""] if name.lower().endswith(_RUNNABLE) else _RUNNABLE
        starts = [name] if os.path.dirname(name) else [os.path.join(at, name) for at in places if os.path.isabs(at)]
        return next(filter(os.path.isfile, (start + ending for start in starts for ending in endings)), None)
    import shutil

    return shutil.which(name, path=folder)


def program_name(path: str) -> str:
    """What a person types on any system for the program at `path`: `npx` for `npx.cmd`."""
    stem, ending = os.path.splitext(name := os.path.basename(path))
    return stem if sys.platform == "win32" and ending.lower() in _RUNNABLE else name


def is_terminal(stream: IO[str] | None) -> bool:
    """Whether a person can type there. On Windows `isatty` is also true of `NUL`, which is what a hook gets."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        ask: Callable[..., int] = ctypes.windll.kernel32.GetConsoleMode
        return bool(ask(handle, ctypes.byref(ctypes.c_ulong())))
    return True


def allow_more_open_files() -> None:
    """macOS starts a process with a limit of 256, which a gateway's sources and clients soon reach."""
    if sys.platform == "darwin":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
