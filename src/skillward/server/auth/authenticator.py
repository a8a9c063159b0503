"""Sign-in: from an `Authorization` header to a caller, and the end of its open requests when the credential dies.

A credential is checked in full once, and then remembered. A remembered token is believed only while the database was
asked about revocations under a second ago. Nothing here logs a credential or hands one on.
"""

import asyncio
import logging
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from time import monotonic, time
from typing import TYPE_CHECKING, Protocol

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.routes import build_resource_metadata_url, create_protected_resource_routes
from pydantic import AnyHttpUrl, ConfigDict, TypeAdapter
from starlette.types import ASGIApp

from skillward.catalog.catalog import Caller
from skillward.demand import Demand, until_beat
from skillward.errors import SkillwardError
from skillward.server.auth.refusal import Refusal, unavailable
from skillward.server.settings import Oidc

if TYPE_CHECKING:
    from skillward.server.auth.oidc import Issuer

ROLE = "agent"
"""The one role that MCP serves. People read skills in the console, as inert text."""
REMEMBERED_BYTES = 64 * 1024 * 1024  # About 50,000 JWTs or 100,000 tokens; any other is checked anew.
_SLOT_BYTES = 600
_CREDENTIAL_BYTES = 16 * 1024
_TRUST_SECONDS = 0.9
_PATIENCE_SECONDS = 3  # A busy process may be late to ask. Requests wait this long before the database counts as lost.
_LOOK_UPS = 4  # At one time, so that made-up tokens cannot take all of the database's connections.
_TOKEN = re.compile(r"[\w-]{1,200}", re.ASCII)  # A JWT has dots.
_METADATA = "/.well-known/oauth-protected-resource"

_log = logging.getLogger(__name__)


