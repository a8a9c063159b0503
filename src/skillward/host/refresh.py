"""Ask servers what they offer now. A skill's files are read only where an index leaves no other way to know."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec

from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill
from skillward.host.reconcile import Observation, record_observation
from skillward.host.skills import Skill, split_id
from skillward.host.state import State
from skillward.skill import links
from skillward.skill.inert import as_text, one_line
from skillward.skill.uri import SKILL_FILE, UriError, check_path, file_uri, name_of, root_of
from skillward.sources.upstream import Declaration, Form
from skillward.store.audit.chain import now
from skillward.store.snapshot import ServerRow
from skillward.trust import versions
from skillward.trust.tools import Toolset, toolset_of
from skillward.trust.versions import WITHDRAWN, Version

A = TypeVar("A")
R = TypeVar("R")

SERVER_FAILURES = (ServerUnreachable, ServerFault)
_AT_ONCE = 16  # Requests to one server.
_MOST_NOTES = 200


class Contact(msgspec.Struct, frozen=True, kw_only=True):
    """How a server's last refresh went. Its text is for people only."""

    declaration: Declaration | None = None
    form: Form | None = None
    refreshed: str | None = None
    """When a listing last succeeded."""
    error: str | None = None
    notes: tuple[str, ...] = ()


async def map_concurrently(work: Callable[[A], Awaitable[R]], items: Iterable[A]) -> list[R]:
    """`work` on each item, a few at a time. The first failure stops the rest."""
    queue, results = enumerate(items), {}

    async def worker() -> None:
        for index, item in queue:
            results[index] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]


