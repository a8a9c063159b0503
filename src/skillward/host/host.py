"""The host's interface. The CLI, console, gateway and adapters call it, and hold no rules of their own."""

import asyncio
import builtins
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import msgspec

from skillward.errors import SkillwardError, UsageError
from skillward.host import accept, shown
from skillward.host.connected import ConnectedHost
from skillward.host.delivery import Loaded
from skillward.host.denial_reach import stopped_by_denying
from skillward.host.inspection import Review
from skillward.host.shown import Waiting
from skillward.host.skills import Skill
from skillward.skill.inert import one_line
from skillward.sources.local_skills import local_skills
from skillward.sources.upstream import Progress
from skillward.store.audit import chain, verification
from skillward.store.audit.archive import Archive
from skillward.store.audit.chain import Chain, Record
from skillward.store.audit.pruning import Pruned, prune
from skillward.trust.decisions import Terms
from skillward.trust.seen import Seen, after_listing

_MOST_COLLISIONS = 20  # For one skill; or a listing of one name 10,000 times would take their square.


class BaseHost(ConnectedHost):
    """All of `skillward.Host` but `run`. Hosts in any number of processes may share a home.

    `actor` names the caller in the audit; each method can name another. `project` is where local skills are looked
    for. `consent_dynamic` is asked before each load of a dynamic skill, which is otherwise unusable.
    """

    # Reviewing

    async def list(self, label: str | None = None, *, refresh: bool = True) -> builtins.list[Skill]:
        """List skills. An unreachable server shows its last known ones, and `servers()` tells which that is."""
        if refresh:
            await self.refresh(label)
        return [*(await self._state.sync()).skills(label)]

    async def skill(self, skill_id: str, *, discover: bool = False) -> Skill:
        """A skill as last seen. Its server is contacted only to `discover` one that is not known yet."""
        registry, skill_id = await self._state.sync(), accept.id_of(skill_id)
        if discover and not registry.find(skill_id):
            return await self._refresher.discover(skill_id)
        return registry.get(skill_id)

    async def current(self, skill_id: str) -> Skill:
        """A skill as a load would find it. Its source is asked only if what we know is stale."""
        return await self._delivery.current(accept.id_of(skill_id))

    def collisions(self, skills: Iterable[Skill]) -> dict[str, builtins.list[str]]:
        """By id, for those of `skills` that share a name: the other skills' ids, and the local skills' folders."""
        skills, local, found = [*skills], local_skills(self._project), {}
        remote = self._state.registry().ids_named({skill.name for skill in skills})
        copies = self._copies() if local else {}
        for skill in skills:
            others_folders = (at for at in local.get(skill.name, ()) if copies.get(os.path.realpath(at)) != skill.id)
            folders = (one_line(str(folder)) for folder in others_folders)  # A path need not be UTF-8.
            named = [*folders, *remote.get(skill.name, ())[: _MOST_COLLISIONS + 1]]
            if others := [other for other in named if other != skill.id]:
                found[skill.id] = others
        return found

    def _copies(self) -> dict[str, str]:
        """By folder, the id of the skill that is installed there. This host installs nothing."""
        return {}

    async def inspect(self, skill: Skill | str, *, patience: float | None = None, actor: str | None = None) -> Review:
        """Read and verify every file of the version that waits, with what changed since the last approval.

        An id means what the server offers now. A `Skill` means what it offered then, unless only an index announced it.
        A source that takes more than `patience` seconds for an answer counts as down, and what is held is read instead.
        """
        failure = None
        if not isinstance(skill, Skill) or skill.index_description is not None:
            skill, failure = await self._inspector.current(accept.id_of(skill), patience)
        collisions = self.collisions([skill]).get(skill.id, [])
        return await self._inspector.review(skill, actor or self.actor, collisions, failure, patience)

    async def same_change(
        self, review: Review, *, among: Iterable[Skill] | None = None, actor: str | None = None
    ) -> builtins.list[Review]:
        """The other waiting updates whose diff is this one's, as far as `notes` have been made on them."""
        return await self._inspector.same_change(
            review, self.last_registry.skills() if among is None else among, actor or self.actor
        )

    async def inspect_file(self, skill: Skill, path: str, *, actor: str | None = None) -> bytes:
        """One verified file of that version, for a person to see."""
        return (await self._inspector.file(skill, accept.path_of(path), actor or self.actor)).data

    async def settle_tools(self, label: str | None = None) -> bool:
        """Read `SKILL.md` where only it can tell whether a changed tool waits. Returns whether none is left unread."""
        return await self._inspector.settle_tools(label)

    def stopped_by_denying(self, skill_ids: Iterable[str]) -> builtins.list[Skill]:
        """The other skills that denying these would stop, such as one that encloses them. Blocks."""
        registry = self._state.registry()
        return stopped_by_denying(registry, [*filter(None, map(registry.known, skill_ids))])

    async def note_listed(self, skills: Iterable[Skill], *, actor: str | None = None) -> None:
        """Remember that a person was given a line about each of these, and so may approve them by id."""
        await shown.note(self._state, self._name(actor), [*skills], lambda last, s: after_listing(last, s.standing))

    async def note_shown(self, review: Review, *, same_change: Iterable[Review] = (), actor: str | None = None) -> None:
        """Remember that a review was displayed to a person. No list replaces that view until they decide."""
        seen = msgspec.structs.replace(
            review.skill.seen, same_change=tuple(each.skill.fingerprint for each in same_change)
        )
        await shown.note(self._state, self._name(actor), [review.skill], lambda *_: seen)

    async def shown_versions(
        self, *skill_ids: str, fingerprint: str | None = None, actor: str | None = None
    ) -> builtins.list[Seen]:
        """The versions that were last displayed to a person, or else the one with the `fingerprint` that they give."""
        return await shown.versions(self._state, self._refresher, self._name(actor), skill_ids, fingerprint)

    async def waiting_versions(self, label: str, *, actor: str | None = None) -> Waiting:
        """What a bulk approval of a server's waiting skills would take, and what it would leave."""
        await self._decider.read_bodies([skill for skill in await self.list(label, refresh=False) if skill.waiting])
        return await shown.waiting(self._state, self._name(actor), label)

    # Deciding

    async def approve(
        self,
        *versions: Skill | Review | Seen | str,
        grants: Collection[str] = (),
        tools: Sequence[str] | Literal["all", "default"] | None = None,
        reason: str = "",
        unattended: bool = False,
        bulk: bool | None = None,
        only_asked: bool = False,
        keep_grants: bool = False,
        actor: str | None = None,
    ) -> builtins.list[Skill]:
        """Approve exactly these versions, or none: `ApprovalNeeded` if a server has moved on from any.

        An id means the version that the commands last displayed to this actor. Where a version is already approved,
        its grants stay, and so does its choice of tools unless one is given. A `bulk` approval, which by default is
        one of several versions, takes no skill that is denied or resembles a denied one. With `only_asked`, a grant
        goes only to unapproved versions that ask for it. With `keep_grants`, an update gets its `earlier_grants`.
        """
        if isinstance(tools, str) and tools not in ("all", "default"):
            raise UsageError("`tools` is a list of names, 'all' or 'default'.")
        terms = replace(
            self.terms(actor, reason),
            grants=accept.grant_names(grants),
            tools=tools if tools is None or tools in ("all", "default") else tuple(sorted(set(tools))),
            unattended=unattended,
            bulk=len(versions) > 1 if bulk is None else bulk,
            only_asked=only_asked,
            keep_grants=keep_grants,
        )
        return await self.approve_each([(seen, terms) for seen in await self._as_seen(versions, terms.actor)])

    async def approve_each(self, requests: Sequence[tuple[Seen, Terms]]) -> builtins.list[Skill]:
        """`approve`, with terms of its own for each version."""
        before = await self._state.sync()
        approved = await self._decider.approve(requests)
        await self.notes.carry_over((before.known(skill.id), skill) for skill in approved)
        return approved

    async def grant(
        self, *skills: Skill | Seen, grants: Collection[str], reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Give grants to versions that are in service. It approves no version and no tool that waits."""
        terms = replace(self.terms(actor, reason), grants=accept.grant_names(grants), amends_only=True)
        return await self.approve_each([(seen, terms) for seen in await self._as_seen(skills, terms.actor)])

    async def deny(
        self, *skills: Skill | Seen | str, reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Stop every version of these skills, and the same files anywhere else, until someone approves.

        Given a `Seen`, nothing is denied unless that view still tells the truth. Contacts no server.
        """
        denied = await self._decider.deny(accept.targets(skills), self.terms(actor, reason))
        await self.remove_stopped_copies()
        return denied

    async def revoke(
        self, *skills: Skill | Seen | str, grants: Collection[str], reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Take grants back from every approved version of these skills, at once. Contacts no server."""
        terms = replace(self.terms(actor, reason), revoke=accept.grant_names(grants))
        revoked = await self._decider.revoke(accept.targets(skills), terms)
        await self.remove_stopped_copies()
        return revoked

    async def withdraw(
        self, kept: Mapping[Skill, str | None], *, reason: str = "", actor: str | None = None
    ) -> builtins.list[str]:
        """End these skills' approvals, each but for one fingerprint, and deny nothing. Returns the ids affected."""
        ended = await self._decider.withdraw(kept, self.terms(actor, reason))
        await self.remove_stopped_copies()
        return ended

    async def revoke_token(self, name: str, *, actor: str | None = None) -> builtins.list[str]:
        """End a token, and its approvals that still wait for another reviewer. Returns the ids of their skills."""
        terms = self.terms(actor, f"The token {name} was revoked while its approval waited.")
        await asyncio.to_thread(self.tokens.revoke, name, actor=terms.actor)
        return await asyncio.to_thread(self._decider.withdraw_votes, name, terms)

    # Delivering

    async def load(self, skill: Skill | str, *, actor: str | None = None) -> Loaded:
        """Load an approved skill for a model. Give the model `Loaded.text`."""
        target = accept.deliverable(skill)
        return await self._delivery.load(target.skill if isinstance(target, Loaded) else target, actor or self.actor)

    async def read(
        self, skill: Loaded | Skill | str, path: str, *, whole: bool = False, actor: str | None = None
    ) -> bytes:
        """A supporting file's exact bytes, by its path or by a link to it from `SKILL.md`.

        `SKILL.md` itself comes without what is ungranted, or is refused if it has to be `whole`.
        """
        return await self._delivery.read(
            accept.deliverable(skill), accept.path_of(path), actor or self.actor, whole=whole
        )

    async def call(
        self,
        skill: Loaded | Skill | str,
        tool: str,
        arguments: dict[str, Any],
        *,
        progress: Progress | None = None,
        actor: str | None = None,
    ) -> dict[str, Any]:
        """Call a bound tool, once. Returns the MCP result: `content`, and any `structuredContent` and `isError`."""
        if not isinstance(tool, str) or not isinstance(arguments, dict):
            raise UsageError("A tool call takes the tool's name, and its arguments as a dict.")
        return await self._delivery.call(accept.deliverable(skill), tool, arguments, actor or self.actor, progress)

    async def folder_for_model(self, skill: Skill, *, actor: str | None = None) -> Path | None:
        """The working folder to name along with a loaded skill. Only a host that keeps copies has any."""
        return None

    def handle_key(self) -> bytes:
        """A key that every process on this database shares. Blocks."""
        return self._state.store.secret()

    # The record

    async def record(self, record: Record) -> None:
        """Add a record of something that a front did. It is durable when this returns."""
        await self._state.recorder.record(record)

    async def record_refusal(
        self, event: str, subject: Skill | str, error: SkillwardError, *, actor: str | None = None, **detail: str
    ) -> None:
        """`subject` is the skill, or the reference that led to none."""
        await self._state.record_refusal(event, actor or self.actor, subject, error, **detail)

    def audit(self) -> Iterator[dict[str, Any]]:
        """Every record, oldest first. Blocks."""
        with self._state.store.database.reading() as connection:
            yield from chain.read(connection)

    def verify_audit(self, head: str | None = None, *, archives: Iterable[str | os.PathLike[str]] = ()) -> Chain:
        """Recompute the chain, with any `archives` that lead up to it, against a `head` noted earlier. Blocks."""
        with self._state.store.database.reading() as connection:
            return verification.verify(connection, head, [Archive(Path(path)) for path in archives])

    def prune_audit(self, before: date, to: str | os.PathLike[str], *, actor: str | None = None) -> Pruned:
        """Move the records from before a day or time (UTC, unless it has a zone) into a new archive. Blocks."""
        return prune(self._state.store.database, before, Path(to), self._name(actor))

    async def _as_seen(self, versions: Iterable[object], actor: str) -> builtins.list[Seen]:
        given = [accept.version_of(version) for version in versions]
        by_id = iter(await self.shown_versions(*(each for each in given if isinstance(each, str)), actor=actor))
        return [next(by_id) if isinstance(each, str) else each for each in given]

    def terms(self, actor: str | None, reason: str) -> Terms:
        """For `approve_each`. Not a public interface."""
        if len(reason) > (most := self.limits.reason_chars):
            raise UsageError(f"The reason has {len(reason):,} characters; the limit is {most:,}.")
        return Terms(actor=self._name(actor), reason=one_line(reason))

    def _name(self, actor: str | None) -> str:
        return one_line(actor) if actor else self.actor
