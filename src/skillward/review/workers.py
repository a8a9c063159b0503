"""Make notes on many skills in several processes, since one Python process uses only one core.

A worker answers one request at a time, and ends when its input closes, however we end. Whatever a worker fails to
answer is worked out here, so workers change the speed and never a note.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE
from typing import IO, Self

import msgspec

from skillward.review.notes import RULES_DIGEST, Note, skill_notes

_MOST = 4  # Each takes about 50 MB.
_LENGTH_BYTES = 8
_Request = tuple[dict[str, bytes], dict[str, bytes] | None]
_decode_answer = msgspec.msgpack.Decoder(tuple[str, list[Note]]).decode


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST)


class Workers(ExitStack):
    """While it is entered, `count` threads can be in `skill_notes` at once."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self._idle = SimpleQueue[subprocess.Popen[bytes] | None]()

    def __enter__(self) -> Self:
        command = [sys.executable, "-P", "-m", __name__]  # With -P, no module in the working folder is imported.
        for _ in range(self.count):
            try:
                process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            except OSError:
                self._idle.put(None)
            else:
                self.callback(_end, process)
                self._idle.put(process)
        return self

    def skill_notes(self, files: Mapping[str, bytes], approved: Mapping[str, bytes] | None) -> list[Note]:
        """Blocks."""
        worker, notes = self._idle.get(), None
        try:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                if worker and worker.stdin and worker.stdout:
                    _send(worker.stdin, (files, approved))
                    rules, answer = _decode_answer(_receive(worker.stdout))
                    notes = answer if rules == RULES_DIGEST else None  # It may have found another installation.
        finally:
            self._idle.put(None if notes is None else worker)
        return skill_notes(files, approved) if notes is None else notes


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # This closes its pipes, and waits.
        pass
    process.wait()


def _send(stream: IO[bytes], value: object) -> None:
    data = msgspec.msgpack.encode(value)
    stream.writelines([len(data).to_bytes(_LENGTH_BYTES), data])
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    """Empty at the end, or if that is no length, as when a start-up file of Python has printed something."""
    length = stream.read(_LENGTH_BYTES)
    return stream.read(int.from_bytes(length)) if length.startswith(bytes(4)) else b""


if __name__ == "__main__":
    while request := _receive(sys.stdin.buffer):
        _send(sys.stdout.buffer, (RULES_DIGEST, skill_notes(*msgspec.msgpack.decode(request, type=_Request))))
