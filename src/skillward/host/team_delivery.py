"""A team's skills on a joined machine. The team admits and records each use, and what it sends is verified here too."""

from collections.abc import Awaitable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from msgspec.structs import replace

from skillward.catalog.catalog import Activation
from skillward.catalog.recent import Recent
from skillward.catalog.team import Use
from skillward.errors import ServerFault, ServerUnreachable, SkillwardError, VerificationFailed
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.uri import SKILL_FILE
from skillward.sources.upstream import Progress
from skillward.trust import admission
from skillward.trust.verify import Verified, resolve, verify

T = TypeVar("T")

_COPIES_AT_ONCE = 400  # With the longest ids, within the size of a request.


class TeamDelivery:
    def __init__(self, state: State) -> None:
        self._state, self._team = state, state.team
        self._downloads: Recent[str, list[Verified]] = Recent(state.limits.body_cache_bytes)

    async def load(self, skill: Skill) -> tuple[Activation, Verified]:
        from skillward.team.client import decoded

        activation = decoded(await self._asking(skill, self._team.client.post("load", self._use(skill))), Activation)
        return activation, await self._released(skill, SKILL_FILE, activation.text.encode(), whole=False)

    async def read(self, skill: Skill, reference: str, *, whole: bool) -> Verified:
        """Unless it has to be `whole`, `SKILL.md` may come without what is ungranted, and then has no `file`."""
        use = self._use(skill)  # First, since a denied skill has no files to tell of.
        path, _ = resolve(skill.entry, reference)
        data = await self._asking(skill, self._team.client.post("read", replace(use, path=path)))
        return await self._released(skill, path, data, whole=whole)

    async def call(
        self, skill: Skill, tool: str, arguments: dict[str, Any], progress: Progress | None
    ) -> dict[str, Any]:
        use = self._use(skill, tool=tool, arguments=arguments)
        return await self._asking(skill, self._team.client.call(use, progress))

    async def download(self, skill: Skill) -> list[Verified]:
        """Every file of one approved version."""
        from skillward.team.client import decoded

        if (files := self._downloads.get(skill.fingerprint)) is None:
            packed = await self._asking(None, self._team.client.post("download", (skill.id, skill.fingerprint)))
            sent, entry = decoded(packed, dict[str, bytes], packed=True), skill.entry
            files = [verify(entry, path, file, sent.get(path, b"")) for path, file in entry.by_path().items()]
            self._downloads.put(skill.fingerprint, files, len(packed))
        return files

    def copied_skill_file(self, skill: Skill) -> str | None:
        """The digest of `SKILL.md` in a copy, where that is not the one in the manifest."""
        heard = self._team.heard
        return heard.state.copied_skill_files.get(f"{skill.id} {skill.fingerprint}") if heard and heard.state else None

    async def record(self, event: str, skills: Iterable[Skill]) -> None:
        """Have the team admit and record the copies of those that are its own."""
        copies = ((skill.id, skill.fingerprint) for skill in skills if skill.from_team)
        while some := list(islice(copies, _COPIES_AT_ONCE)):
            await self._asking(None, self._team.client.post("record", {"event": event, "copies": some}))

    def _use(self, skill: Skill, **more: Any) -> Use:
        approval = self._state.registry().admit(skill).standing.approval
        assert approval
        return Use(skill.id, approval.token, **more)

    async def _released(self, skill: Skill, path: str, data: bytes, *, whole: bool) -> Verified:
        try:
            return admission.release_from_team(self._state.registry().admit(skill), path, data, whole=whole)
        except VerificationFailed:  # This read may have been the first to show the team that the file needs a grant.
            await self._team.ask()
            return admission.release_from_team(self._state.registry().admit(skill), path, data, whole=whole)

    async def _asking(self, skill: Skill | None, request: Awaitable[T]) -> T:
        """After a refusal the team's latest decisions tell the true cause, which its answer conceals."""
        try:
            return await request
        except ServerUnreachable as error:
            self._team.note_failure(error)
            raise
        except SkillwardError as error:
            with suppress(ServerUnreachable, ServerFault):
                await self._team.ask()
            try:
                if skill:
                    self._state.registry().admit(skill)
            except SkillwardError as cause:
                raise cause from error.__cause__
            raise
