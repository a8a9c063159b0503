"""Change files all together or not at all.

Every new file is staged, and a journal written, before the first change. Signals wait until the end, and an error
undoes what was done. A process that is killed outright leaves the journal, from which the next run undoes its part.
A journal may also have come with a checkout, so it is trusted with nothing that `--fix` could not do itself.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from skillward.check.fixable import JOURNAL_FOLDER
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.sources.files.disk import TooLarge, kind_of, read_file, real_path
from skillward.sources.files.private import is_history
from skillward.system import flush_to_disk, is_taken, long_path, remove_tree, rename

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]


class Rewrite(NamedTuple):
    path: str
    before: bytes
    after: bytes


class Move(NamedTuple):
    """To another name in the same folder."""

    path: str
    name: str

    @property
    def new_path(self) -> str:
        return self.path[: self.path.rfind("/") + 1] + self.name


class Changes(NamedTuple):
    root: str
    """A real path. All others are relative to it, and lead through no symlink."""
    rewrites: list[Rewrite]
    moves: list[Move]
    """They follow the rewrites, the deepest first."""


class _Journal(msgspec.Struct):
    """Paths are bytes, since a file's name need not be Unicode."""

    rewrites: list[tuple[bytes, str]]
    """Each path, and the digest that it gets."""
    moves: list[tuple[bytes, bytes]]


def commit(everything: Sequence[Changes]) -> None:
    """Raises `SkillwardError`, with every file as it was."""
    everything = [changes for changes in everything if changes.rewrites or changes.moves]
    with signals_deferred():
        try:
            for changes in everything:
                _stage(changes)
            for changes in everything:
                _apply(changes)
        except Exception as error:
            for changes in everything:
                undo(changes.root)
            if not isinstance(error, OSError | TooLarge):
                raise
            raise SkillwardError(f"Nothing was changed: {str(error) or 'a file changed meanwhile'}.") from None
        for changes in everything:
            _discard(changes.root)


def undo(root: str) -> list[str]:
    """Take back an unfinished run, if there is one, and say so. A file that was edited since stays, and is named."""
    folder = f"{root}/{JOURNAL_FOLDER}"
    if not (kind := kind_of(folder)):
        return []
    said = [f"undid an unfinished --fix in {root}"]
    with signals_deferred():
        try:
            if kind != "folder":
                raise ValueError("it is not a folder")
            if kind_of(f"{folder}/journal"):
                data = read_file(f"{folder}/journal", LIMITS.document_bytes)[0]
                said += _revert(root, msgspec.json.decode(data, type=_Journal))
            _discard(root)
        except (OSError, ValueError, TooLarge, msgspec.DecodeError) as error:
            raise SkillwardError(
                f"An unfinished --fix could not be undone: {error}. Restore the files, then remove {folder}."
            ) from None
    return said


def _stage(changes: Changes) -> None:
    os.mkdir(folder := f"{changes.root}/{JOURNAL_FOLDER}")
    _write(f"{folder}/.gitignore", b"*\n")
    for number, (path, before, after) in enumerate(changes.rewrites):
        location = f"{changes.root}/{path}"
        for staged, data in ((f"{folder}/{number}.old", before), (f"{folder}/{number}.new", after)):
            _write(staged, data)
            status = os.stat(location := long_path(location))
            if sys.platform != "win32":
                with suppress(OSError):  # Only root may give a file away.
                    os.chown(staged, status.st_uid, status.st_gid)
            shutil.copystat(location, staged)
        os.utime(f"{folder}/{number}.new")
    journal = _Journal(
        [(os.fsencode(rewrite.path), digest_of(rewrite.after)) for rewrite in changes.rewrites],
        [(os.fsencode(move.path), os.fsencode(move.name)) for move in changes.moves],
    )
    _write(f"{folder}/draft", msgspec.json.encode(journal))
    rename(f"{folder}/draft", f"{folder}/journal")


def _apply(changes: Changes) -> None:
    root = changes.root
    for number, (path, before, _) in enumerate(changes.rewrites):
        if not _is_ours(root, path) or read_file(f"{root}/{path}", LIMITS.skill_bytes)[0] != before:
            raise OSError(f"{path} changed meanwhile")
        rename(f"{root}/{JOURNAL_FOLDER}/{number}.new", f"{root}/{path}")
    for move in changes.moves:
        if not _is_ours(root, move.path) or is_taken(f"{root}/{move.path}", f"{root}/{move.new_path}"):
            raise OSError(f"{move.path} or {move.new_path} changed meanwhile")
        rename(f"{root}/{move.path}", f"{root}/{move.new_path}")


def _revert(root: str, journal: _Journal) -> Iterator[str]:
    """Yields a sentence for each change that has to stay."""
    for move in (Move(os.fsdecode(path), os.fsdecode(name)) for path, name in reversed(journal.moves)):
        if "/" in move.name or not (_is_ours(root, move.path) and _is_ours(root, move.new_path)):
            raise ValueError(f"its journal names {move.path!r}, which is no file of this folder")
        old, new = f"{root}/{move.path}", f"{root}/{move.new_path}"
        if os.path.lexists(new) and not is_taken(new, old):
            rename(new, old)
        elif os.path.lexists(new) == os.path.lexists(old):
            yield f"could not undo the rename of {move.path} to {move.name}: now both or neither are there"
    for number, (raw, digest) in enumerate(journal.rewrites):
        path, kept = os.fsdecode(raw), f"{root}/{JOURNAL_FOLDER}/{number}.old"
        if not path.lower().endswith(".md") or not _is_ours(root, path):
            raise ValueError(f"its journal names {path!r}, which is no Markdown file of this folder")
        if kind_of(kept) != "file" or kind_of(f"{root}/{JOURNAL_FOLDER}/{number}.new"):
            continue  # It is undone already, or was never done.
        now = read_file(f"{root}/{path}", LIMITS.skill_bytes)[0] if kind_of(f"{root}/{path}") == "file" else None
        if now is not None and digest_of(now) == digest:
            rename(kept, f"{root}/{path}")
        elif now != read_file(kept, LIMITS.skill_bytes)[0]:
            yield f"could not undo {path}, which has changed since; check its name and its links by hand"


def _is_ours(root: str, path: str) -> bool:
    return real_path(f"{root}/{path}") == f"{root}/{path}" and not any(map(is_history, path.split("/")))


def _discard(root: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{root}/{JOURNAL_FOLDER}/journal")  # First, since a journal without its files would undo a part.
    remove_tree(f"{root}/{JOURNAL_FOLDER}")


def _write(location: str, data: bytes) -> None:
    with open(long_path(location), "xb") as file:
        file.write(data)
        file.flush()
        flush_to_disk(file.fileno())


@contextmanager
def signals_deferred() -> Iterator[list[int]]:
    """Yields the signals that have come so far. They take effect at the end."""
    received: list[int] = []
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    numbers = heeded if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
