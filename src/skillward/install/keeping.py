"""A host that also looks after the copies of skills on this machine's disk."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from skillward.errors import ApprovalNeeded, SkillwardError, StoreError
from skillward.host import accept
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.host.skills import Skill
from skillward.install.places import RECEIPTS, WORKING, Scope, find_project
from skillward.skill.inert import one_line
from skillward.team.folder import stamp_of

if TYPE_CHECKING:
    from skillward.install.reconcile import Report

_log = logging.getLogger(__name__)


class KeepingHost(BaseHost):
    """A decision that stops a skill also takes its copies away, before the call returns."""

    _tidied: Registry | None = None

    async def folder(self, skill: Skill | str, *, actor: str | None = None) -> Path:
        """A verified folder with all of a skill's files, from which its scripts can run. It needs the `exec` grant.

        Each call checks the folder and is recorded. It goes when the skill is stopped.
        """
        from skillward.install import working

        found = skill if isinstance(skill, Skill) else await self.current(accept.id_of(skill))
        return await working.working_folder(self, found, actor=actor)

    def _copies(self) -> dict[str, str]:
        from skillward.install import receipts

        folders = (
            item for _, receipt in receipts.scopes(self.home, lambda _: None) for item in receipt.folders.items()
        )
        return {folder: versions[-1].id for folder, versions in folders}

    async def folder_for_model(self, skill: Skill, *, actor: str | None = None) -> Path | None:
        # With `SKILL.md` alone there is nothing to run or open.
        if "exec" in skill.grants and not skill.ungranted and skill.file_count > 1:
            try:
                return await self.folder(skill, actor=actor)
            except (StoreError, ApprovalNeeded):
                raise
            except SkillwardError as error:  # Its instructions and files can still be read.
                _log.warning("%s", one_line(error.for_people()))
        return None

    async def __aexit__(self, kind: object = None, *rest: object) -> None:
        """A refresh may have shown that a source has stopped a skill."""
        try:
            if os.path.isdir(self.home / WORKING) and (kind is None or isinstance(rest[0], SkillwardError)):
                from skillward.install import working

                with suppress(SkillwardError, OSError):  # The next command tries again.
                    await working.remove_stopped(self)
            if kind is None or isinstance(rest[0], SkillwardError):
                await self.report_copies()
        finally:
            await super().__aexit__(kind, *rest)

    def tell_of_copies(self, report: "Report") -> None:
        """Called with what became of installed copies after a decision. A front may show it in its own way."""
        for sentence in (*(problem.for_people() for problem in report.problems), *report.remarks):
            _log.warning("%s", one_line(sentence))

    async def remove_stopped_copies(self) -> None:
        if self._tidied is self.last_registry or not os.path.isdir(self.home / RECEIPTS):
            return
        from skillward.install import syncing, working

        registry = self.last_registry
        await working.remove_stopped(self)
        self.tell_of_copies(await syncing.remove_stopped(self))
        self._tidied = registry  # Only now, so that a failed or unfinished pass excuses no other caller.

    async def deny_in_project(self, start: str, denied: Sequence[Skill]) -> None:
        """For the project around the folder `start`, since no receipt leads to a clone that was never synced."""
        scope = Scope(str(self.home), find_project(str(self.home), start))
        if os.path.exists(scope.lockfile or ""):
            from skillward.install import syncing

            self.tell_of_copies(await syncing.deny_in_project(self, scope, denied))

    async def report_copies(self, *, first: bool = False) -> None:
        """Tell a joined team what is installed, unless it knows. A host that never installs anything stays unlisted."""
        team, folder = self.team, str(self.home / RECEIPTS)
        if not (etag := team.etag) or team.failure or (team.folder.told_etag(folder) == etag and not first):
            return
        if first or os.path.isdir(folder) or os.path.exists(team.folder.told):
            from skillward.install import receipts

            stamp, labels = (
                stamp_of(folder),
                {server.label for server in self.last_registry.servers.values() if server.team},
            )
            with suppress(SkillwardError):  # The next command tries again.
                await team.report([copy for copy in receipts.copies(self.home) if copy[0].partition(":")[0] in labels])
                team.folder.note_told(etag, stamp)

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        async with super().watching():
            task = asyncio.create_task(self._follow_decisions())
            try:
                yield
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    async def _follow_decisions(self) -> None:
        while True:
            registry = self.last_registry
            try:
                await self.remove_stopped_copies()
                await self.report_copies()
            except (SkillwardError, OSError) as error:
                _log.warning("Copies of stopped skills may remain: %s", one_line(str(error)))
            if registry is self.last_registry:
                await self.next_change()