class Holder(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def role(self) -> str: ...
    @property
    def groups(self) -> tuple[str, ...]: ...
    @property
    def expires(self) -> datetime: ...


class TokenStore(Protocol):
    """Where named tokens are kept. `stamp` and `live` block, and may raise `SkillwardError`."""

    def hash_of(self, secret: str) -> str: ...

    def stamp(self) -> int | None:
        """Changes with each revocation. None until there is a first token."""

    def live(self, hashes: Collection[str]) -> Mapping[str, Holder]: ...


@dataclass(eq=False)
class Credential:
    """A credential that was accepted."""

    caller: Caller
    is_agent: bool
    ends: float
    token_hash: str = ""
    signing_key: str = ""

    @cached_property
    def user(self) -> AuthenticatedUser:
        """What the SDK binds a session to. A renewed JWT keeps its sessions, unless its groups have changed."""
        subject = repr([self.token_hash, self.caller.groups_unknown, *sorted(self.caller.groups)])
        return AuthenticatedUser(AccessToken(token="", client_id=self.caller.name, subject=subject, scopes=[]))


class Authenticator:
    """Unless it is `required` from the start, sign-in becomes so with the first token, and stays so."""

    def __init__(self, tokens: TokenStore, oidc: Oidc | None, *, required: bool) -> None:
        self.required = required
        self.routes: dict[str, ASGIApp] = {}
        """The protected-resource metadata, by path."""
        self._tokens = tokens
        self._issuer: Issuer | None = None
        self._hints = ['realm="skillward"']
        self._credentials: OrderedDict[bytes, Credential] = OrderedDict()
        self._bytes = 0
        self._open: dict[anyio.CancelScope, Credential | None] = {}
        self._stamp: int | None = None
        self._epoch, self._trusted_until, self._lost = 0, 0.0, False
        self._polled, self._look_ups = asyncio.Event(), asyncio.Semaphore(_LOOK_UPS)
        self._demand = Demand()
        if oidc:
            self._trust(oidc)

    @property
    def ready(self) -> bool:
        return not self.required or (not self._revocations_unknown() and (not self._issuer or bool(self._issuer.keys)))

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._follow_tokens)
            if self._issuer:
                group.start_soon(self._issuer.keep_current)
            while True:
                with anyio.move_on_after(until_beat()):  # Credentials expire even while the database hangs.
                    await self._polled.wait()
                for scope, held in self._open.items():
                    if self.required and (
                        not held or not self._holds(held) or (held.token_hash and self._revocations_unknown())
                    ):
                        scope.cancel()

    async def admit(self, header: bytes) -> Credential:
        self._demand.wanted.set()
        held = self._credentials.get(header)
        if held is None or not self._holds(held):
            held = await self._check(header)
        if held.token_hash and monotonic() > self._trusted_until:
            await self._wait_for_news()
            return await self.admit(header)
        if not held.is_agent:
            message = f"Only the {ROLE} role may use MCP, and this credential does not have it."
            raise self._challenge(403, message, "insufficient_scope", held.caller.name)
        return held

    @contextmanager
    def watching(self, held: Credential | None) -> Iterator[anyio.CancelScope]:
        """Cancels its block when `held` dies, or when a request without one is no longer welcome."""
        with anyio.CancelScope() as scope:
            self._open[scope] = held
            try:
                yield scope
            finally:
                del self._open[scope]

    def lapsed(self, held: Credential | None) -> Refusal:
        if held and self._holds(held):
            return unavailable("Tokens")
        return self._challenge(401, "The credential is unknown, revoked or expired.", "invalid_token")

    def _trust(self, oidc: Oidc) -> None:
        from skillward.server.auth.oidc import Issuer

        self._issuer = Issuer(oidc)
        # Clients compare the issuer as a string, so it must not gain a slash.
        url = TypeAdapter(AnyHttpUrl, config=ConfigDict(url_preserve_empty_path=True)).validate_python
        scopes = list(oidc.scopes) or ([ROLE] if oidc.role_claim in ("scope", "scp") else None)
        [route] = create_protected_resource_routes(url(oidc.resource), [url(oidc.issuer)], scopes)
        self.routes = {route.path: route.app, _METADATA: route.app}
        self._hints = [f'resource_metadata="{build_resource_metadata_url(url(oidc.resource))}"']
        self._hints += [f'scope="{" ".join(scopes)}"'] if scopes else []

    def _holds(self, held: Credential) -> bool:
        return time() < held.ends and (not held.signing_key or held.signing_key in self._issuer.keys)  # type: ignore[union-attr]

    def _revocations_unknown(self) -> bool:
        return self._lost or monotonic() > self._trusted_until + _PATIENCE_SECONDS

    def _challenge(self, status: int, message: str, error: str = "", caller: str = "") -> Refusal:
        fault = [f'error="{error}"', f'error_description="{message}"'] if error else []
        return Refusal(status, message, {"WWW-Authenticate": f"Bearer {', '.join(fault + self._hints)}"}, caller=caller)

    async def _check(self, header: bytes) -> Credential:
        scheme, _, credential = header.decode("latin-1").strip().partition(" ")
        credential = credential.strip()
        if scheme.lower() != "bearer" or not credential:
            raise self._challenge(401, "Sign in: send a token from `skillward token create` as a bearer token.")
        if len(header) > _CREDENTIAL_BYTES:
            raise self._challenge(401, f"A credential has up to {_CREDENTIAL_BYTES:,} bytes.", "invalid_token")
        held = await (self._check_token if _TOKEN.fullmatch(credential) else self._check_jwt)(credential)
        if header not in self._credentials:
            self._bytes += len(header) + _SLOT_BYTES
        self._credentials[header] = held
        while self._bytes > REMEMBERED_BYTES:
            self._bytes -= len(self._credentials.popitem(last=False)[0]) + _SLOT_BYTES
        return held

    async def _check_token(self, secret: str) -> Credential:
        token_hash, epoch = self._tokens.hash_of(secret), None
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS * 2), self._look_ups:
                while epoch != self._epoch:  # Else a revocation was handled meanwhile, without this token in sight.
                    epoch = self._epoch
                    token = (await asyncio.to_thread(self._tokens.live, [token_hash])).get(token_hash)
        except (SkillwardError, TimeoutError):
            raise unavailable("Tokens") from None
        if not token:
            raise self.lapsed(None)
        caller = Caller(token.name, frozenset(token.groups))
        return Credential(caller, token.role == ROLE, token.expires.timestamp(), token_hash=token_hash)

    async def _check_jwt(self, text: str) -> Credential:
        if not self._issuer:
            raise self.lapsed(None)
        from skillward.server.auth.oidc import Rejected

        try:
            found = await self._issuer.verify(text)
        except Rejected as why:
            raise self._challenge(401, str(why), "invalid_token") from None
        return Credential(found.caller, ROLE in found.roles, found.expires, signing_key=found.key)

    async def _wait_for_news(self) -> None:
        with anyio.move_on_after(_PATIENCE_SECONDS):
            while not self._lost:
                await self._polled.wait()
                if monotonic() < self._trusted_until:
                    return
        raise unavailable("Tokens")

    async def _follow_tokens(self) -> None:
        while True:
            asked = monotonic()
            try:
                await self._catch_up()
                self._trusted_until, self._lost = asked + _TRUST_SECONDS, False
            except SkillwardError as error:
                if self.required and not self._lost:
                    _log.error("Tokens cannot be checked: %s", error.for_people(), extra={"event": "tokens-lost"})
                self._lost = True
            self._polled.set()
            self._polled = asyncio.Event()
            await self._demand.pause()

    async def _catch_up(self) -> None:
        stamp = await asyncio.to_thread(self._tokens.stamp)
        if stamp is not None and not self.required:
            self.required = True
            _log.warning("There is a token now, so every caller has to sign in.", extra={"event": "sign-in-required"})
        if stamp != self._stamp or self._lost:  # A database that comes back may be a restored one.
            self._epoch += 1
            passes = [held for held in (*self._credentials.values(), *self._open.values()) if held and held.token_hash]
            live = await asyncio.to_thread(self._tokens.live, {held.token_hash for held in passes})
            for held in passes:
                if held.token_hash not in live:
                    held.ends = 0
            self._stamp = stamp
