"""`Host`: the one place where skills are admitted. The CLI, console, gateway and adapters call it and hold no rules."""

import asyncio
import builtins
import getpass
import os
import platform
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from skillward.errors import SkillwardError, UsageError
from skillward.host import decisions, servers
from skillward.host.content import Contents
from skillward.host.delivery import Consent, Delivery, Loaded
from skillward.host.inspection import Inspector, Review
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.servers import Server
from skillward.host.skills import Skill, unknown_server
from skillward.host.state import State
from skillward.host.watch import Watch
from skillward.limits import LIMITS, Limits
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.sources.local_skills import is_local_skill_folder, local_skills
from skillward.sources.parsing import parse_source
from skillward.sources.upstream import Progress
from skillward.store.audit import chain as audit
from skillward.store.audit.chain import Chain
from skillward.store.home import home_folder
from skillward.store.snapshot import ServerRow
from skillward.trust.approval import Seen

if TYPE_CHECKING:
    from skillward.agents.run import Run, RunOptions

_MOST_COLLISIONS = 20  # For one skill; or a listing of one name 10,000 times would take their square.


class Host:
    """Use it as `async with Host() as host`. Hosts in any number of processes may share a home.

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
        if home is None:  # A program that names its home gets no database from the environment.
            home, database_url = home_folder(), database_url or os.environ.get("SKILLWARD_DATABASE_URL")
        self.home = Path(os.path.abspath(home))
        if is_local_skill_folder(self.home):
            raise UsageError(
                f"{self.home} is where agents look for local skills. Set SKILLWARD_HOME to another folder."
            )
        self.actor = one_line(actor or _this_user())
        self._project = Path(os.path.abspath(project))
        self.state = State(self.home, database_url, limits)
        """For Skillward's own fronts. Not a public interface."""
        self._refresher = Refresher(self.state, self.actor)
        contents = Contents(self.state, self._refresher)
        self._inspector = Inspector(self.state, self._refresher, contents)
        self._delivery = Delivery(self.state, self._refresher, contents, consent_dynamic)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(self.state.close())  # Children are ended even if the caller is being cancelled.

    # Servers

    async def add(self, label: str, source: Source | str | os.PathLike[str] | Sequence[str]) -> Server:
        """Register a `Source`, an MCP URL, a folder, `git+URL[@REF]`, or a stdio server's command as a list."""
        if isinstance(source, str | os.PathLike):
            source = parse_source(source)
        elif not isinstance(source, Source):
            source = parse_source(command=source)
        await asyncio.to_thread(servers.add, self.state, label, source, self.actor)
        await self.state.sync()
        return self.server(label)

    async def remove(self, label: str, *, actor: str | None = None) -> None:
        """Drop a server's approvals, cache and sign-in. Its audit records stay."""
        await asyncio.to_thread(servers.remove, self.state, label, actor or self.actor)
        await self.state.sync()

    def servers(self) -> builtins.list[Server]:
        return servers.servers(self.state)

    def server(self, label: str) -> Server:
        for server in self.servers():
            if server.label == label:
                return server
        raise unknown_server(label)

    def credentials(self, label: str) -> Path:
        """The folder for a server's OAuth tokens."""
        return self.state.credentials(self.server(label).id)

    async def refreshing(self, label: str | None = None) -> AsyncIterator[tuple[str, SkillwardError | None]]:
        """Refresh servers side by side, and yield each label with its failure, if any, as it finishes."""

        async def refresh(server: ServerRow) -> tuple[str, SkillwardError | None]:
            try:
                await self._refresher.server(server)
            except SERVER_FAILURES as error:
                return server.label, error
            return server.label, None

        registry = await self.state.sync()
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

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[Watch]:
        """Refresh in the background, by cache hints and notifications, so that no load waits for a refresh."""
        watch = Watch(self.state, self._refresher)
        task = asyncio.create_task(watch.run())
        try:
            yield watch
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    # Reviewing

    async def list(self, label: str | None = None, *, refresh: bool = True) -> builtins.list[Skill]:
        """The skills, of a server that is down as last seen. `servers()` tells which those are."""
        if refresh:
            await self.refresh(label)
        return [*(await self.state.sync()).skills(label)]

    async def skill(self, skill_id: str, *, discover: bool = False) -> Skill:
        """A skill as last seen. Its server is contacted only to `discover` one that is not known yet."""
        registry = await self.state.sync()
        if discover and not registry.find(skill_id):
            return await self._refresher.discover(skill_id)
        return registry.get(skill_id)

    def collisions(self, skills: Iterable[Skill]) -> dict[str, builtins.list[str]]:
        """By id, for those of `skills` that share a name: the other skills' ids, and the local skills' folders."""
        local, remote, found = local_skills(self._project), self.state.registry().ids_by_name, {}
        for skill in skills:
            folders = (one_line(str(folder)) for folder in local.get(skill.name, ()))  # A path need not be UTF-8.
            named = [*folders, *remote.get(skill.name, ())[: _MOST_COLLISIONS + 1]]
            if others := [other for other in named if other != skill.id]:
                found[skill.id] = others
        return found

    async def inspect(self, skill: Skill | str, *, actor: str | None = None) -> Review:
        """Read and verify every file for a person to see, with what changed since the last approval.

        An id means what the server offers now. A `Skill` means that version, unless only an index announced it.
        """
        failure = None
        if isinstance(skill, str) or skill.row.version.index_item:
            skill, failure = await self._inspector.current(skill if isinstance(skill, str) else skill.id)
        review = await self._inspector.review(skill, actor or self.actor, self.collisions([skill]).get(skill.id, []))
        return replace(review, unconfirmed=failure)

    async def inspect_file(self, skill: Skill, path: str, *, actor: str | None = None) -> bytes:
        """One verified file of that version, for a person to see."""
        return await self._inspector.file(skill, path, actor or self.actor)

    async def note_shown(self, skills: Iterable[Skill | tuple[Skill, Seen]], *, actor: str | None = None) -> None:
        """Remember that these versions were displayed to a person, who may approve them in a later command."""
        by_server: dict[str, dict[str, Seen]] = defaultdict(dict)
        for shown in skills:
            skill, version = (shown, shown.seen) if isinstance(shown, Skill) else shown
            by_server[skill.origin.id][skill.row.key] = version
        for server_id, seen in by_server.items():
            await asyncio.to_thread(self.state.store.note_shown, actor or self.actor, server_id, seen)

    async def last_shown(
        self, label: str, *, of: Iterable[Skill] | None = None, actor: str | None = None
    ) -> dict[str, Seen]:
        """By id, the versions of a server's skills that were last displayed to a person; at least those `of` some."""
        keys = None if of is None else [skill.row.key for skill in of]
        shown = await asyncio.to_thread(self.state.store.shown, actor or self.actor, self.server(label).id, keys)
        return {seen.id: seen for seen in shown.values()}

    async def approve(
        self,
        *versions: Skill | Seen,
        grants: Collection[str] = (),
        tools: Sequence[str] | Literal["all", "default"] | None = None,
        reason: str = "",
        unattended: bool = False,
        actor: str | None = None,
    ) -> builtins.list[Skill]:
        """Approve exactly these versions, or none: `ApprovalNeeded` if a server has moved on from any.

        Where a version is already approved, its grants stay, and so does its choice of tools unless one is given.
        """
        if isinstance(tools, str) and tools not in ("all", "default"):
            raise UsageError("`tools` is a list of names, 'all' or 'default'.")
        choice = tools if tools is None or tools in ("all", "default") else tuple(sorted(set(tools)))
        terms = decisions.Terms(
            actor=actor or self.actor, grants=grants, tools=choice, reason=reason, unattended=unattended
        )
        return await self.approve_each([(v.seen if isinstance(v, Skill) else v, terms) for v in versions])

    async def approve_each(self, requests: Sequence[tuple[Seen, decisions.Terms]]) -> builtins.list[Skill]:
        """`approve`, with terms of its own for each version."""
        return await decisions.approve(self.state, self._refresher, requests)

    async def deny(self, *skill_ids: str, reason: str = "", actor: str | None = None) -> builtins.list[Skill]:
        """Refuse skills, or withdraw their approval. A denial stays through changes, until someone approves."""
        terms = decisions.Terms(actor=actor or self.actor, reason=reason)
        return await asyncio.to_thread(decisions.deny, self.state, skill_ids, terms)

    async def revoke(
        self, *skill_ids: str, grants: Collection[str], reason: str = "", actor: str | None = None
    ) -> builtins.list[Skill]:
        """Take grants back from approved skills, at once. Contacts no server."""
        terms = decisions.Terms(actor=actor or self.actor, revoke=grants, reason=reason)
        return await asyncio.to_thread(decisions.revoke, self.state, skill_ids, terms)

    # Delivering

    async def load(self, skill: Skill | str, *, actor: str | None = None) -> Loaded:
        """Load an approved skill for a model. Give the model `Loaded.text`."""
        return await self._delivery.load(skill, actor or self.actor)

    async def read(self, skill: Loaded | Skill | str, path: str, *, actor: str | None = None) -> bytes:
        """A supporting file's exact bytes, by its path or by a link to it from `SKILL.md`."""
        return await self._delivery.read(skill, path, actor or self.actor)

    async def call(
        self,
        skill: Loaded | Skill,
        tool: str,
        arguments: dict[str, Any],
        *,
        progress: Progress | None = None,
        actor: str | None = None,
    ) -> dict[str, Any]:
        """Call a bound tool, once. Returns the MCP result: `content`, and any `structuredContent` and `isError`."""
        return await self._delivery.call(skill, tool, arguments, actor or self.actor, progress)

    def run(self, **options: "Unpack[RunOptions]") -> "Run":
        """The skills and tools of one agent run. The framework adapters make one for each."""
        from skillward.agents.run import Run  # It builds on `Host`.

        return Run(self, options)

    # The record

    def audit(self) -> Iterator[dict[str, Any]]:
        """Every record, oldest first. Blocks."""
        with self.state.store.database.reading() as connection:
            yield from audit.read(connection)

    def verify_audit(self, head: str | None = None) -> Chain:
        """Recompute the chain, against a `head` noted earlier if there is one. Blocks."""
        with self.state.store.database.reading() as connection:
            return audit.verify(connection, head)


def _this_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a number with no name.
        user = f"uid-{os.getuid()}"
    return f"{user}@{platform.node()}"
