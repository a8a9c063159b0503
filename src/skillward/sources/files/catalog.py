"""Folders, repositories, archives, sites and dynamic skills as one catalog.

Manifests are in memory and bodies are read on demand. Bytes go out only if they have the digest that the offer
lists, so an edit or a swapped symlink between a scan and a read can fail a read, but never alter one.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio

from skillward.catalog.catalog import PROBE, Activation, Caller, Catalog
from skillward.catalog.recent import Recent
from skillward.catalog.view import Offer, View
from skillward.demand import Demand
from skillward.errors import SkillUnusable, UnknownSkill, UsageError
from skillward.limits import KIB, LIMITS, Limits
from skillward.skill import frontmatter
from skillward.skill.findings import Finding
from skillward.skill.uri import SKILL_FILE, encode_path
from skillward.sources.files.disk import ReadFailed
from skillward.sources.files.dynamic import DynamicSkill
from skillward.sources.files.placement import Namespace, Placement, make_offer
from skillward.sources.files.scans import Poll, Published, Snapshot, Sources
from skillward.sources.files.skill_files import FoundFile
from skillward.sources.files.threads import in_thread
from skillward.sources.files.tree import Tree
from skillward.sources.files.watch import Changed, Watcher

_INLINE_BYTES = 256 * KIB  # A smaller file is read and hashed sooner than a thread would take it up.
_RETRY_SECONDS = 30  # Between tries of a dynamic skill that failed.
_QUIET_FACTOR = 4  # Without requests, a branch, archive or site is looked at this much less often.
_FOLLOW_PATIENCE_SECONDS = 1  # How long a slow one may hold up the first request after that.
_REREAD_SECONDS = 1  # The shortest pause before a folder that we failed to read is scanned again.
_POLLING = Finding(
    rule="watch-limit",
    severity="warning",
    message="the system allows no more watches, so edits are found by looking at files' times, which is slower",
    fix="raise fs.inotify.max_user_watches and fs.inotify.max_user_instances",
)


class PublishedCatalog(Catalog):
    """A source is one skill's folder, any tree of them, a repository, an archive or a site.

    A source that fails costs only its own skills, and is one of the `findings`. One that we fail to read keeps the
    skills of its last scan. `report` is called on the event loop, once for each new finding.
    """

    ttl_ms = 1000
    private = False

    def __init__(
        self,
        sources: Sequence[Published],
        *,
        strict: bool = False,
        unlisted: Collection[str] = (),
        dynamic: Sequence[DynamicSkill] = (),
        report: Callable[[Finding], None] | None = None,
        limits: Limits = LIMITS,
    ) -> None:
        namespace = Namespace()
        for skill in dynamic:
            if not namespace.claim(skill.path):
                raise UsageError(f"The dynamic skill {skill.path!r} is at, in or around the path of another.")
        self.secret = os.fsencode(os.environ.get("SKILLWARD_HANDLE_KEY", "")) or os.urandom(32)
        self.findings: list[Finding] = []
        self._unlisted, self._report, self._limits = frozenset(unlisted), report, limits
        self._sources = Sources(
            sources, strict=strict, reserved=[s.path for s in dynamic], unlisted=self._unlisted, limits=limits
        )
        self._dynamic = {encode_path(skill.path): skill for skill in dynamic}
        self._generated: dict[str, Offer | Finding] = {}
        self._snapshot = Snapshot(Placement({}, {}, {}, {}, []), (), [], [])
        self._view: View | None = None
        self._watcher: Watcher | None = None
        self._looking, self._looked_until = anyio.Lock(), 0.0
        self._following, self._failed = Demand(), asyncio.Event()
        self._updating = anyio.Lock()
        self._change = anyio.Event()
        self._cache: Recent[str, bytes] = Recent(limits.body_cache_bytes)

    @property
    def snapshot(self) -> Snapshot:
        """The result of the last scan."""
        return self._snapshot

    @property
    def sources(self) -> Sources:
        return self._sources

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._watcher:  # An enclosing block keeps it current.
            yield
            return
        watcher = self._watcher = Watcher(self._sources)
        scanned_unwatched = self._view is not None or self._updating.locked()
        # Not a task group, which would wrap what the caller's block raises.
        scope = anyio.CancelScope()
        task = asyncio.create_task(self._keep_current(scope, watcher, scanned_unwatched))
        try:
            yield
        finally:
            scope.cancel()
            self._watcher = None
            with anyio.CancelScope(shield=True):
                await watcher.close()
                await task

    async def refresh(self) -> None:
        """Rescan every folder and fetch every other source now. Raises `ServerUnreachable` if one cannot be had."""
        async with self._updating:
            await self._update(None, fetch=True)
            for failure in self._snapshot.failures:
                raise failure

    async def view(self, caller: Caller) -> View:
        if self._watcher and self._view and time.monotonic() > self._looked_until and caller is not PROBE:
            await self._look(self._watcher)
        return self._view or await self._first_view()

    async def changed(self) -> None:
        await self._change.wait()

    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        if offer.id in self._dynamic:
            if (made := (await self._generate_for(offer)).get(path)) is None:
                raise _no_file(offer)
            return made
        file, tree = self._find(offer, path)
        if (data := self._cache.get(file.digest)) is not None:
            return data
        data = file.read(tree) if file.size <= _INLINE_BYTES else await anyio.to_thread.run_sync(file.read, tree)
        if data is None:
            async with self._updating:
                if self._is_current(offer):  # Else another read has just done this.
                    await self._update({file.location})
            raise _outdated(offer)
        if file.size > _INLINE_BYTES or self._cache.admits(file.size):
            self._cache.put(file.digest, data, len(data))
        return data

    async def load(self, offer: Offer, caller: Caller) -> Activation:
        if offer.id in self._dynamic:
            files = await self._generate_for(offer)
            data, paths = files[SKILL_FILE], list(files)
        else:
            data, paths = await self.read(offer, SKILL_FILE, caller), list(offer.entry.by_path())
        return Activation(text=data.decode(), files=tuple(path for path in paths if path != SKILL_FILE))

    def search_text(self, offer: Offer) -> str:
        try:
            file, tree = self._find(offer, SKILL_FILE)
        except UnknownSkill:
            return ""
        data = file.read(tree)  # Skip the cache, which only the event loop may use.
        return frontmatter.split(data.decode()).body if data else ""

    def _is_current(self, offer: Offer) -> bool:
        placed = self._snapshot.placement.served.get(offer.id)
        return placed is not None and placed.offer.fingerprint == offer.fingerprint

    def _find(self, offer: Offer, path: str) -> tuple[FoundFile, Tree]:
        snapshot = self._snapshot
        placed = snapshot.placement.served.get(offer.id)
        if not placed or placed.offer.fingerprint != offer.fingerprint or not (scan := snapshot.scans[placed.source]):
            raise _outdated(offer)
        for file in placed.files:
            if file.path == path:
                return file, scan.tree
        raise _no_file(offer)

    async def _first_view(self) -> View:
        async with self._updating:
            return self._view or await self._update(None, fetch=True)

    async def _look(self, watcher: Watcher) -> None:
        """So that a request gets nothing older than our own cache hint, even where edits give no event."""
        async with self._looking:
            if time.monotonic() > self._looked_until:
                await self._following.met(_FOLLOW_PATIENCE_SECONDS)
                if not self._updating.locked():  # A long scan must not hold up requests.
                    await watcher.look()
                    with anyio.CancelScope(shield=True):  # What is taken would be lost with this request.
                        await self._rescan(watcher.take())
                self._looked_until = time.monotonic() + self.ttl_ms / 1000

    async def _keep_current(self, scope: anyio.CancelScope, watcher: Watcher, scanned_unwatched: bool) -> None:
        with scope:
            async with self._updating:
                if scanned_unwatched or not self._view:
                    await self._update(None, fetch=not self._view)
            async with anyio.create_task_group() as group:
                group.start_soon(self._retry)
                group.start_soon(self._follow)
                group.start_soon(self._reread)
                while True:
                    await self._rescan(await watcher.changes())

    async def _rescan(self, changed: Changed) -> None:
        if changed is None or changed:
            async with self._updating:
                await self._update(changed)

    async def _retry(self) -> None:
        while True:
            await anyio.sleep(_RETRY_SECONDS)
            if any(isinstance(made, Finding) for made in self._generated.values()):
                async with self._updating:
                    await self._describe_all()
                    self._publish()

    async def _follow(self) -> None:
        """Follow each branch, archive and site, and try again whatever failed."""
        while True:
            self._following.answered()
            await anyio.sleep(self._limits.follow_seconds)
            self._following.resting = not self._following.wanted.is_set()
            with anyio.move_on_after((_QUIET_FACTOR - 1) * self._limits.follow_seconds):
                await self._following.wanted.wait()
            if (polls := await in_thread(self._sources.poll)) or self._snapshot.failures:
                async with self._updating:
                    await self._update((), polls=polls)

    async def _reread(self) -> None:
        """Scan again what we failed to read, in at most a fifth of the time."""
        took = 0.0
        while True:
            await self._failed.wait()
            await anyio.sleep(max(_REREAD_SECONDS, 4 * took))
            started = time.monotonic()
            if self._failed.is_set():
                async with self._updating:
                    await self._update(())
            took = time.monotonic() - started

    async def _update(
        self, changed: Collection[str] | None, *, fetch: bool = False, polls: Sequence[Poll] = ()
    ) -> View:
        if fetch:
            await self._describe_all()
        self._snapshot = await in_thread(partial(self._sources.update, changed, fetch, polls=polls))
        if any(isinstance(failure, ReadFailed) for failure in self._snapshot.failures):
            self._failed.set()
        else:
            self._failed.clear()
        if changed is None and self._watcher:
            self._watcher.scanned()
        return self._publish()

    def _publish(self) -> View:
        offers = [placed.offer for placed in self._snapshot.placement.served.values()]
        offers += [made for made in self._generated.values() if isinstance(made, Offer)]
        view = self._view
        if not view or len(offers) != len(view.offers) or not all(_is_in(view, offer) for offer in offers):
            if view:
                self._change.set()
                self._change = anyio.Event()
            view = self._view = View(offers)
        known = set(self.findings)
        self.findings = self._snapshot.findings + [f for f in self._generated.values() if isinstance(f, Finding)]
        for path in sorted(self._unlisted):
            if path not in view.by_id and encode_path(path) not in view.by_id:
                message, fix = "no skill has this path, so it unlists nothing", "give the path as it is in the URI"
                self.findings.append(
                    Finding(rule="unlisted-unknown", severity="warning", message=message, fix=fix, file=path)
                )
        if self._watcher and self._watcher.refused:
            self.findings.append(_POLLING)
        for finding in self.findings:
            if self._report and finding not in known:
                self._report(finding)
        return view

    async def _describe_all(self) -> None:
        async with anyio.create_task_group() as group:
            for skill in self._dynamic.values():
                group.start_soon(self._describe, skill)

    async def _describe(self, skill: DynamicSkill) -> None:
        made: Offer | Finding
        try:
            made = make_offer(skill.path, (await skill.generate())[0], self._unlisted)
        except SkillUnusable as error:
            made = Finding(rule=error.rule, severity="error", message=error.for_people(), file=f"skill://{skill.path}")
        self._generated[skill.path] = made

    async def _generate_for(self, offer: Offer) -> dict[str, bytes]:
        skill = self._dynamic[offer.id]
        entry, files = await skill.generate()
        if (current := make_offer(skill.path, entry, self._unlisted)).fingerprint != offer.fingerprint:
            self._generated[skill.path] = current
            self._publish()
            raise _outdated(offer)
        return files


def _is_in(view: View, offer: Offer) -> bool:
    known = view.by_id.get(offer.id)
    if known is None or known.fingerprint != offer.fingerprint:
        return False
    return (known.listed, known.paths, known.names) == (offer.listed, offer.paths, offer.names)


def _outdated(offer: Offer) -> UnknownSkill:
    return UnknownSkill(f"The skill {offer.id} has changed or gone since it was listed. Get or load it again.")


def _no_file(offer: Offer) -> UnknownSkill:
    return UnknownSkill(f"The skill {offer.id} has no such file.")
