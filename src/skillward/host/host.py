"""The host's interface. The CLI, console, gateway and adapters call it, and hold no rules of their own."""

import asyncio
import builtins
import getpass
import os
import platform
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

from skillward.errors import SkillwardError, UsageError
from skillward.host import accept, servers, shown
from skillward.host.alerts import Alerts
from skillward.host.content import Contents
from skillward.host.copying import Copier
from skillward.host.decisions import Decider
from skillward.host.delivery import Consent, Delivery, Loaded
from skillward.host.denial_reach import stopped_by_denying
from skillward.host.inspection import Inspector, Review
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.registry import Registry, unknown_server
from skillward.host.restoring import Restorer
from skillward.host.servers import Server
from skillward.host.shown import Waiting
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.host.team import Team
from skillward.host.watch import Watch
from skillward.limits import LIMITS, Limits, check_host_limits
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.sources.local_skills import is_local_skill_folder, local_skills
from skillward.sources.parsing import identify_source, parse_source
from skillward.sources.upstream import Progress
from skillward.store.audit import chain, verification
from skillward.store.audit.archive import Archive
from skillward.store.audit.chain import Chain, Record
from skillward.store.audit.pruning import Pruned, prune
from skillward.store.audit.query import AuditSearch
from skillward.store.audit.tally import AuditTally
from skillward.store.home import home_folder
from skillward.store.tokens import Tokens
from skillward.team.folder import TeamFolder
from skillward.trust.decisions import Terms
from skillward.trust.records import ServerRecord
from skillward.trust.seen import Seen, after_listing

_MOST_COLLISIONS = 20  # For one skill; or a listing of one name 10,000 times would take their square.


