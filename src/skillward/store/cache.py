"""Skill bytes on disk, under `LABEL-SERVERID/SKILLKEY/DIGEST`. No agent can take these files for a local skill.

Bytes are hashed on every read. The cache only saves requests, so a failure to write it is no failure.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from skillward.skill.entry import File, digest_of
from skillward.store.snapshot import ServerRow


class ByteCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, server: ServerRow, key: str, file: File) -> bytes | None:
        try:
            with open(f"{self._server(server)}/{key}/{_name(file)}", "rb", opener=_open) as stream:
                data = stream.read(file.size + 1) or b""
        except OSError:
            return None
        return data if digest_of(data) == file.digest else None

    def put(self, server: ServerRow, key: str, file: File, data: bytes) -> None:
        """Written in place, so a killed process leaves no stray file. A part of one fails its hash and is replaced."""
        if self.get(server, key, file) is not None:
            return
        path = Path(self._server(server), key, _name(file))
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            stream = open(path, "xb", opener=_open)  # noqa: SIM115
            try:
                with stream:
                    stream.write(data)
            except OSError:
                path.unlink()  # The database needs the room more.

    def keep_only(self, server: ServerRow, key: str, files: Iterable[File]) -> None:
        folder = f"{self._server(server)}/{key}"
        with suppress(OSError):
            for name in set(os.listdir(folder)) - set(map(_name, files)):
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)  # Succeeds only if nothing was kept.

    def drop(self, server: ServerRow) -> None:
        shutil.rmtree(self._server(server), ignore_errors=True)

    def _server(self, server: ServerRow) -> str:
        return f"{self._folder}/{server.label}-{server.id}"


def _open(path: str, flags: int) -> int:
    """For the owner alone, and without waiting on a pipe that stands in a file's place."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def _name(file: File) -> str:
    return file.digest.removeprefix("sha256:")