class Refresher:
    def __init__(self, state: State, actor: str) -> None:
        self._state, self._actor = state, actor
        self._lifetimes: dict[str, float] = {}
        self._fresh_until: dict[str, float] = {}  # By server id and by skill key.
        self._asked: set[str] = set()
        self.watched: set[str] = set()
        """The servers that a background task keeps fresh."""

    def lifetime(self, server: ServerRow) -> float:
        """For how many seconds an answer of this server stands: its cache hint, within our bounds."""
        limits = self._state.limits
        return min(max(self._lifetimes.get(server.id, 0), limits.fresh_min_seconds), limits.fresh_max_seconds)

    def is_fresh(self, skill: Skill) -> bool:
        until = max(self._fresh_until.get(key, -math.inf) for key in (skill.origin.id, skill.row.key))
        return skill.origin.id in self.watched or time.monotonic() < until

    async def server(self, server: ServerRow) -> None:
        """Read the whole listing, and the tools."""
        try:
            contact = await self._list(server)
        except SERVER_FAILURES as error:
            last: dict[str, object] = next(
                (contact for key, _, _, contact in self._state.store.servers() if key == server.id), {}
            )
            failed = {**last, "error": one_line(error.for_people())}
            await asyncio.to_thread(self._state.store.note_contact, server.id, failed)
            raise
        await asyncio.to_thread(self._state.store.note_contact, server.id, contact)
        self._mark_fresh(server, server.id)

    async def skills(self, server: ServerRow, uris: Collection[str]) -> None:
        """Refresh some entries and the tools, through `skills/get` where that is cheaper and settles it."""
        rows = self._state.store.snapshot.skills.get(server.id, {})
        known = {uri: rows[uri].version for uri in uris if uri in rows}
        got: dict[str, Version] = {}
        if len(uris) <= _AT_ONCE and (await self._state.upstream(server).declaration()).extension:
            got = await self._get(server, uris, known)
        # A listed entry is enough to load from, so a listing has the last word where `skills/get` has no entry.
        if any(uri not in got or (got[uri].rule == WITHDRAWN and rows[uri].listed) for uri in known):
            return await self.server(server)
        await self._record(Observation(server, known, got, tools=await self._tools(server, [])))
        for uri in known:
            self._mark_fresh(server, rows[uri].key)
        return None

    async def keep_fresh(self, skill: Skill) -> None:
        """Refresh a skill whose entry is stale. If its server is down, what we hold stands a little longer."""
        if not self.is_fresh(skill):
            try:
                # One entry of a repository costs as much as all of them, and that of a folder may. So a folder is asked
                # for just one only the first time, which for most commands is the last.
                kind = skill.origin.source["kind"]
                whole = kind == "git" or (kind == "folder" and skill.origin.id in self._asked)
                self._asked.add(skill.origin.id)
                await (self.server(skill.origin) if whole else self.skills(skill.origin, [skill.uri]))
            except SERVER_FAILURES:
                self._mark_fresh(skill.origin, skill.row.key)

    async def discover(self, skill_id: str) -> Skill:
        """Find a skill that the store does not know: in the listing, or else by asking for its URI."""
        label, rest = split_id(skill_id)
        server = self._state.registry().server(label)
        if "://" not in rest or not (await self._state.upstream(server).declaration()).extension:
            await self.server(server)
        uri = rest if "://" in rest else f"skill://{rest}/{SKILL_FILE}"
        if not self._state.registry().find(skill_id):
            with suppress(UriError):
                name_of(uri)
                await self.skills(server, [uri])
        if not self._state.registry().find(skill_id) and "://" in rest:
            await self.server(server)
        return self._state.registry().get(skill_id)

    async def inspect_indexed(self, skill: Skill) -> None:
        """Read an index item's `SKILL.md` and the files that it points to, and make them its manifest."""
        item, upstream, limits = skill.row.version.index_item, self._state.upstream(skill.origin), self._state.limits
        assert item
        contents: dict[str, bytes] = {}
        pinned = skill.entry.by_path() if skill.approval else {}

        async def fetch(path: str) -> None:
            # Past a limit the skill is unusable whatever else it has. A link that leads nowhere is not pinned.
            if len(contents) <= limits.skill_files and sum(map(len, contents.values())) <= limits.skill_bytes:
                # Some servers answer any missing file with a general error, but that must not unpin one.
                with suppress(UriError, UnknownSkill, *(() if path in pinned else (ServerFault,))):
                    contents[path] = await upstream.read(file_uri(root_of(item.url), check_path(path)))

        try:
            contents[SKILL_FILE] = await upstream.read(item.url)
        except UnknownSkill:
            version = versions.unreadable(item)
        else:
            text = as_text(contents[SKILL_FILE][: limits.skill_bytes]) or ""
            paths = {*(link.path for link in links.links(text)), *links.mentions(text)} - {SKILL_FILE}
            await map_concurrently(fetch, sorted(paths)[: 2 * limits.skill_files])
            version = versions.judge_inspection(item, dict(sorted(contents.items())))
        await self._record(Observation(skill.origin, {skill.uri: skill.row.version}, {skill.uri: version}))
        for path, file in version.entry.by_path().items() if version.entry else ():
            self._state.cache.put(skill.origin, skill.row.key, file, contents[path])

    async def _list(self, server: ServerRow) -> Contact:
        rows = self._state.store.snapshot.skills.get(server.id, {})
        known = {uri: row.version for uri, row in rows.items()}
        upstream = self._state.upstream(server)
        listing = await upstream.listing()
        indexed = listing.form == "index"
        listed = await asyncio.to_thread(versions.judge_listing, listing.items, indexed=indexed, known=known)
        absent = [row for uri, row in rows.items() if uri not in listed and row.version.rule != WITHDRAWN]
        notes = [f"{found.place}: {found.message}" for found in getattr(upstream, "findings", ())][:_MOST_NOTES]
        if listing.form is None:
            notes.append("it neither declares the Skills extension nor serves skill://index.json")
            if absent:
                raise ServerFault(f"The server had skills, and now {notes[-1]}.", rule="no-discovery")
        # Absence proves nothing, so the server is asked. What nobody has decided on is just forgotten.
        ask = {row.version.uri for row in absent if row.decision != "pending" or not row.listed}
        gone = {uri: versions.withdrawn(uri, None) for row in absent if (uri := row.version.uri) not in ask}
        current = listed | gone | await (self._probe if indexed else self._get)(server, ask, known)
        await self._record(Observation(server, known, current, listed, await self._tools(server, notes)))
        self._lifetimes[server.id] = min(listing.ttl_ms or 0, 2**53) / 1000
        return Contact(
            declaration=listing.declaration, form=listing.form, refreshed=now(), notes=tuple(map(one_line, notes))
        )

    async def _get(self, server: ServerRow, uris: Iterable[str], known: Mapping[str, Version]) -> dict[str, Version]:
        """The versions for which `skills/get` gives a clear answer."""
        got = {}

        async def get(uri: str) -> None:
            try:
                version = versions.judge_entry(await self._state.upstream(server).get(uri), known)
                got[uri] = version if version.uri == uri else versions.substituted(uri)
            except UnknownSkill:
                got[uri] = versions.withdrawn(uri, known.get(uri))
            except ServerFault:
                pass

        await map_concurrently(get, uris)
        return got

    async def _probe(self, server: ServerRow, uris: Iterable[str], known: Mapping[str, Version]) -> dict[str, Version]:
        """Those that are withdrawn. Without `skills/get`, only asking for `SKILL.md` can tell."""
        gone = {}

        async def probe(uri: str) -> None:
            try:
                await self._state.upstream(server).read(uri)
            except UnknownSkill:
                gone[uri] = versions.withdrawn(uri, known[uri])
            except ServerFault:
                pass

        await map_concurrently(probe, uris)
        return gone

    async def _tools(self, server: ServerRow, notes: list[str]) -> Toolset:
        try:
            return toolset_of(await self._state.upstream(server).tools())
        except (ServerFault, UnknownSkill) as error:
            notes.append(f"its tools are withheld, because listing them failed: {error.for_people()}")
            return {}

    async def _record(self, observation: Observation) -> None:
        await asyncio.to_thread(record_observation, self._state, self._actor, observation)

    def _mark_fresh(self, server: ServerRow, key: str) -> None:
        self._fresh_until[key] = time.monotonic() + self.lifetime(server)
