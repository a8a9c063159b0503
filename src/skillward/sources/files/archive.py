"""A `.zip`, `.skill` or `.tar.gz` archive, on disk or at a URL, as a tree."""

import hashlib
import io
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import IO

from skillward.errors import ServerUnreachable
from skillward.limits import MIB, Limits
from skillward.source import WEB_URL, Source, archive_name
from skillward.sources.files.disk import stamp_of
from skillward.sources.files.git_program import without_credentials
from skillward.sources.files.spooled import Spool, SpooledTree
from skillward.sources.files.tree import Tree
from skillward.sources.files.unpack import ArchiveRefused, unpack
from skillward.sources.pauses import Pauses


class ArchiveTree(SpooledTree):
    def __init__(self, source: Source, digest: str, version: str | None) -> None:
        """An empty tree. `fetch` fills one."""
        super().__init__(archive_name(source.location), _shown(source), Spool())
        self._digest, self._version = digest, version

    @classmethod
    def fetch(
        cls, source: Source, known: Tree | None, checkpoint: Callable[[], None], limits: Limits, pauses: Pauses | None
    ) -> "ArchiveTree":
        """The archive as it is now, which is `known` if it has not changed. Raises `ServerUnreachable`."""
        known = known if isinstance(known, ArchiveTree) else None
        if known and source.ref:
            return known
        try:
            # A copy of our own, so that the bytes that are unpacked are those that were hashed.
            with tempfile.TemporaryFile() as file:
                version = _obtain(source, file, known._version if known else None, checkpoint, limits, pauses)
                if known and version and version == known._version and not file.tell():
                    return known
                file.seek(0)
                digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
                if source.ref not in (None, digest):
                    raise ArchiveRefused(f"its digest is {digest}, but the source pins {source.ref}")
                if known and known._digest == digest:
                    known._version = version
                    return known
                tree = cls(source, digest, version)
                members, top = unpack(file, tree.spool, limits, checkpoint)
        except ArchiveRefused as cause:
            message = f"The archive {_shown(source)} is refused: {cause}."
            raise ServerUnreachable(message, rule="archive-refused") from None
        tree.name = top or tree.name
        for path, member in members.items():
            tree.add(path, *member)
        return tree

    def origin(self, folder: str) -> str:
        return self._digest

    @property
    def mark(self) -> str | None:
        return self._version and f"{self._digest} {self._version}"


def has_version(source: Source, version: str, checkpoint: Callable[[], None], limits: Limits, pauses: Pauses) -> bool:
    """Any other version is given up at its first byte."""
    try:
        return _obtain(source, io.BytesIO(), version, checkpoint, replace(limits, archive_bytes=0), pauses) == version
    except ArchiveRefused:
        return False


def _obtain(
    source: Source,
    into: IO[bytes],
    known: str | None,
    checkpoint: Callable[[], None],
    limits: Limits,
    pauses: Pauses | None,
) -> str | None:
    obtain = partial(_download, pauses=pauses) if WEB_URL.match(source.location) else _copy
    return obtain(source, into, known, checkpoint, limits)


def _shown(source: Source) -> str:
    return without_credentials(source.location) if WEB_URL.match(source.location) else source.location


def _unreachable(source: Source, cause: str) -> ServerUnreachable:
    return ServerUnreachable(f"Could not fetch {_shown(source)}: {cause}.", rule="source-unreachable")


def _copy(
    source: Source, into: IO[bytes], known: str | None, checkpoint: Callable[[], None], limits: Limits
) -> str | None:
    """Returns what tells this version from others, if anything does. Nothing is written if that is `known`."""
    if not os.path.isfile(source.location):
        raise _unreachable(source, "there is no such file")
    with open(source.location, "rb") as file:
        status = os.fstat(file.fileno())
        version = str(stamp) if (stamp := stamp_of(status)) else None
        while (version is None or version != known) and (chunk := file.read(MIB)):
            checkpoint()
            if max(status.st_size, file.tell()) > limits.archive_bytes:
                raise ArchiveRefused(f"it takes over {limits.archive_bytes:,} bytes")
            into.write(chunk)
    return version


def _download(
    source: Source,
    into: IO[bytes],
    known: str | None,
    checkpoint: Callable[[], None],
    limits: Limits,
    pauses: Pauses | None,
) -> str | None:
    """Like `_copy`."""
    from skillward.sources.files import download

    try:
        with download.Downloader(source.location, limits, checkpoint, pauses) as downloader:
            return downloader.get(source.location, into, limits.archive_bytes, known)[1]
    except download.Unchanged:
        return known
    except download.DownloadRefused as cause:
        raise ArchiveRefused(cause) from None
    except download.DownloadFailed as cause:
        raise _unreachable(source, str(cause)) from None
