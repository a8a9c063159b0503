"""The first half of a host: its parts, its sources, and keeping up with them."""

import asyncio
import getpass
import os
import platform
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from skillward.errors import SkillwardError, UsageError
from skillward.host import servers
from skillward.host.alerts import Alerts
from skillward.host.content import Contents
from skillward.host.copying import Copier
from skillward.host.decisions import Decider
from skillward.host.delivery import Consent, Delivery
from skillward.host.inspection import Inspector
from skillward.host.notes import Notes
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.registry import Registry, unknown_server
from skillward.host.restoring import Restorer
from skillward.host.servers import Server
from skillward.host.state import State
from skillward.host.team import Team
from skillward.limits import LIMITS, Limits, check_host_limits
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.sources.local_skills import is_local_skill_folder
from skillward.sources.parsing import identify_source, parse_source
from skillward.store.audit.query import AuditSearch
from skillward.store.audit.tally import AuditTally
from skillward.store.home import home_folder
from skillward.store.tokens import Tokens
from skillward.team.folder import TeamFolder
from skillward.trust.records import ServerRecord

if TYPE_CHECKING:
    from skillward.host.watch import Watch


class ConnectedHost:
    """`BaseHost` describes its arguments."""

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
        self._watches: list[Watch] = []
        contents = Contents(state, self._refresher)
        self.notes = Notes(state)
        self._inspector = Inspector(state, self._refresher, contents, self.notes)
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
        moved: bool = False,
    ) -> Server:
        """Register a `Source`, any SOURCE that `skillward add` takes, or a stdio server's command as a list.

        Adding a label again can move a repository to another ref. Its decisions stay, and so does each option that is
        not given, unless `reset`. With `moved`, a repository, archive, site or folder may have another address.
        """
        if isinstance(source, str | os.PathLike):
            await self.check_may_add(os.fspath(source))
            source = await identify_source(source, limits=self.limits)
        elif not isinstance(source, Source):
            source = parse_source(command=source)
        await self._state.sync()
        await asyncio.to_thread(servers.add, self._state, label, source, on_change, reset, moved, self.actor)
        await self._state.sync()
        return self.server(label)

    async def check_may_add(self, text: str) -> None:
        """Refuse a SOURCE that the policy rules out or that is a team's, before any request finds out what it is."""
        registry = await self._state.sync()
        with suppress(UsageError):  # Reading it in earnest will tell what is wrong with it.
            servers.check_allowed(self._state, registry, parse_source(text))

    async def remove(self, label: str, *, actor: str | None = None) -> None:
        """Drop a server's approvals, held bytes and sign-in. Its denials and audit records stay."""
        await asyncio.to_thread(servers.remove, self._state, label, actor or self.actor)
        await self._state.sync()
        await self.remove_stopped_copies()

    def servers(self) -> list[Server]:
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
        from skillward.host.watch import Watch  # With all that reads files, which most commands do without.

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

    # The latest decisions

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

    async def remove_stopped_copies(self) -> None:
        """Take away this machine's copies of versions that may no longer be used. Only a host that keeps any has to."""


def _this_user() -> str:
    try:
        user = getpass.getuser()
    except (
        KeyError,
        OSError,
        ImportError,
    ):  # A container's user may have no name. On Windows, %USERNAME% may be unset.
        if sys.platform == "win32":
            user = os.getlogin()
        else:
            user = f"uid-{os.getuid()}"
    return f"{user}@{platform.node()}"
