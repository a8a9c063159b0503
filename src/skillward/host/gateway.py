"""The approved skills of every server as one `Catalog`.

URIs are rewritten to `skill://LABEL/SKILL-PATH/…`; bytes, digests and frontmatter never are. A skill that is not
approved is in no view, and a refusal reads as "unknown". The audit has the true reason.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

from skillward.catalog.catalog import Activation, Caller, Catalog, Progress
from skillward.catalog.view import Offer, View
from skillward.errors import ApprovalNeeded, GrantNeeded, SkillUnusable, SkillwardError, UnknownSkill
from skillward.host.host import Host
from skillward.host.skills import Registry, Skill
from skillward.host.watch import Watch
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.entry import Entry, File
from skillward.skill.uri import SKILL_FILE, file_uri, skill_path

_UNKNOWN = "There is no such skill or file."


class ApprovedCatalog(Catalog):
    """While `running`, it follows the host's servers. Otherwise each `view` reads the decisions afresh."""

    calls_tools = True

    def __init__(self, host: Host, *, owned: bool = False) -> None:
        """An `owned` host is closed when `running` ends."""
        self._host, self._owned = host, owned
        self.secret = host.state.store.secret()
        self._watch: Watch | None = None
        self._registry: Registry | None = None
        self._skills: dict[str, Skill] = {}
        self._view = View([])
        self._building = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._host if self._owned else nullcontext(), self._host.watching() as self._watch:
            try:
                yield
            finally:
                self._watch = None

    async def view(self, caller: Caller) -> View:
        registry = await (self._watch.registry() if self._watch else self._host.state.sync())
        return self._view if registry is self._registry else await self._latest_view()

    async def changed(self) -> None:
        view = self._view
        while await self._latest_view() is view:
            if self._host.state.registry() is self._registry:  # Else more was decided while the view was built.
                await (self._watch.changed() if self._watch else asyncio.Event().wait())

    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        try:
            return await self._host.read(await self._skill(offer, caller), path, actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None

    async def load(self, offer: Offer, caller: Caller) -> Activation:
        try:
            loaded = await self._host.load(await self._skill(offer, caller), actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None
        return Activation(
            text=loaded.untagged,
            files=loaded.files,
            tools=tuple(loaded.tools.values()),
            grants=loaded.skill.grants,
            withheld=loaded.withheld,
        )

    async def call(
        self, offer: Offer, tool: str, arguments: dict[str, Any], caller: Caller, progress: Progress | None = None
    ) -> dict[str, Any]:
        try:
            skill = await self._skill(offer, caller)
            return await self._host.call(skill, tool, arguments, progress=progress, actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None

    async def missed(self, reference: str, caller: Caller, *, rule: Rule | None = None) -> None:
        """Record why. `rule` is the reason for a skill that is approved, and still not this caller's to have."""
        skill = _meant(self._host.state.registry(), reference)
        if not skill:
            why: SkillwardError = UnknownSkill("", rule=rule)
        elif skill.approval:
            why = UnknownSkill("", rule=rule or ("not-granted" if skill.ungranted else "not-served"))
        else:
            why = skill.refusal()
        await self._host.state.record_refusal("read", caller.name, skill or reference, why, asked=reference)

    async def _skill(self, offer: Offer, caller: Caller) -> Skill:
        skill = self._skills.get(offer.id)
        if skill and skill.approval and skill.approval.token == offer.approval:
            return skill
        await self.missed(offer.id, caller)
        raise UnknownSkill(_UNKNOWN)

    async def _latest_view(self) -> View:
        """Built in a thread: with many skills it takes long enough to hold up calls under way and health checks."""
        async with self._building:
            if (registry := self._host.state.registry()) is not self._registry:
                self._skills, self._view = await asyncio.to_thread(_view_of, registry, self._view)
                self._registry = registry
            return self._view


def _view_of(registry: Registry, old: View) -> tuple[dict[str, Skill], View]:
    """The approved skills by id, and their view, which is `old` if no approval differs."""
    skills = {skill.id: skill for skill in registry.skills() if skill.approval}
    tokens = {key: skill.approval.token for key, skill in skills.items() if skill.approval}
    kept = {key: offer for key, offer in old.by_id.items() if tokens.get(key) == offer.approval}
    if len(old.by_id) == len(kept) == len(tokens):
        return skills, old
    return skills, View(kept.get(key) or offer_of(skill) for key, skill in skills.items())


def offer_of(skill: Skill) -> Offer:
    root, entry = f"skill://{skill.server}/{skill_path(skill.uri)}", skill.entry
    files = tuple(File(file_uri(root, path), file.digest, file.size) for path, file in entry.by_path().items())
    return Offer(
        id=skill.id,
        entry=Entry(file_uri(root, SKILL_FILE), entry.frontmatter, files),
        fingerprint=skill.fingerprint,
        server=skill.server,
        approval=skill.approval.token if skill.approval else "",
        native=not skill.ungranted,
    )


def _concealed(error: SkillwardError) -> SkillwardError:
    return error if isinstance(error, GrantNeeded) else UnknownSkill(_UNKNOWN)


def _meant(registry: Registry, reference: str) -> Skill | None:
    """The skill that an id names, or the innermost one that holds a gateway URI."""
    with suppress(SkillwardError):
        if not reference.startswith("skill://"):
            return registry.find(reference)
        label, _, path = reference[: LIMITS.uri_chars].removeprefix("skill://").partition("/")
        while path:
            if skill := registry.at_path(registry.server(label), path):
                return skill
            path = path.rpartition("/")[0]
    return None
