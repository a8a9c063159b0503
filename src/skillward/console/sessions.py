"""Who is signed in. Sessions live in this process alone, and a token's session lasts only while its token does.

A browser sends a host's cookies to every port of that host. So on one machine each session's pages and its cookie
lie under a secret path, which no other local server can name, and so cannot be sent the cookie for.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from skillward.console.submissions import Submissions
from skillward.limits import LIMITS
from skillward.store.tokens import Role, Tokens, hash_of


def _secret() -> str:
    return secrets.token_urlsafe(32)


def same_secret(given: str, expected: str) -> bool:
    return secrets.compare_digest(hash_of(given), hash_of(expected))


class Notice(NamedTuple):
    """What a session's last action did, for the next page to say."""

    text: str = ""
    decided: Sequence[str] = ()
    """The ids of the skills that it was about, which are then no longer selected."""


@dataclass(eq=False)
class Session:
    actor: str
    role: Role
    base: str
    """The path that its pages lie under."""
    token_hash: str | None
    cookie: str = field(default_factory=_secret)
    csrf: str = field(default_factory=_secret)
    ends: float = field(default_factory=lambda: time.monotonic() + LIMITS.console_session_seconds)
    notice: Notice = field(default_factory=Notice)
    submissions: Submissions = field(default_factory=Submissions)


class Sessions:
    def __init__(self, tokens: Tokens, *, local_user: str, secret_paths: bool) -> None:
        self._tokens, self._local_user, self._secret_paths = tokens, local_user, secret_paths
        self._open: dict[str, Session] = {}
        self._code: str | None = None

    def new_code(self) -> str | None:
        """A code that signs the local user in once; None while the last one is unused."""
        if self._code:
            return None
        self._code = _secret()
        return self._code

    def with_code(self, code: str) -> Session | None:
        if not self._code or not same_secret(code, self._code):
            return None
        self._code = None
        return self._start(self._local_user, "reviewer", None)

    async def with_token(self, secret: str) -> Session | None:
        token = await asyncio.to_thread(self._tokens.by_hash, hash_of(secret))
        return self._start(token.name, token.role, hash_of(secret)) if token and token.role != "agent" else None

    async def find(self, cookie: str, base: str) -> Session | None:
        session = self._open.get(hash_of(cookie))
        if not session or not same_secret(base, session.base):
            return None
        if time.monotonic() > session.ends or (
            session.token_hash and not await asyncio.to_thread(self._tokens.by_hash, session.token_hash)
        ):
            self.end(session)
            return None
        return session

    def end(self, session: Session) -> None:
        self._open.pop(hash_of(session.cookie), None)

    def _start(self, actor: str, role: Role, token_hash: str | None) -> Session:
        theirs = [session for session in self._open.values() if session.token_hash == token_hash]
        if len(theirs) >= LIMITS.console_sessions:
            self.end(theirs[0])
        session = Session(actor, role, f"/s/{secrets.token_urlsafe(16)}" if self._secret_paths else "", token_hash)
        self._open[hash_of(session.cookie)] = session
        return session
