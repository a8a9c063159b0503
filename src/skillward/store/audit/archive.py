"""The file that pruned records move to: JSON Lines, with a last line that says where its chains start and end.

A record's `detail` stays the text that was hashed. A file appears whole and on disk, and never in place of another.
"""

import codecs
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from skillward.errors import UsageError
from skillward.limits import LIMITS, MIB
from skillward.store.audit.chain import COLUMNS, ChainBroken, Ends, exported
from skillward.store.audit.heads import count, ends_of, head_of
from skillward.system import flush_to_disk, rename

FIELDS = ("id", *COLUMNS, "hash")
_FORMAT = 1
_TAIL_BYTES = MIB  # Holds the last line, with thousands of lanes.
_Line = msgspec.defstruct("_Line", FIELDS, forbid_unknown_fields=True, gc=False)
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Line).decode


class _Summary(msgspec.Struct):
    skillward_archive: int
    before: str = ""
    start: str = ""
    end: str = ""


class Archive:
    def __init__(self, path: Path) -> None:
        """Reads the last line alone. Only verification shows whether that tells the truth."""
        self.path = path
        with self._open() as file:
            offset = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = file.read().rstrip()
        line_start = tail.rfind(b"\n") + 1
        self._records_end = offset + line_start
        try:
            summary = msgspec.json.decode(tail[line_start:], type=_Summary)
            if summary.skillward_archive != _FORMAT:
                raise UsageError(f"{path} is an archive of format {summary.skillward_archive}. Upgrade Skillward.")
            self.before, self.start, self.end = summary.before, ends_of(summary.start), ends_of(summary.end)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise ChainBroken(f"{path} is not an audit archive, or its end was cut.") from None

    def order(self) -> int:
        """Sorts archives from old to new."""
        return count(self.start)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Each record's `FIELDS`, unverified."""
        with self._open() as file:
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            left = self._records_end - file.tell()
            for number, line in enumerate(iter(partial(file.readline, LIMITS.document_bytes), b""), 1):
                if (left := left - len(line)) < 0:
                    return
                try:
                    yield msgspec.structs.astuple(_decode(line))
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    raise ChainBroken(f"Line {number} of {self.path} is not a record: it was edited.") from None

    def records(self) -> Iterator[dict[str, Any]]:
        """As they are exported."""
        return (exported(dict(zip(FIELDS, row, strict=True))) for row in self.rows())

    def make_durable(self) -> None:
        """With its name, whichever process wrote it."""
        with _explained("write", self.path):
            for path in () if sys.platform == "win32" else (self.path, self.path.resolve().parent):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    flush_to_disk(descriptor)
                finally:
                    os.close(descriptor)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _explained("read", self.path):
            if self.path.exists() and not self.path.is_file():
                raise UsageError(f"{self.path} is not a plain file, so it is not an audit archive.")
            with self.path.open("rb") as file:
                yield file


class Draft:
    """An archive that is being written, under another name."""

    def __init__(self, file: IO[bytes], name: str, path: Path) -> None:
        self._file, self._name, self._path = file, name, path

    def add(self, row: Sequence[Any]) -> None:
        self._file.write(_encode(_Line(*row)) + b"\n")

    def publish(self, before: str, start: Ends, end: Ends) -> None:
        """Give it its name, unless a file has taken that meanwhile."""
        self._file.write(_encode(_Summary(_FORMAT, before, head_of(start), head_of(end))) + b"\n")
        self._file.flush()
        flush_to_disk(self._file.fileno())
        self._file.close()
        with suppress(FileExistsError):
            try:
                os.link(self._name, self._path)
            except OSError:  # Some file systems have no hard links. A name that is taken fails here again.
                self._path.touch(0o600, exist_ok=False)
                rename(self._name, self._path)


@contextmanager
def drafting(path: Path) -> Iterator[Draft]:
    with _explained("write", path):
        descriptor, name = tempfile.mkstemp(".partial", f"{path.name[:50]}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                yield Draft(file, name, path)
        finally:
            Path(name).unlink(missing_ok=True)


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot {verb} {path}: {error.strerror}. No record was moved or changed.") from None
