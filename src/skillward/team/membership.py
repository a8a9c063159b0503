"""A joined machine's knowledge of its team: asking for it, and keeping it through an outage.

It only tells what to ask for. Each delivery is admitted and recorded by the team, at that moment.
"""

import asyncio
import logging
import math
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from skillward.errors import ServerFault, ServerUnreachable, SkillwardError, StoreError, UsageError
from skillward.limits import Limits
from skillward.skill.inert import one_line
from skillward.source import Source, is_protected
from skillward.system import replace_file
from skillward.team.folder import URL_VARIABLE, TeamFolder, file_stamp
from skillward.team.state import FORMAT, TeamState
from skillward.trust.changes import refuses_us

if TYPE_CHECKING:
    from skillward.team.client import TeamClient

_log = logging.getLogger("skillward.host")

_WAIT_SECONDS = 50  # For news, within the minute after which proxies cut a silent request.
_RECHECK_SECONDS = 10  # For a process that neither watches nor refreshes. Nearly every command thus asks once.
_REST_SECONDS = 5  # After a failure, so that one command does not wait for a silent gateway again and again.


class Heard(msgspec.Struct, frozen=True):
    """What the team last said. Processes on one home share it through a file."""

    url: str
    etag: str = ""
    refused: str = ""
    """Why the team refuses our credential, until it answers again."""
    state: TeamState | None = None
    """None until it has answered once."""


