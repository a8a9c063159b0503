"""Ask one source what it offers, and judge the answers. Nothing here is stored.

An MCP server's files are read only where an index leaves no other way to know.
"""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from skillward.errors import ServerFault, UnknownSkill
from skillward.host.concurrency import AT_ONCE, map_concurrently
from skillward.host.holding import placed_and_examined
from skillward.host.links import Link
from skillward.host.reconcile import Observation, Recorded
from skillward.host.servers import Contact
from skillward.limits import LIMITS
from skillward.skill import links
from skillward.skill.index import IndexItem
from skillward.skill.inert import as_text, one_line
from skillward.skill.uri import SKILL_FILE, UriError, check_path, file_uri, root_of
from skillward.sources.upstream import Declaration, Form, Listing
from skillward.store.audit.chain import now
from skillward.trust import versions
from skillward.trust.changes import says_nothing_about
from skillward.trust.records import SkillRecord, Toolset, Version
from skillward.trust.tools import toolset_of
from skillward.trust.verify import Verified, verify

_MOST_NOTES = 200


class Inquiry:
    """One round of questions. `known` is what the store holds of this source's skills, by URI."""

    def __init__(
        self, link: Link, known: Mapping[str, SkillRecord], denied: Collection[str], recorded: Recorded | None
    ) -> None:
        """`denied` are the URIs whose ids are denied. `recorded` is the listing that `known` is equal to."""
        self._recorded = recorded
        self._link, self._upstream, self._known, self._denied = link, link.upstream, known, denied
        self._notes: list[str] = []
        self.contact: Contact | None = None
        """Set once the whole listing was read."""
        self.is_news = True
        """False if the source is still at the recorded listing."""
        self.files: list[Verified] = []
        """What `index_item` has read."""

    async def everything(self) -> Observation:
        if (recorded := self._recorded) and await self._upstream.is_at(recorded.edition):
            self.is_news = False
            self._note_contact(await self._upstream.declaration(), "extension", recorded.ttl_ms, recorded.notes)
            return Observation(self._known, {})
        listing = await self._upstream.listing()
        self._notes += listing.notes[:_MOST_NOTES]
        last = {uri: versions.last_offer(record) for uri, record in self._known.items()}
        listed = await asyncio.to_thread(
            versions.judge_listing, listing.items, indexed=listing.form == "index", known=last
        )
        if self._link.kind.mcp:
            current = listed | await self._absent_from_server(listing, listed)
        else:
            listed = await placed_and_examined(self._upstream, listed, listing.places)
            listed |= {uri: versions.unusable(uri, *why) for uri, why in listing.unusable.items()}
            # A scan is complete, so what it lacks is gone.
            current = listed | {uri: self._withdrawn(uri) for uri in self._known if uri not in listed}
            unreadable = frozenset(listing.unreadable)
            for uri in self._known if unreadable else ():
                if says_nothing_about(last[uri], unreadable):
                    del current[uri]
        tools = await self._tools()
        notes = tuple(map(one_line, self._notes))
        self._note_contact(listing.declaration, listing.form, listing.ttl_ms, notes)
        recorded = Recorded(listing.edition, listing.ttl_ms, notes) if listing.edition else None
        return Observation(self._known, current, listed, tools, recorded)

    def _note_contact(
        self, declaration: Declaration, form: Form | None, ttl_ms: int | None, notes: tuple[str, ...]
    ) -> None:
        self._link.hint_seconds = min(ttl_ms or 0, 2**53) / 1000
        self.contact = Contact(declaration=declaration, form=form, refreshed=now(), notes=notes)

    async def some(self, uris: Collection[str]) -> Observation:
        """Through `skills/get` where that is cheaper and settles it, else through the whole listing."""
        kind, got = self._link.kind, {}
        few = len(uris) <= (AT_ONCE if kind.mcp else 1) and kind.answers_for_one
        if few and (await self._upstream.declaration()).extension:
            got = await self._get(uris)
        if all(self._is_settled(self._known[uri], got.get(uri)) for uri in uris if uri in self._known):
            return Observation(self._known, got if kind.mcp else {}, tools=await self._tools())
        return await self.everything()

    async def index_item(self, item: IndexItem) -> Observation:
        """Read an index item's `SKILL.md` and the files that it points to, and make them its manifest."""
        contents: dict[str, bytes] = {}
        record = self._known.get(item.url)
        pinned = {
            path for approval in (record.valid_approvals if record else ()) for path in approval.version.digests()
        }

        async def fetch(path: str) -> None:
            # Past a limit the skill is unusable whatever else it has. A link that leads nowhere is not pinned.
            if len(contents) <= LIMITS.skill_files and sum(map(len, contents.values())) <= LIMITS.skill_bytes:
                # Some servers answer any missing file with a general error, but that must not unpin one.
                with suppress(UriError, UnknownSkill, *(() if path in pinned else (ServerFault,))):
                    contents[path] = await self._upstream.read(file_uri(root_of(item.url), check_path(path)))

        try:
            contents[SKILL_FILE] = await self._upstream.read(item.url)
        except UnknownSkill:
            return Observation(self._known, {item.url: versions.unreadable(item)})
        text = as_text(contents[SKILL_FILE][: LIMITS.skill_bytes]) or ""
        paths = {*(link.path for link in links.links(text)), *links.mentions(text)} - {SKILL_FILE}
        await map_concurrently(fetch, sorted(paths)[: 2 * LIMITS.skill_files])
        version = versions.judge_inspection(item, dict(sorted(contents.items())))
        if entry := version.entry:
            self.files = [verify(entry, path, file, contents[path]) for path, file in entry.by_path().items()]
        return Observation(self._known, {item.url: versions.examined(version, self.files)})

    def _is_settled(self, record: SkillRecord, answer: Version | None) -> bool:
        if not answer:
            return False
        if self._link.kind.mcp:  # A listed entry is enough to load from, so a listing has the last word on absence.
            return not (answer.rule == "withdrawn" and record.listed)
        # Only a listing tells where a skill lies and what was left out of it.
        return answer.fingerprint == record.offered.fingerprint and record.offered.traits.folder is not None

    async def _absent_from_server(self, listing: Listing, listed: Mapping[str, Version]) -> dict[str, Version]:
        """Absence from a listing proves nothing, so the server is asked. What nobody has decided on is forgotten."""
        absent = {uri: record for uri, record in self._known.items() if uri not in listed}
        present = {uri: record for uri, record in absent.items() if record.offered.rule != "withdrawn"}
        if listing.form is None:
            lack = "it neither declares the Skills extension nor serves skill://index.json"
            if present:
                raise ServerFault(f"The server had skills, and now {lack}.", rule="no-discovery")
            self._notes.append(f"{lack}, so it can give only tools, for other sources' skills")
            return {}
        ask = {uri for uri, record in present.items() if record.approvals or uri in self._denied or not record.listed}
        gone = {uri: self._withdrawn(uri) for uri in present if uri not in ask}
        if listing.form == "index":
            return gone | await self._probe(ask)
        # No listing would show that an approved skill which was never listed has come back.
        ask |= {uri for uri, record in absent.items() if record.valid_approvals and not record.listed}
        return gone | await self._get(ask)

    async def _get(self, uris: Iterable[str]) -> dict[str, Version]:
        """The versions for which `skills/get` gives a clear answer."""
        got = {}

        async def get(uri: str) -> None:
            last = {uri: versions.last_offer(self._known[uri])} if uri in self._known else {}
            try:
                version = versions.judge_entry(await self._upstream.get(uri), last)
                got[uri] = version if version.uri == uri else versions.substituted(uri)
            except UnknownSkill:
                got[uri] = self._withdrawn(uri)
            except ServerFault:
                pass

        await map_concurrently(get, uris)
        return got

    async def _probe(self, uris: Iterable[str]) -> dict[str, Version]:
        """Those that are withdrawn. Without `skills/get`, only asking for `SKILL.md` can tell."""
        gone = {}

        async def probe(uri: str) -> None:
            try:
                await self._upstream.read(uri)
            except UnknownSkill:
                gone[uri] = self._withdrawn(uri)
            except ServerFault:
                pass

        await map_concurrently(probe, uris)
        return gone

    async def _tools(self) -> Toolset:
        try:
            return toolset_of(await self._upstream.tools())
        except (ServerFault, UnknownSkill) as error:
            self._notes.append(f"its tools are withheld, because listing them failed: {error.for_people()}")
            return {}

    def _withdrawn(self, uri: str) -> Version:
        last = self._known[uri].offered if uri in self._known else None
        return last if last and last.rule == "withdrawn" else versions.withdrawn(uri, last)
