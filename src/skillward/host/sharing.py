"""A gateway's side of a team: what each joined machine is told, the copies that it may make, and its reports."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from skillward.catalog.team import Copies, Copy, Permits, Report
from skillward.catalog.view import View
from skillward.errors import SkillwardError, StoreError, UnknownSkill
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill, denied_id
from skillward.skill.uri import SKILL_FILE
from skillward.team.state import TeamState
from skillward.trust import sharing
from skillward.trust.copies import check_installable, check_working_folder

_Answer = tuple[bytes, bytes]
_OUTCOMES = {"install": "installed", "folder": "delivered", "download": "delivered"}


class Sharing:
    """The `TeamService` of a host."""

    def __init__(self, host: BaseHost) -> None:
        self._host = host
        self._registry: Registry | None = None
        self._answers: WeakKeyDictionary[View, dict[Permits, _Answer]] = WeakKeyDictionary()
        self._room = 0
        self._building = asyncio.Lock()
        self._copied: dict[str, str] = {}
        self._next_look: asyncio.Future[None] | None = None
        self._looking = asyncio.Lock()

    async def catch_up(self) -> None:
        """A machine that syncs just after a denial must hear of it. Requests that arrive together share one query."""
        if not self._host.is_surely_current():
            self._next_look = self._next_look or asyncio.ensure_future(self._look())
            await asyncio.shield(self._next_look)

    async def changed(self) -> None:
        if self._host.last_registry is self._registry:
            await self._host.next_change()

    async def state(self, view: View, permits: Permits) -> _Answer:
        if self._registry is self._host.last_registry and (answer := self._answers.get(view, {}).get(permits)):
            return answer
        async with self._building:
            if (registry := self._host.last_registry) is not self._registry or self._room < 0:
                self._registry, self._answers, self._room = (
                    registry,
                    WeakKeyDictionary(),
                    self._host.limits.listing_bytes,
                )
            answers = self._answers.setdefault(view, {})
            if permits not in answers:
                versions = await asyncio.to_thread(_versions, registry, view, permits)
                await self._learn_copied_skill_files([each for group in versions for each in group])
                answers[permits] = await asyncio.to_thread(_encoded, registry, versions, permits, self._copied.get)
                self._room -= len(answers[permits][1])
            return answers[permits]

    async def download(self, copy: Copy, view: View, permits: Permits, actor: str) -> dict[str, bytes]:
        skill = await self._version("download", copy, view, permits, actor)
        files = await self._host.copier.served_files(skill)
        await self._host.copier.record("download", "delivered", [(skill, {})], actor)
        return files

    async def record(self, copies: Copies, view: View, permits: Permits, actor: str) -> None:
        skills = [await self._version(copies.event, copy, view, permits, actor) for copy in copies.copies]
        await self._host.copier.record(copies.event, _OUTCOMES[copies.event], [(each, {}) for each in skills], actor)

    async def report(self, report: Report, actor: str) -> None:
        await asyncio.to_thread(self._host.team.note_report, report, actor, self._host.last_registry)

    async def _look(self) -> None:
        async with self._looking:
            self._next_look = None  # Whoever comes from now on needs a query that starts later.
            await self._host.registry()

    async def _version(self, event: str, copy: Copy, view: View, permits: Permits, actor: str) -> Skill:
        """The caller's copy is admitted, or else the refusal is recorded. A hidden skill reads as an unknown one."""
        (skill_id, fingerprint), registry = copy, self._host.last_registry
        skill = registry.known(skill_id)
        versions = _allowed(registry, skill, permits) if skill and skill.id in view.by_id else []
        if not (version := next((each for each in versions if each.fingerprint == fingerprint), None)):
            why = skill.refusal() if skill and not skill.approval else UnknownSkill("", rule="not-served")
            await self._host.record_refusal(event, skill or skill_id, why, actor=actor)
            raise UnknownSkill("Your team no longer offers this version. Run `skillward sync`.", rule="not-served")
        try:
            admitted = registry.admit_copy(version)
            if event == "install":
                check_installable(admitted.standing)
            if event == "folder":
                check_working_folder(admitted)
        except SkillwardError as error:
            await self._host.record_refusal(event, version, error, actor=actor)
            raise
        return version

    async def _learn_copied_skill_files(self, versions: list[Skill]) -> None:
        """So that a machine can check its copies without downloading anything."""
        for each in (each for each in versions if each.standing.version.traits.author_head is not None):
            if _copy_key(each) not in self._copied:
                try:
                    self._copied[_copy_key(each)] = (await self._host.copier.digests(each))[SKILL_FILE]
                except StoreError:
                    raise
                except SkillwardError:  # It lacks a grant, so nobody has a copy.
                    pass


def _copy_key(skill: Skill) -> str:
    return f"{skill.fingerprint} {skill.standing.version.traits.author_head}"


def _allowed(registry: Registry, skill: Skill, permits: Permits) -> list[Skill]:
    """An earlier version may hold a skill that the rules hide, and that the one in service no longer has."""
    versions = (
        registry.of_version(skill, each.version.fingerprint) for each in sharing.usable_versions(skill.standing)
    )
    return [
        version for version in versions if version and (version is skill or all(map(permits, _ids_inside(version))))
    ]


def _ids_inside(skill: Skill) -> list[str]:
    folders = (path.rpartition("/") for path in skill.standing.version.digests())
    own = [f"{skill.id}/{folder}" for folder, _, name in folders if folder and name.lower() == SKILL_FILE.lower()]
    return own + [f"{skill.server}:{path}" for paths in skill.standing.version.traits.holds for path in paths]


def _versions(registry: Registry, view: View, permits: Permits) -> list[list[Skill]]:
    found = []
    for offer in view.offers:
        with suppress(SkillwardError):  # The view may be a moment behind.
            if (skill := registry.get(offer.id)).approval:
                found.append(_allowed(registry, skill, permits))
    return found


def _encoded(
    registry: Registry, versions: list[list[Skill]], permits: Permits, copied: Callable[[str], str | None]
) -> _Answer:
    skills, digests, snapshot = defaultdict(list), dict[str, str](), registry.snapshot
    for group in filter(None, versions):
        skills[group[-1].server].append(
            tuple(sharing.shared_approval(each.approval) for each in group if each.approval)
        )
        digests |= {f"{each.id} {each.fingerprint}": digest for each in group if (digest := copied(_copy_key(each)))}
    denials = tuple(
        sharing.shared_denial(denial, may_know_id=permits(denied_id(denial)))
        for denial in snapshot.denials.by_id.values()
    )
    # A source whose skills all wait is the team's all the same, or each machine would decide on them by itself.
    labels = {
        *skills,
        *(denial.label for denial in denials),
        *(each for each in registry.servers if permits(f"{each}:*")),
    }
    servers = [sharing.shared_server(server) for server in registry.servers.values()]
    hidden = (at for each in servers if each.label not in labels for at in each.addresses if at.kind != "team")
    # An MCP server's URL may hold a secret, so it is never told. A machine must still know it for the team's.
    unshared = (each.source for each in registry.servers.values() if each.source.kind == "http")
    state = TeamState(
        servers=tuple(each for each in servers if each.label in labels),
        skills=skills,
        copied_skill_files=digests,
        denials=denials,
        policy=replace(snapshot.policy, notify=None),
        hidden_origins=tuple(sorted(map(sharing.origin, (*hidden, *unshared)))),
    )
    body = msgspec.json.encode(state)
    return b'"%s"' % hashlib.sha256(body).hexdigest()[:32].encode(), body
