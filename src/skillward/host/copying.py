"""The way out to disk: a whole skill, admitted and verified, for an installed copy or a working folder."""

import asyncio
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from skillward.errors import SkillwardError
from skillward.host.audit_records import audit_record
from skillward.host.concurrency import map_concurrently
from skillward.host.content import Contents
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.entry import digest_of
from skillward.skill.uri import SKILL_FILE
from skillward.store import held
from skillward.trust.admission import release
from skillward.trust.copies import bytes_for_copy
from skillward.trust.verify import Verified, verify


class Copier:
    def __init__(self, state: State, contents: Contents) -> None:
        self._state, self._contents = state, contents

    async def digests(self, skill: Skill) -> dict[str, str]:
        """What `files` would give, by path, reading no more than `SKILL.md`."""
        admitted, digests = self._state.registry().admit_copy(skill), skill.standing.version.digests()
        if skill.from_team:
            digests[SKILL_FILE] = self._contents.team.copied_skill_file(skill) or digests[SKILL_FILE]
        elif skill.standing.version.traits.author_head is not None:
            digests[SKILL_FILE] = digest_of(bytes_for_copy(admitted, await self._contents.fetch(skill, SKILL_FILE)))
        return digests

    async def paths_with(self, skills: Sequence[Skill], text: bytes) -> dict[str, set[str]]:
        """By id, the held files that have `text` in them. The database looks, which is quicker than reading them."""

        def search() -> dict[str, set[str]]:
            with self._state.store.database.reading() as connection:
                return held.containing(connection, [skill.standing.record.key for skill in skills], text)

        async def search_download(skill: Skill) -> None:
            with suppress(SkillwardError):  # Copying it will tell why.
                files = await self._contents.team.download(skill)
                found[skill.standing.record.key] = {
                    each.file.digest for each in files if each.file and text in each.data
                }

        found = await asyncio.to_thread(search)
        await map_concurrently(search_download, [skill for skill in skills if skill.from_team])
        return {
            skill.id: {path for path, digest in skill.standing.version.digests().items() if digest in digests}
            for skill in skills
            if (digests := found.get(skill.standing.record.key))
        }

    async def files(self, skill: Skill, only: Container[str] | None = None) -> dict[str, bytes]:
        """Every file by path. Nothing may come within an agent's reach before `record` has returned."""
        admitted = self._state.registry().admit_copy(skill)
        return {file.path: bytes_for_copy(admitted, file) for file in await self._verified(skill, only)}

    async def fetch_ahead(self, skills: Iterable[Skill]) -> None:
        """Download a team's skills side by side, for `files` to find. A failure shows when that is called."""
        downloads = (self._contents.team.download(skill) for skill in skills if skill.from_team)
        await asyncio.gather(*downloads, return_exceptions=True)

    async def served_files(self, skill: Skill) -> dict[str, bytes]:
        """`files`, with `SKILL.md` as the manifest has it. For a joined machine, which verifies each."""
        admitted = self._state.registry().admit_copy(skill)
        return {file.path: release(admitted, file, whole=True) for file in await self._verified(skill, None)}

    async def _verified(self, skill: Skill, only: Container[str] | None) -> list[Verified]:
        if skill.from_team:
            return [file for file in await self._contents.team.download(skill) if only is None or file.path in only]
        entry, database, key = skill.entry, self._state.store.database, skill.standing.record.key
        listed = {path: file for path, file in entry.by_path().items() if only is None or path in only}

        def read_held() -> list[Verified]:
            found = ((path, file, held.get(database, key, file)) for path, file in listed.items())
            return [verify(entry, path, file, data) for path, file, data in found if data is not None]

        files = read_held() if database.sqlite else await asyncio.to_thread(read_held)
        if missing := listed.keys() - {file.path for file in files}:
            fetched: list[Verified] = []
            files += await map_concurrently(lambda path: self._contents.fetch(skill, path, fetched), missing)
            await self._contents.hold(skill, fetched)
            await self._contents.learn(skill, fetched)
        return files

    async def record(
        self, event: str, outcome: str, copies: Iterable[tuple[Skill, dict[str, Any]]], actor: str
    ) -> None:
        """Each skill is admitted once more inside the transaction that records its copy."""
        state, copies = self._state, [*copies]
        await self._contents.team.record(event, (skill for skill, _ in copies))

        def one(skill: Skill, detail: dict[str, Any]) -> asyncio.Future[None]:
            record = audit_record(skill, event, actor, outcome, detail)
            return state.recorder.record(record, lambda now: state.registry(now).admit_copy(skill))

        for failure in await asyncio.gather(*(one(*copy) for copy in copies), return_exceptions=True):
            if failure:
                raise failure
