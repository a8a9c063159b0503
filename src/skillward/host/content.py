"""A skill's verified bytes: from memory, from the disk cache or from its own server, and never ahead of need."""

import math
import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, VerificationFailed
from skillward.host.refresh import SERVER_FAILURES, Refresher
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.skill.entry import File
from skillward.trust import verify
from skillward.trust.grants import is_code
from skillward.trust.verify import Verified

_OVERHEAD_BYTES = 500  # What a remembered file costs beyond its bytes.


class Content(NamedTuple):
    path: str
    file: File | None
    data: Verified
    code: bool
    until: float


class Contents:
    def __init__(self, state: State, refresher: Refresher) -> None:
        self._state, self._refresher = state, refresher
        self._recent: OrderedDict[tuple[str, str, str], Content] = OrderedDict()
        self._recent_bytes = 0

    async def fetch(self, skill: Skill, reference: str) -> Content:
        """A file of this version of `skill`. After a `VerificationFailed`, the skill's entry has been refreshed."""
        key = skill.row.key, skill.fingerprint, reference
        if (content := self._recent.get(key)) and time.monotonic() < content.until:
            self._recent.move_to_end(key)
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
            self._remember(key, content)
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

    def _remember(self, key: tuple[str, str, str], content: Content) -> None:
        if key not in self._recent:
            self._recent_bytes += len(content.data) + _OVERHEAD_BYTES
        self._recent[key] = content
        while self._recent_bytes > self._state.limits.body_cache_bytes:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1].data) + _OVERHEAD_BYTES
