"""A site's skills as a tree, each in the folder of its name. One bad download costs no other skill."""

import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urljoin

import msgspec

from skillward.errors import ServerUnreachable
from skillward.limits import LIMITS, Limits
from skillward.rules import Rule
from skillward.skill.entry import digest_json, digest_of
from skillward.skill.findings import Finding
from skillward.skill.litter import is_litter
from skillward.skill.rules import is_name
from skillward.skill.uri import SKILL_FILE
from skillward.source import WEB_URL, Source
from skillward.sources.files.download import Downloader, DownloadFailed, DownloadRefused, Unchanged
from skillward.sources.files.git_program import without_credentials
from skillward.sources.files.site_index import Index, read_index
from skillward.sources.files.spooled import Blob, Member, Spool, SpooledTree
from skillward.sources.files.threads import side_by_side
from skillward.sources.files.tree import Tree
from skillward.sources.files.unpack import ArchiveRefused, Paths, directory_size, path_names, unpack
from skillward.sources.pauses import Pauses

_AT_ONCE = 8


class _Item(msgspec.Struct):
    """An item of discovery 0.2.0."""

    type: Literal["skill-md", "archive"]
    url: str
    digest: str


class _OldItem(msgspec.Struct):
    """An item of discovery 0.1.0."""

    files: list[str]


class _Download(NamedTuple):
    digest: str
    members: dict[str, Member]
    item: _Item | None = None
    etags: dict[str, str | None] | None = None
    """By path, for 0.1.0."""


class _Unusable(Exception):
    def __init__(self, rule: Rule, cause: str) -> None:
        super().__init__(cause)
        self.rule = rule


class SiteTree(SpooledTree):
    def __init__(self, source: Source, index: Index) -> None:
        """An empty tree. `fetch` fills one."""
        url = WEB_URL.match(source.location)
        super().__init__(url["host"] if url else "", without_credentials(source.location), Spool())
        self.index = index
        self._items: dict[str, dict[str, Any]] = {}
        self.downloads: dict[str, _Download] = {}
        self.findings: list[Finding] = []
        self.unreadable: list[str] = []
        self.unusable: dict[str, tuple[Rule, str]] = {}

    @classmethod
    def fetch(
        cls, source: Source, known: Tree | None, checkpoint: Callable[[], None], limits: Limits, pauses: Pauses | None
    ) -> "SiteTree":
        """The site as it is now, which is `known` if nothing has changed. Raises `ServerUnreachable`."""
        known = known if isinstance(known, SiteTree) else None
        with _downloading(source, checkpoint, limits, pauses) as downloader:
            index = read_index(source.location, downloader, limits)
            if not index.is_supported:
                raise DownloadFailed(f"its index has the unknown $schema {index.schema!r:.120}")
            if len(index.items) > limits.site_skills:
                raise DownloadFailed(f"its index lists over {limits.site_skills:,} skills")
            if known and known.index == index and known._is_pinned_whole():
                return known
            tree = cls(source, index)
            tree._fill(_Fetcher(tree, known, downloader, limits, checkpoint))
            return tree

    @property
    def mark(self) -> str | None:
        return self.index.digest if self._is_pinned_whole() else None

    def origin(self, folder: str) -> str:
        return self.downloads[folder.partition("/")[0]].digest

    def address(self, shown: str) -> str:
        """Where a path from `show` is on the web. A file in an archive is the archive's URL, `#` and its path."""
        if not shown.startswith(start := f"{self.shown.rstrip('/')}/"):
            return shown
        name, _, path = shown.removeprefix(start).partition("/")
        item = self._items.get(name, {})
        url, inside = item.get("url"), f"#{path}" if path and item.get("type") == "archive" else ""
        try:
            if "files" in item and not isinstance(url, str):
                url = f"{name}/{quote(path)}"
            return without_credentials(urljoin(self.index.url, url if isinstance(url, str) else "")) + inside
        except ValueError:
            return without_credentials(self.index.url)

    def _is_pinned_whole(self) -> bool:
        """Whether the index alone says what every skill holds."""
        return not (self.unreadable or self.unusable) and all(each.item for each in self.downloads.values())

    def _fill(self, fetcher: "_Fetcher") -> None:
        named = []
        for number, item in enumerate(self.index.items, 1):
            if isinstance(item, dict) and is_name(item.get("name")):
                named.append(item)
            else:
                self._note("entry-malformed", "", f"item {number} of the index has no legal name, and is left out")
        counts, items = Counter(item["name"] for item in named), {item["name"]: item for item in named}
        self._items = items
        jobs = [partial(fetcher.skill, name, item, counts[name]) for name, item in items.items()]
        with side_by_side(jobs, _AT_ONCE) as outcomes:
            for name, outcome in zip(items, outcomes, strict=True):
                self.add(name, "folder")  # Even if it stays empty, so that no other download can take its name.
                try:
                    self._keep(name, outcome.result())
                except _Unusable as cause:
                    self.unusable[name] = cause.rule, str(cause)
                    self._note(cause.rule, name, f"{cause}; the skill is left out")
                except DownloadFailed as cause:
                    self.unreadable.append(name)
                    self._note("download-failed", name, f"it could not be downloaded: {cause}")
                    if last := fetcher.last(name):
                        self._keep(name, last)
                fetcher.check_size()

    def _keep(self, name: str, download: _Download) -> None:
        self.downloads[name] = download
        for path, member in download.members.items():
            self.add(f"{name}/{path}", *member)

    def _note(self, rule: str, name: str, message: str) -> None:
        self.findings.append(Finding(rule=rule, severity="error", message=message, file=self.show(name)))


