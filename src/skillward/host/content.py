"""A skill's verified bytes: from memory, from the disk cache or from its own server, and never ahead of need."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

from skillward.catalog.recent import Recent
from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, VerificationFailed
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.entry import File
from skillward.trust import verify
from skillward.trust.grants import is_code
from skillward.trust.verify import Verified


class Content(NamedTuple):
    path: str
    file: File | None
    data: Verified
    code: bool
    until: float


class Contents:
    def __init__(self, state: State, refresher: Refresher) -> None:
        self._state, self._refresher = state, refresher
        self._recent: Recent[tuple[str, str, str], Content] = Recent(state.limits.body_cache_bytes)

    async def fetch(self, skill: Skill, reference: str) -> Content:
        """A file of this version of `skill`. After a `VerificationFailed`, the skill's entry has been refreshed."""
        key = skill.row.key, skill.fingerprint, reference
        if (content := self._recent.get(key)) and time.monotonic() < content.until:
            return content
        try:
            path, file = verify.resolve(skill.entry, reference)
            data = await self._verified(skill, path, file)
        except VerificationFailed:
            with suppress(*SERVER_FAILURES):
                if skill.row.version.index_item:
                    await self._refresher.inspect_indexed(skill)
                else:
                    await self._refresher.skills(skill.origin, [skill.uri])
            raise
        # An index says nothing of content, so only reading the file again can show that it has changed.
        lifetime = self._refresher.lifetime(skill.origin) if skill.row.version.index_item else math.inf
        content = Content(path, file, data, is_code(path, data), time.monotonic() + lifetime)
        if file and path == reference:
            self._recent.put(key, content, len(data))
        return content

    async def _verified(self, skill: Skill, path: str, file: File | None) -> Verified:
        cache, entry = self._state.cache, skill.entry
        cached = cache.get(skill.origin, skill.row.key, file) if file else None
        if cached is not None and not skill.row.version.index_item:
            return verify.verify(entry, path, file, cached)
        try:
            data = await self._state.upstream(skill.origin).read(verify.uri_of(entry, path, file))
        except ServerUnreachable:
            if cached is None:
                raise
            data = cached
        except (UnknownSkill, ServerFault) as error:
            rule = error.rule if isinstance(error, ServerFault) else "file-missing"
            message = f"{skill.server} did not deliver {path!r}: {error}"
            raise VerificationFailed(message, rule=rule, detail=error.detail) from None
        verified = verify.verify(entry, path, file, data)
        if file and cached is None and skill.origin.id in self._state.store.snapshot.servers:
            cache.put(skill.origin, skill.row.key, file, verified)
        return verified