class BaseHost:
    """All of `skillward.Host` but `run`. Hosts in any number of processes may share a home.

    `actor` names the caller in the audit; each method can name another. `project` is where local skills are looked
    for. `consent_dynamic` is asked before each load of a dynamic skill, which is otherwise unusable.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        database_url: str | None = None,
        actor: str | None = None,
        project: str | os.PathLike[str] = ".",
        consent_dynamic: Consent | None = None,
        limits: Limits = LIMITS,
    ) -> None:
        check_host_limits(limits)
        from_environment = home is None
        if home is None:  # A program that names its home gets no database and no team from the environment.
            home, database_url = home_folder(), database_url or os.environ.get("SKILLWARD_DATABASE_URL")
        self.home = Path(os.path.abspath(home))
        if is_local_skill_folder(self.home):
            raise UsageError(
                f"{self.home} is where agents look for local skills. Set SKILLWARD_HOME to another folder."
            )
        self.actor, self.limits = one_line(actor or _this_user()), limits
        self._project = Path(os.path.abspath(project))
        state = self._state = State(
            self.home, database_url, limits, TeamFolder(self.home, from_environment=from_environment)
        )
        self.tokens, self.team = Tokens(state.store.database), Team(state, self.actor)
        self.audit_search, self.audit_tally = AuditSearch(state.store.database), AuditTally(state.store.database)
        self._refresher, self._alerts = Refresher(state, self.actor), Alerts(state)
        self._watches: builtins.list[Watch] = []
        contents = Contents(state, self._refresher)
        self._inspector = Inspector(state, self._refresher, contents)
        self._decider = Decider(state, self._refresher, contents)
        self.copier, self.restorer = Copier(state, contents), Restorer(state, self._refresher)
        """For `skillward.install`. Not a public interface."""
        self._delivery = Delivery(state, self._refresher, contents, consent_dynamic)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(self._state.close())  # Children are ended even if the caller is being cancelled.

    # Servers

    async def add(
        self,
        label: str,
        source: Source | str | os.PathLike[str] | Sequence[str],
        *,
        on_change: Literal["keep", "stop"] | None = None,
        reset: bool = False,
    ) -> Server:
        """Register a `Source`, any SOURCE that `skillward add` takes, or a stdio server's command as a list.

        Adding a label again can move a repository to another ref. Its decisions stay, and so does each option that is
        not given, unless `reset`.
        """
        if isinstance(source, str | os.PathLike):
            source = await identify_source(source, limits=self.limits)
        elif not isinstance(source, Source):
            source = parse_source(command=source)
        await self._state.sync()
        await asyncio.to_thread(servers.add, self._state, label, source, on_change, reset, self.actor)
        await self._state.sync()
        return self.server(label)

    async def remove(self, label: str, *, actor: str | None = None) -> None:
        """Drop a server's approvals, held bytes and sign-in. Its denials and audit records stay."""
        await asyncio.to_thread(servers.remove, self._state, label, actor or self.actor)
        await self._state.sync()
        await self.remove_stopped_copies()

    def servers(self) -> builtins.list[Server]:
        own = [servers.as_known_here(self._state, server) for server in servers.servers(self._state)]
        return servers.with_those_of_team(self._state, own)

    def server(self, label: str) -> Server:
        for server in self.servers():
            if server.label == label:
                return server
        raise unknown_server(label)

    def credentials(self, label: str) -> Path:
        """The folder for a server's OAuth tokens."""
        return self._state.credentials(self.server(label).id)

    async def refreshing(self, label: str | None = None) -> AsyncIterator[tuple[str, SkillwardError | None]]:
        """Refresh servers side by side, and yield each label with its failure, if any, as it finishes."""

        async def refresh(server: ServerRecord) -> tuple[str, SkillwardError | None]:
            try:
                await self._refresher.server(server)
            except SERVER_FAILURES as error:
                return server.label, error
            return server.label, None

        registry = await self._state.sync()
        chosen = registry.servers.values() if label is None else [registry.server(label)]
        tasks = [asyncio.create_task(refresh(server)) for server in chosen]
        try:
            for finished in asyncio.as_completed(tasks):
                yield await finished
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def refresh(self, label: str | None = None) -> dict[str, SkillwardError]:
        """Ask servers what they offer. Returns the failures by label; one costs no other server anything."""
        return {label: error async for label, error in self.refreshing(label) if error}

    async def confirm(self, label: str, uris: Collection[str]) -> None:
        """Refresh a server, with what its listing cannot show of these skills: unlisted entries, and indexed files."""
        await self._refresher.thoroughly((await self._state.sync()).server(label), uris)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Refresh in the background, by notifications and, while skills are in use, by cache hints."""
        watch = Watch(self._state)
        self._watches.append(watch)
        work = watch.run(self._refresher), self._state.team.watch(), self._alerts.follow(watch.changed)
        tasks = [asyncio.create_task(each) for each in work]
        try:
            yield
        finally:
            self._watches.remove(watch)
            for task in tasks:
                task.cancel()
            for task in tasks:
                with suppress(asyncio.CancelledError):
                    await task

    async def send_alerts(self) -> None:
        """Tell the policy's webhook what has started to wait, if this process has its URL. `watching` does so too."""
        if self._alerts.webhook:
            await self._alerts.tell()

    # Reviewing

    async def registry(self) -> Registry:
        """Every skill, by the latest decisions of any process. Contacts no server."""
        return await self._state.sync()

    async def watched_registry(self, *, fresh: bool = False) -> Registry:
        """`registry`, which while `watching` costs no query and is at most a fraction of a second behind.

        With `fresh`, sources whose cache hints ran out during a quiet time are asked first.
        """
        return await (self._watches[0].registry(fresh=fresh) if self._watches else self._state.sync())

    async def wake_sources(self) -> None:
        """While `watching`, ask each source whose cache hint ran out during a quiet time, and wait a second at most."""
        if self._watches:
            await self._watches[0].wake()

    async def next_change(self) -> None:
        """While `watching`, wait until `last_registry` is another. Otherwise this never returns."""
        await (self._watches[0].changed() if self._watches else asyncio.Event().wait())

    def is_surely_current(self) -> bool:
        """Whether `registry` would find nothing new in the database. It does not wait, and may say no in doubt."""
        return self._state.store.is_surely_current()

    @property
    def last_registry(self) -> Registry:
        """The same as this process last read it. It is one object until something changes."""
        return self._state.registry()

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
        local, remote, found = local_skills(self._project), self._state.registry().ids_by_name, {}
        for skill in skills:
            folders = (one_line(str(folder)) for folder in local.get(skill.name, ()))  # A path need not be UTF-8.
            named = [*folders, *remote.get(skill.name, ())[: _MOST_COLLISIONS + 1]]
            if others := [other for other in named if other != skill.id]:
                found[skill.id] = others
        return found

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

    async def inspect_file(self, skill: Skill, path: str, *, actor: str | None = None) -> bytes:
        """One verified file of that version, for a person to see."""
        return (await self._inspector.file(skill, accept.path_of(path), actor or self.actor)).data

    async def settle_tools(self) -> bool:
        """Read `SKILL.md` where only it can tell whether a changed tool waits. Returns whether none is left unread."""
        return await self._inspector.settle_tools()

    def stopped_by_denying(self, skill_ids: Iterable[str]) -> builtins.list[Skill]:
        """The other skills that denying these would stop, such as one that encloses them. Blocks."""
        registry = self._state.registry()
        return stopped_by_denying(registry, [*filter(None, map(registry.known, skill_ids))])

    async def note_listed(self, skills: Iterable[Skill], *, actor: str | None = None) -> None:
        """Remember that a person was given a line about each of these, and so may approve them by id."""
        await shown.note(self._state, self._name(actor), [*skills], lambda last, s: after_listing(last, s.standing))

    async def note_shown(self, review: Review, *, actor: str | None = None) -> None:
        """Remember that a review was displayed to a person. No list replaces that view until they decide."""
        await shown.note(self._state, self._name(actor), [review.skill], lambda _, skill: skill.seen)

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
        actor: str | None = None,
    ) -> builtins.list[Skill]:
        """Approve exactly these versions, or none: `ApprovalNeeded` if a server has moved on from any.

        An id means the version that the commands last displayed to this actor. Where a version is already approved,
        its grants stay, and so does its choice of tools unless one is given. A `bulk` approval, which by default is
        one of several versions, takes no skill that is denied or resembles a denied one. With `only_asked`, a grant
        goes only to unapproved versions that ask for it.
        """
        if isinstance(tools, str) and tools not in ("all", "default"):
            raise UsageError("`tools` is a list of names, 'all' or 'default'.")
        terms = replace(
            self._terms(actor, reason),
            grants=accept.grant_names(grants),
            tools=tools if tools is None or tools in ("all", "default") else tuple(sorted(set(tools))),
            unattended=unattended,
            bulk=len(versions) > 1 if bulk is None else bulk,
            only_asked=only_asked,
        )
        return await self.approve_each([(seen, terms) for seen in await self._as_seen(versions, terms.actor)])

    async def approve_each(self, requests: Sequence[tuple[Seen, Terms]]) -> builtins.list[Skill]:
        """`approve`, with terms of its own for each version."""
        return await self._decider.approve(requests)

    async def grant(
        self, *skills: Skill | Seen, grants: Collection[str], reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Give grants to versions that are in service. It approves no version and no tool that waits."""
        terms = replace(self._terms(actor, reason), grants=accept.grant_names(grants), amends_only=True)
        return await self.approve_each([(seen, terms) for seen in await self._as_seen(skills, terms.actor)])

    async def deny(
        self, *skills: Skill | Seen | str, reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Stop every version of these skills, and the same files anywhere else, until someone approves.

        Given a `Seen`, nothing is denied unless that view still tells the truth. Contacts no server.
        """
        denied = await self._decider.deny(accept.targets(skills), self._terms(actor, reason))
        await self.remove_stopped_copies()
        return denied

    async def revoke(
        self, *skills: Skill | Seen | str, grants: Collection[str], reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Take grants back from every approved version of these skills, at once. Contacts no server."""
        terms = replace(self._terms(actor, reason), revoke=accept.grant_names(grants))
        revoked = await self._decider.revoke(accept.targets(skills), terms)
        await self.remove_stopped_copies()
        return revoked

    async def withdraw(
        self, kept: Mapping[Skill, str | None], *, reason: str = "", actor: str | None = None
    ) -> builtins.list[str]:
        """End these skills' approvals, each but for one fingerprint, and deny nothing. Returns the ids affected."""
        ended = await self._decider.withdraw(kept, self._terms(actor, reason))
        await self.remove_stopped_copies()
        return ended

    async def remove_stopped_copies(self) -> None:
        """Take away this machine's copies of versions that may no longer be used. Only a host that keeps any has to."""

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

    def _terms(self, actor: str | None, reason: str) -> Terms:
        if len(reason) > (most := self.limits.reason_chars):
            raise UsageError(f"The reason has {len(reason):,} characters; the limit is {most:,}.")
        return Terms(actor=self._name(actor), reason=one_line(reason))

    def _name(self, actor: str | None) -> str:
        return one_line(actor) if actor else self.actor


def _this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a number with no name.
        user = f"uid-{os.getuid()}"
    return f"{user}@{platform.node()}"