class Membership:
    def __init__(self, folder: TeamFolder, limits: Limits) -> None:
        self.folder, self._limits = folder, limits
        self.source: Source | None = None
        """The team's gateway, if this machine has joined one."""
        self.heard: Heard | None = None
        """Set while there is a `source`. It is replaced, never altered."""
        self.failure: SkillwardError | None = None
        """Of the last attempt to ask."""
        self._stamps: tuple[str, str] | None = None
        self._joined = asyncio.Event()
        self._clients: list[tuple[Source, TeamClient]] = []
        self._asking, self._asked, self._fresh_until, self._watched = asyncio.Lock(), 0.0, 0.0, False

    @property
    def client(self) -> "TeamClient":
        from skillward.team.client import TeamClient  # Only a joined machine needs an HTTP client.

        if not (source := self.source):
            raise UsageError("This machine has left its team.", rule="unknown-server")
        if not self._clients or self._clients[-1][0] != source:
            self._clients.append((source, TeamClient(source, Path(self.folder.credentials), self._limits)))
        return self._clients[-1][1]

    def read_files(self) -> None:
        """Catch up with a `join`, a `leave`, or what another process has heard. It costs two looks at the disk."""
        folder = self.folder
        if (stamps := (file_stamp(folder.gateway), file_stamp(folder.heard))) == self._stamps:
            return
        source = self._read_source()
        if source != self.source:
            self._fresh_until, self.failure = -math.inf, None
        self.source, self._stamps, heard = source, stamps, Heard(source.location) if source else None
        (self._joined.set if source else self._joined.clear)()
        with suppress(OSError, ValueError):  # It is only a copy.
            if source and (stored := msgspec.json.decode(Path(folder.heard).read_bytes(), type=Heard)):
                heard = stored if stored.url == source.location else heard
        self.heard = self.heard if heard == self.heard else heard

    async def join(self, source: Source) -> None:
        from skillward.team.client import TeamClient

        check_gateway(source)
        self._clients.append((source, client := TeamClient(source, Path(self.folder.credentials), self._limits)))
        answer = await client.state("")
        heard = heard_from(source.location, *answer or ("", b""))
        self.write(self.folder.heard, msgspec.json.encode(heard))
        self.write(self.folder.gateway, msgspec.json.encode(source))
        self.read_files()
        self._fresh_until = time.monotonic() + self._limits.fresh_min_seconds

    async def keep_fresh(self) -> None:
        """Raises only if the team has never answered, since its policy and its denials are then unknown."""
        self.read_files()
        if self.source and not self._watched and time.monotonic() >= self._fresh_until + _RECHECK_SECONDS:
            with suppress(ServerUnreachable, ServerFault):
                await self.ask(unless_just_asked=True)
        if self.heard and not self.heard.state:
            raise self.failure or ServerUnreachable("Your team's gateway has not answered yet.")

    async def ask(self, *, unless_just_asked: bool = False) -> None:
        """Hear what the team has decided by now. Callers that arrive together share one request."""
        called = time.monotonic()
        async with self._asking:
            if self._asked <= called and not (unless_just_asked and called < self._fresh_until):
                self._asked = time.monotonic()
                await self._listen(0)
        if self.failure:
            raise self.failure

    async def watch(self) -> None:
        """While joined, keep one request open, which the team answers as soon as it has news."""
        failures = 0
        try:
            while await self._joined.wait():
                started, wait = time.monotonic(), _WAIT_SECONDS if self._watched and not failures else 0
                try:
                    await (self._listen(wait) if wait else self.ask())
                except SkillwardError as error:
                    self.failure = error
                self._watched = True
                if self.failure and not failures:
                    _log.warning("%s", one_line(self.failure.for_people()))
                failures = failures + 1 if self.failure else 0
                await asyncio.sleep(min(2**failures, 100) * 0.25 - (0 if failures else time.monotonic() - started))
        finally:
            self._watched = False

    def note_failure(self, error: SkillwardError) -> None:
        """Of any request. A refused credential stops all that the team has given."""
        if self.heard and not self.heard.refused and refuses_us(error.rule, refused_before=False):
            self._hear(msgspec.structs.replace(self.heard, refused=str(error)))

    async def tell_of_refusal(self, event: str, skill_id: str, error: SkillwardError) -> None:
        """So that the team's audit also has the attempts that never reached its gateway."""
        from skillward.team.client import Recorded

        is_news = not isinstance(error.__cause__, Recorded) and not isinstance(error, ServerUnreachable | ServerFault)
        if is_news and event in ("load", "read", "call") and not self.failure:
            with suppress(SkillwardError):
                await self.client.post("missed", {"id": skill_id[: self._limits.uri_chars], "event": event})

    def machine_id(self) -> str:
        if not os.path.exists(self.folder.machine):
            self.write(self.folder.machine, secrets.token_hex(16).encode())
        return Path(self.folder.machine).read_text()

    def write(self, path: str, data: bytes) -> None:
        """One of the folder's files, whole or not at all."""
        try:
            os.makedirs(self.folder.path, mode=0o700, exist_ok=True)
            replace_file(path, data)
        except OSError as error:
            raise StoreError(f"Cannot write {path}: {error.strerror}.") from None

    async def close(self) -> None:
        for _, client in self._clients:
            await client.close()

    async def _listen(self, wait: float) -> None:
        if not (heard := self.heard):
            return
        try:
            answer = await self.client.state(heard.etag, wait=0 if heard.refused else wait)
            new = heard_from(heard.url, *answer) if answer else msgspec.structs.replace(heard, refused="")
        except (ServerUnreachable, ServerFault) as error:
            self.failure, self._fresh_until = error, time.monotonic() + _REST_SECONDS
            self.note_failure(error)
            return
        self.failure, self._fresh_until = None, time.monotonic() + self._limits.fresh_min_seconds
        self.read_files()
        # "Nothing new" is about what we knew when we asked, and so must not undo what was heard since.
        last = self.heard if answer or self.heard is heard else None
        if last and last.url == new.url and (new.etag, new.refused) != (last.etag, last.refused):
            self._hear(new)

    def _hear(self, heard: Heard) -> None:
        self.heard = heard
        # Or a later command without the variable would take the team's skills for gone, and remove their copies.
        if heard.state and not os.path.lexists(self.folder.gateway):
            self.write(self.folder.gateway, msgspec.json.encode(self.source))
        self.write(self.folder.heard, msgspec.json.encode(heard))
        self._stamps = file_stamp(self.folder.gateway), file_stamp(self.folder.heard)

    def _read_source(self) -> Source | None:
        place = URL_VARIABLE if self.folder.url_in_environment else self.folder.gateway
        try:
            if source := msgspec.convert(self.folder.source(), Source | None):
                check_gateway(source)
        except (OSError, ValueError, UsageError) as error:
            remedy = "Correct or unset it" if place == URL_VARIABLE else "Delete that file, and join again"
            raise UsageError(f"The team in {place} cannot be used: {str(error).rstrip('.')}. {remedy}.") from None
        return source


def heard_from(url: str, etag: str, body: bytes) -> Heard:
    from skillward.team.client import decoded

    if (found := decoded(body, _Format).format) != FORMAT:
        message = f"Your team's gateway speaks format {found}, and this Skillward {FORMAT}. Upgrade the older one."
        raise ServerFault(message, rule="newer-format")
    return Heard(url, etag, "", decoded(body, TeamState, check=TeamState.check))


class _Format(msgspec.Struct):
    format: int


def check_gateway(source: Source) -> None:
    """Whoever could alter a team's answers on their way could approve anything."""
    if source.kind != "http" or not is_protected(source.location) or "?" in source.location:
        raise UsageError("Expected the gateway's MCP URL: https, or http on loopback, with no password or query.")