def index_mark(source: Source, checkpoint: Callable[[], None], limits: Limits, pauses: Pauses) -> str:
    with _downloading(source, checkpoint, limits, pauses) as downloader:
        return read_index(source.location, downloader, limits).digest


@contextmanager
def _downloading(
    source: Source, checkpoint: Callable[[], None], limits: Limits, pauses: Pauses | None
) -> Iterator[Downloader]:
    try:
        with Downloader(source.location, limits, checkpoint, pauses) as downloader:
            yield downloader
    except DownloadFailed as cause:
        message = f"Could not fetch {without_credentials(source.location)}: {cause}."
        raise ServerUnreachable(message, rule="source-unreachable") from None


class _Fetcher:
    """Downloads skills into a tree's spool. What `known` already has is copied from there."""

    def __init__(
        self,
        tree: SiteTree,
        known: SiteTree | None,
        downloader: Downloader,
        limits: Limits,
        checkpoint: Callable[[], None],
    ) -> None:
        self._index, self._spool, self._known = tree.index, tree.spool, known
        self._downloader, self._limits, self._checkpoint = downloader, limits, checkpoint
        self._directory_bytes, self._counting = 0, threading.Lock()

    def skill(self, name: str, raw: dict[str, Any], times_listed: int) -> _Download:
        """Raises `_Unusable` or `DownloadFailed`."""
        self.check_size()
        if times_listed > 1:
            raise _Unusable("uri-repeated", f"the index lists it {times_listed} times")
        before = self._known.downloads.get(name) if self._known else None
        try:
            if self._index.schema is None and "files" in raw:
                download = self._files(name, msgspec.convert(raw, _OldItem), before)
            else:
                download = self._pinned(msgspec.convert(raw, _Item), before)
        except msgspec.ValidationError as error:
            raise _Unusable("entry-malformed", f"its item in the index is malformed ({error!s:.120})") from None
        except (DownloadRefused, ArchiveRefused) as cause:
            raise _Unusable("download-refused", f"its download is refused: {cause}") from None
        if not any(path.lower() == "skill.md" and each.kind != "folder" for path, each in download.members.items()):
            raise _Unusable("download-refused", f"its download has no {SKILL_FILE} at its root")
        with self._counting:
            self._directory_bytes += sum(directory_size(f"{name}/{path}") for path in download.members)
        return download

    def last(self, name: str) -> _Download | None:
        before = self._known.downloads.get(name) if self._known else None
        return before and self._copied(before)

    def check_size(self) -> None:
        if self._spool.size > self._limits.unpacked_bytes:
            raise DownloadFailed(f"its skills take over {self._limits.unpacked_bytes:,} bytes")
        if self._directory_bytes > self._limits.archive_directory_bytes:
            raise DownloadFailed(f"the paths of its skills take over {self._limits.archive_directory_bytes:,} bytes")

    def _pinned(self, item: _Item, before: _Download | None) -> _Download:
        if not re.fullmatch("sha256:[0-9a-fA-F]{64}", item.digest):
            raise _Unusable("entry-malformed", "its digest in the index is not sha256: and 64 hexadecimal digits")
        if before and before.item and (before.item.type, before.digest) == (item.type, item.digest.lower()):
            return self._copied(before)
        body, most = io.BytesIO(), self._limits.site_archive_bytes
        limit = LIMITS.skill_bytes if item.type == "skill-md" else min(most, self._limits.archive_bytes)
        self._downloader.get(self._resolve(item.url), body, limit)
        if (digest := digest_of(body.getvalue())) != item.digest.lower():
            raise _Unusable("digest-mismatch", f"its download has the digest {digest}, but the index has {item.digest}")
        if item.type == "skill-md":
            return _Download(digest, {SKILL_FILE: self._file(body.getvalue())}, item)
        limits = replace(
            self._limits,
            unpacked_bytes=min(most, self._limits.unpacked_bytes),
            archive_entries=min(self._limits.site_archive_entries, self._limits.archive_entries),
        )
        return _Download(digest, unpack(body, self._spool, limits, self._checkpoint).members, item)

    def _files(self, name: str, item: _OldItem, before: _Download | None) -> _Download:
        if len(item.files) > LIMITS.skill_files:
            raise DownloadRefused(f"it has over {LIMITS.skill_files} files")
        wanted = [names for names in map(path_names, item.files) if names and not any(map(is_litter, names))]
        paths, digests, etags, room = Paths(), {}, {}, LIMITS.skill_bytes
        for names in wanted:
            path, body = "/".join(names), io.BytesIO()
            etag = before.etags.get(path) if before and before.etags else None
            try:
                etag = self._downloader.get(self._resolve(f"{name}/{quote(path)}"), body, LIMITS.skill_bytes, etag)[1]
                data = body.getvalue()
            except Unchanged:
                assert self._known
                data = self._known.read(f"/{name}/{path}")[0]
            except DownloadFailed as cause:
                raise DownloadFailed(f"{cause} for {path!r:.200}", cause.status) from None
            if (room := room - len(data)) < 0:
                raise DownloadRefused(f"it takes over {LIMITS.skill_bytes:,} bytes")
            paths.put(names, self._file(data))
            digests[path], etags[path] = digest_of(data), etag
        return _Download(digest_json(digests), paths.members, etags=etags)

    def _resolve(self, url: str) -> str:
        try:
            return urljoin(self._index.url, url)
        except ValueError:
            raise DownloadRefused("its URL is malformed") from None

    def _file(self, data: bytes) -> Member:
        return Member("file", Blob(self._spool.add(data), len(data)))

    def _copied(self, download: _Download) -> _Download:
        assert self._known
        members = dict(download.members)
        for path, (kind, blob) in download.members.items():
            if blob and blob.size <= LIMITS.skill_bytes:
                offset = self._spool.add(self._known.spool.read(blob.offset, blob.size))
                members[path] = Member(kind, blob._replace(offset=offset))
        return download._replace(members=members)
