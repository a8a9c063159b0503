"""Remember what was displayed to each person, so that a later command can approve just that."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skillward.errors import ApprovalNeeded
from skillward.host.refresh import Refresher
from skillward.host.registry import split_id
from skillward.host.servers import last_contact
from skillward.host.signing import refused_signatures
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.store import views
from skillward.trust.decisions import kept_from_bulk
from skillward.trust.policy import check_approver, check_signed
from skillward.trust.records import Approver
from skillward.trust.seen import Seen, naming


class Waiting(NamedTuple):
    """A server's waiting skills, sorted for a bulk approval."""

    versions: list[Seen]
    """Those that it can take, as they were displayed."""
    unseen: list[str]
    """The ids of those that this person was never shown."""
    left_out: list[str]
    """A sentence for each that has to be decided by its id."""
    refused: list[ApprovalNeeded]
    """The policy's refusal of each that lacks a valid signature or an inspection."""


class Edits:
    """Changes to people's views of some skills, within one transaction."""

    def __init__(self, connection: sa.Connection, skills: Iterable[Skill]) -> None:
        self._connection = connection
        self._keys: dict[str, list[str]] = defaultdict(list)
        for skill in skills:
            self._keys[skill.standing.server.id].append(skill.standing.record.key)
        self._old: dict[tuple[str, str], dict[str, Seen]] = {}
        self._new: dict[tuple[str, str], dict[str, Seen]] = defaultdict(dict)

    def last(self, actor: str, skill: Skill) -> Seen | None:
        if (whose := (actor, skill.standing.server.id)) not in self._old:
            self._old[whose] = views.read(self._connection, *whose, self._keys[whose[1]])
        return self._old[whose].get(skill.standing.record.key)

    def put(self, actor: str, skill: Skill, seen: Seen) -> None:
        """After `last`."""
        self._new[actor, skill.standing.server.id][skill.standing.record.key] = seen

    def write(self) -> None:
        for whose, new in self._new.items():
            views.write(self._connection, *whose, self._old[whose], new)


async def note(state: State, actor: str, skills: Sequence[Skill], view: Callable[[Seen | None, Skill], Seen]) -> None:
    """`view` gives what the person has now seen of a skill, from what they had seen before."""

    def write() -> None:
        with state.store.database.writing() as connection:
            servers, edits = state.store.catch_up(connection).servers, Edits(connection, skills)
            for skill in skills:
                if skill.standing.server.id in servers:
                    edits.put(actor, skill, view(edits.last(actor, skill), skill))
            edits.write()

    if skills:
        await asyncio.to_thread(write)


async def versions(
    state: State, refresher: Refresher, actor: str, skill_ids: Sequence[str], fingerprint: str | None
) -> list[Seen]:
    registry, found = await state.sync(), []
    labels = {split_id(skill_id)[0] for skill_id in skill_ids}
    shown = {label: await _last_shown(state, actor, registry.server(label).id) for label in labels}
    for given in skill_ids:
        label, skill = split_id(given)[0], registry.find(given)
        if skill and skill.from_team:  # Nothing that was seen of it is kept, since it is not approved here.
            found.append(skill.seen)
            continue
        if not skill and given not in shown[label]:  # Else it has gone since it was shown, which approving will say.
            if fingerprint:
                skill = await refresher.discover(given)
            elif last_contact(state, registry.server(label).id).refreshed:
                registry.get(given)
        seen = shown[label].get(skill_id := skill.id if skill else given)
        if not (seen := naming(skill_id, fingerprint, seen) if fingerprint else seen):
            remedy = f"Run `skillward show {skill_id}`, or give its --fingerprint. A program passes the `Review`."
            message = f"You have not been shown {skill_id}, so nothing was approved. {remedy}"
            raise ApprovalNeeded(message)
        found.append(seen)
    return found


async def waiting(state: State, actor: str, label: str) -> Waiting:
    registry, found = await state.sync(), Waiting([], [], [], [])
    shown = await _last_shown(state, actor, registry.server(label).id)
    skills, policy = [skill for skill in registry.skills(label) if skill.waiting], registry.snapshot.policy
    unsigned = await refused_signatures(state, (skill for skill in skills if skill.id in shown))
    for skill in skills:
        if skill.withdrawn:
            choice = f"`skillward approve {skill.id}` keeps it in service, and `skillward deny {skill.id}` stops it."
            found.left_out.append(f"The source of {skill.id} no longer offers it. {choice}")
        elif skill.candidate.rule:
            found.left_out.append(f"The update of {skill.id} is unusable: {skill.candidate.reason}.")
        elif refusal := kept_from_bulk(skill.candidate.standing):
            found.left_out.append(str(refusal))
        elif seen := shown.get(skill.id):
            try:
                if not (skill.candidate.approval or skill.from_team):
                    check_signed(policy, skill.id, seen.fingerprint, () if skill.id in unsigned else [seen.fingerprint])
                    check_approver(policy, skill.id, Approver(by=actor, at="", inspected=seen.inspected))
                found.versions.append(seen)
            except ApprovalNeeded as error:
                found.refused.append(error)
        else:
            found.unseen.append(skill.id)
    return found


async def _last_shown(state: State, actor: str, server_id: str) -> dict[str, Seen]:
    """By id."""

    def read() -> dict[str, Seen]:
        with state.store.database.reading() as connection:
            return {seen.id: seen for seen in views.read(connection, actor, server_id).values()}

    return await asyncio.to_thread(read)
