"""The approved skills of every server as one `Catalog`.

URIs are rewritten to `skill://LABEL/SKILL-PATH/…`; bytes, digests and frontmatter never are. A skill that is not
approved is in no view, and a refusal reads as "unknown". The audit has the true reason.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

from skillward.catalog.catalog import PROBE, Activation, Bundle, Caller, Catalog, Event, Progress
from skillward.catalog.matching import Names
from skillward.catalog.view import Offer, View
from skillward.errors import ApprovalNeeded, GrantNeeded, SkillUnusable, SkillwardError, UnknownSkill
from skillward.host import watch  # noqa: F401 (imported before workers fork, so that they share it)
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.sharing import Sharing
from skillward.host.skills import Skill
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.entry import Entry, File
from skillward.skill.invocation import is_manual_only, other_names
from skillward.skill.uri import SKILL_FILE, file_uri, skill_path
from skillward.trust.admission import Admitted, is_whole
from skillward.trust.copies import check_installable
from skillward.trust.other_tools import labels_in

_UNKNOWN = "There is no such skill or file."


class ApprovedCatalog(Catalog):
    """While `running`, it follows the host's servers. Otherwise each `view` reads the decisions afresh."""

    calls_tools = True
    opening_seconds = 3  # After a quiet time, the first view waits up to a second for the sources.

    def __init__(self, host: BaseHost, *, owned: bool = False, folders: bool = False) -> None:
        """An `owned` host is closed when `running` ends. Working `folders` are for a client on this machine."""
        self._host, self._owned, self._folders = host, owned, folders
        self.secret = host.handle_key()
        self.team = Sharing(host)
        self._running = False
        self._registry: Registry | None = None
        self._skills: dict[str, Skill] = {}
        self._view = View([])
        self._building = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._host if self._owned else nullcontext(), self._host.watching():
            self._running = True
            try:
                yield
            finally:
                self._running = False

    async def view(self, caller: Caller) -> View:
        fresh = caller is not PROBE
        registry = await (self._host.watched_registry(fresh=fresh) if self._running else self._host.registry())
        return self._view if registry is self._registry else await self._latest_view()

    async def changed(self) -> None:
        view = self._view
        while await self._latest_view() is view:
            if self._host.last_registry is self._registry:  # Else more was decided while the view was built.
                await self._host.next_change()

    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        try:
            # A native client checks the digest, and a read may be the first to show that a file needs a grant.
            skill = await self._skill(offer, caller, "read")
            return await self._host.read(skill, path, whole=offer.native, actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None

    async def load(self, offer: Offer, caller: Caller) -> Activation:
        try:
            loaded = await self._host.load(await self._skill(offer, caller, "load"), actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None
        return Activation(
            text=loaded.untagged,
            files=loaded.files,
            tools=tuple(loaded.tools.values()),
            tool_servers=loaded.tool_servers,
            grants=loaded.skill.grants,
            withheld=loaded.withheld,
            folder=await self.folder(offer, caller),
        )

    async def folder(self, offer: Offer, caller: Caller) -> str | None:
        if not self._folders:
            return None
        try:
            folder = await self._host.folder_for_model(await self._skill(offer, caller, "load"), actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None
        return str(folder) if folder else None

    async def call(
        self, offer: Offer, tool: str, arguments: dict[str, Any], caller: Caller, progress: Progress | None = None
    ) -> dict[str, Any]:
        try:
            skill = await self._skill(offer, caller, "call")
            return await self._host.call(skill, tool, arguments, progress=progress, actor=caller.name)
        except (ApprovalNeeded, SkillUnusable) as error:
            raise _concealed(error) from None

    async def missed(self, reference: str, caller: Caller, *, event: Event = "read", rule: Rule | None = None) -> None:
        """Record why. `rule` is the reason for a skill that is approved, and still not this caller's to have."""
        skill = _meant(self._host.last_registry, reference)
        if not skill:
            why: SkillwardError = UnknownSkill("", rule=rule)
        elif skill.approval and (refused := self._host.last_registry.refusals.get(skill.standing.server.id)):
            why = refused
        elif skill.approval:
            why = UnknownSkill("", rule=rule or ("not-granted" if skill.ungranted else "not-served"))
        else:
            why = skill.refusal()
        await self._host.record_refusal(event, skill or reference, why, actor=caller.name, asked=reference)

    async def bundle(self, offer: Offer) -> Bundle:
        return await self._host.copier.files(self._installable(offer))

    async def record_download(self, offer: Offer, caller: Caller) -> None:
        await self._host.copier.record(
            "download", "delivered", [(self._installable(offer), {"from": "site"})], caller.name
        )

    def id_under_label(self, reference: str) -> str | None:
        registry, (label, colon, _) = self._host.last_registry, reference.partition(":")
        if not colon or label not in registry.servers:
            return None
        return skill.id if (skill := registry.known(reference)) else reference

    async def count_waiting(self) -> int:
        registry = self._host.last_registry
        return await asyncio.to_thread(lambda: len(registry.waiting))

    def _installable(self, offer: Offer) -> Skill:
        if not (skill := self._skills.get(offer.id)) or skill.fingerprint != offer.fingerprint:
            raise UnknownSkill(_UNKNOWN)
        check_installable(skill.standing)
        return skill

    async def _skill(self, offer: Offer, caller: Caller, event: Event) -> Skill:
        skill = self._skills.get(offer.id)
        if skill and skill.approval and skill.approval.token == offer.approval:
            return skill
        await self.missed(offer.id, caller, event=event)
        raise UnknownSkill(_UNKNOWN)

    async def _latest_view(self) -> View:
        """Built in a thread: with many skills it takes long enough to hold up calls under way and health checks."""
        async with self._building:
            if (registry := self._host.last_registry) is not self._registry:
                self._skills, self._view = await asyncio.to_thread(
                    _view_of, registry, self._registry, self._skills, self._view
                )
                self._registry = registry
            return self._view


def _view_of(
    registry: Registry, older: Registry | None, before: dict[str, Skill], old: View
) -> tuple[dict[str, Skill], View]:
    """The skills in service by id, and their view, which is `old` if no offer differs. `old` is that of `older`."""
    changed = registry.changed_since(older)
    skills, offers = ({}, {}) if changed is None else (dict(before), dict(old.by_id))
    for skill in registry.skills() if changed is None else changed:
        skills.pop(skill.id, None)
        offers.pop(skill.id, None)
        with suppress(SkillwardError):
            if skill.approval and (admitted := registry.admit(skill)):
                earlier, skills[skill.id] = before.get(skill.id), skill
                offer, names = old.by_id.get(skill.id), names_of(skill)
                same_names = offer and (offer.aliases, offer.paths, offer.tool_servers) == (
                    names.ids[1:],
                    names.paths,
                    names.tool_servers,
                )
                same = earlier and earlier.approval == skill.approval and same_names
                offers[skill.id] = old.by_id[skill.id] if same else _offer(admitted, names)
    return skills, old if offers == old.by_id else View(offers.values())


def names_of(skill: Skill) -> Names:
    """For access rules. The version in service may have been kept elsewhere than the one on offer is."""
    standing, paths = skill.standing, set[str | None]()
    for traits in (standing.version.traits, standing.record.offered.traits):
        paths |= {traits.folder, *traits.links, traits.plugin and f"{traits.plugin}/{skill.name}"}
    source = standing.server.source
    root = source.location if source.kind == "folder" else source.subdirectory or ""
    bound = skill.approval.tools if skill.approval else ()
    others = sorted(labels_in(standing.server, bound)) if isinstance(bound, tuple) else []
    return Names(skill.id, skill.aliases, tuple(sorted(filter(None, paths))), root, tuple(others))


def _offer(admitted: Admitted, names: Names) -> Offer:
    skill = admitted.standing
    assert skill.approval
    traits = skill.version.traits
    root, entry = f"skill://{skill.server.label}/{skill_path(skill.version.uri)}", skill.entry
    files = tuple(File(file_uri(root, path), file.digest, file.size) for path, file in entry.by_path().items())
    return Offer(
        id=skill.id,
        entry=Entry(file_uri(root, SKILL_FILE), entry.frontmatter, files),
        fingerprint=skill.version.fingerprint,
        server=skill.server.label,
        approval=skill.approval.token,
        native=is_whole(admitted),
        installable=skill.server.on_change != "revoke",
        aliases=names.ids[1:],
        paths=tuple(names.paths),
        holds=traits.holds,
        root=names.root,
        tool_servers=tuple(names.tool_servers),
        names=other_names(entry.name, written=traits.author_name, folder=traits.folder, plugin=traits.plugin),
        manual=traits.manual or is_manual_only(entry.frontmatter),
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
