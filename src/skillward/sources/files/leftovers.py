"""Temporary folders for git, and the removal of what is no longer wanted. Removing never raises."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_PREFIX = "skillward-git-"
_TEMPORARY = re.compile(rf"{_PREFIX}[a-z0-9_]{{8}}")
_OUR_NAMES = {"later", "shallow", "plain", "discarded"}
_ABANDONED_SECONDS = 3600


def temporary_folder(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Only its owner may enter it. It is in the system's temporary folder if `parent` is None."""
    return tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent and parent.absolute(), ignore_cleanup_errors=True)


def is_temporary(name: str) -> bool:
    return _TEMPORARY.fullmatch(name) is not None


def names_in(folder: Path) -> set[str]:
    """Empty if it cannot be listed."""
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def discard(path: Path) -> None:
    """It is renamed first, so that nobody finds half of it."""
    with suppress(OSError), temporary_folder(path.parent) as folder:
        path.rename(Path(folder, "discarded"))


def remove_abandoned(parent: Path, in_use_seconds: float) -> None:
    """Remove the temporary folders of processes that were killed along with their watchdog, as in a power cut."""
    long_ago = time.time() - max(in_use_seconds, _ABANDONED_SECONDS)
    for folder in (parent / name for name in names_in(parent) if is_temporary(name)):
        with suppress(OSError):
            if not folder.is_symlink() and folder.stat().st_mtime < long_ago and {*os.listdir(folder)} <= _OUR_NAMES:
                discard(folder)
