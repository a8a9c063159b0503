"""JWTs from one OpenID Connect issuer. Keys come only from where its discovery document says, never from a JWT."""

import asyncio
import logging
import math
from time import monotonic, time
from typing import Any, NamedTuple

import httpx2
import jwt
import msgspec

from skillward.catalog.catalog import Caller
from skillward.limits import MIB
from skillward.server.auth.refusal import unavailable
from skillward.server.settings import Oidc
from skillward.source import is_protected

PREFIX = "oidc:"
"""Before a subject, in its caller's name. No token's name has a colon."""
REFETCH_SECONDS = 5.0  # Between fetches for an unknown key or after a failure, whatever callers send.
REFRESH_SECONDS = 300.0  # How long a key that the issuer withdrew is still believed,
STALE_SECONDS = 3600.0  # And how long while the issuer is down.
_FETCH_SECONDS = 5
_DOCUMENT_BYTES = MIB
_SKEW_SECONDS = 60  # For an issuer whose clock is ahead. Expiry gets no such grace.
_SUBJECT_CHARS = 255  # Set by OpenID Connect.
_RSA_BITS = 2048
_RSA_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
_ALGORITHMS = [*_RSA_ALGORITHMS, "ES256", "ES384", "ES512", "EdDSA"]
_FAULTS = {
    jwt.ExpiredSignatureError: "The JWT has expired.",
    jwt.ImmatureSignatureError: "The JWT is not valid yet.",
    jwt.InvalidAudienceError: "The JWT is for another audience.",
    jwt.InvalidIssuerError: "The JWT is from another issuer.",
    jwt.MissingRequiredClaimError: "The JWT lacks one of iss, aud, sub and exp.",
}
_MALFORMED = "The credential is not a well-formed token or JWT."

_log = logging.getLogger(__name__)


class Rejected(Exception):
    """Why a credential is not accepted, in words of ours alone."""


class Verified(NamedTuple):
    caller: Caller
    roles: frozenset[str]
    expires: float
    key: str
    """In `Issuer.keys` for as long as the key that signed it is."""


class _Key(NamedTuple):
    id: object
    algorithms: list[str]
    public: Any


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Issuer:
    def __init__(self, settings: Oidc) -> None:
        self.settings = settings
        self.keys: dict[str, _Key] = {}
        self._fetching = asyncio.Lock()
        self._fetched = self._next_on_demand = -math.inf

    async def keep_current(self) -> None:
        while True:
            async with self._fetching:
                fetched = await self._fetch()
            await asyncio.sleep(REFRESH_SECONDS if fetched else REFETCH_SECONDS)

    async def verify(self, text: str) -> Verified:
        try:
            header = jwt.get_unverified_header(text)
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise Rejected(_MALFORMED) from None
        if header.get("alg") not in _ALGORITHMS:
            raise Rejected("The JWT is not signed with a public-key algorithm.")
        if verified := self._with_known_keys(text, header):
            return verified
        async with self._fetching:  # The issuer may have a new key, which another request may just have fetched.
            verified = self._with_known_keys(text, header)
            if not verified and monotonic() >= self._next_on_demand:
                await self._fetch()
                self._next_on_demand = monotonic() + REFETCH_SECONDS
                verified = self._with_known_keys(text, header)
        if verified:
            return verified
        raise Rejected("The JWT is not signed by a key of the issuer.") if self.keys else unavailable("JWTs")

    def _with_known_keys(self, text: str, header: dict[str, Any]) -> Verified | None:
        for name, key in self.keys.items():
            if header.get("kid", key.id) == key.id and header["alg"] in key.algorithms:
                try:
                    claims = jwt.decode(
                        text,
                        key.public,
                        algorithms=key.algorithms,
                        issuer=[self.settings.issuer],
                        audience=self.settings.audiences,
                        leeway=_SKEW_SECONDS,
                        options={"require": ["iss", "aud", "sub", "exp"]},
                    )
                    return self._holder(claims, name)
                except jwt.InvalidSignatureError:
                    continue
                except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
                    raise Rejected(_FAULTS.get(type(error), _MALFORMED)) from None
        return None

    def _holder(self, claims: dict[str, Any], key: str) -> Verified:
        subject, expires, settings = claims["sub"], float(claims["exp"]), self.settings
        if expires <= time():
            raise jwt.ExpiredSignatureError
        if not 0 < len(subject) <= _SUBJECT_CHARS or not subject.isprintable():
            raise Rejected("The subject of the JWT is empty, too long or not printable.")
        groups = frozenset(_claim(claims, settings.groups_claim))
        caller = Caller(PREFIX + subject, groups, _why_groups_unknown(claims, settings.groups_claim))
        roles = frozenset(" ".join(_claim(claims, settings.role_claim)).split())
        if settings.default_role and roles.isdisjoint(("reviewer", "auditor")):
            roles |= {settings.default_role}
        return Verified(caller, roles, expires, key)

    async def _fetch(self) -> bool:
        issuer = self.settings.issuer
        try:
            async with asyncio.timeout(_FETCH_SECONDS), await asyncio.to_thread(httpx2.AsyncClient) as client:
                document = await _get(client, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
                found = msgspec.json.decode(document, type=_Discovery)
                if found.issuer != issuer:
                    raise ValueError(f"it calls itself {found.issuer!r:.200}")
                if not is_protected(found.jwks_uri) or (issuer.startswith("https:") and found.jwks_uri[:6] != "https:"):
                    raise ValueError("its jwks_uri is not an https URL")
                listed = msgspec.json.decode(await _get(client, found.jwks_uri), type=_KeySet).keys
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, RecursionError) as error:
            cause = str(error) or "no answer"
            _log.warning("Cannot get the keys of %s: %.300s", issuer, cause, extra={"event": "issuer-failed"})
            if monotonic() > self._fetched + STALE_SECONDS:
                self.keys = {}
            return False
        self.keys = {repr(sorted(jwk.items())): key for jwk in listed if (key := _usable(jwk))}
        self._fetched = monotonic()
        if not self.keys:
            _log.warning("%s has no signing key that can be used.", issuer, extra={"event": "issuer-failed"})
        return bool(self.keys)


async def _get(client: httpx2.AsyncClient, url: str) -> bytearray:
    body = bytearray()
    async with client.stream("GET", url, headers={"accept-encoding": "identity"}) as response:
        if response.status_code != 200:
            raise ValueError(f"{url} answered {response.status_code}")
        async for piece in response.aiter_raw():
            body += piece
            if len(body) > _DOCUMENT_BYTES:
                raise ValueError(f"{url} sent over {_DOCUMENT_BYTES // MIB} MiB")
    return body


def _usable(jwk: dict[str, Any]) -> _Key | None:
    """One key that we cannot use costs the others nothing."""
    try:
        key = jwt.PyJWK(jwk)
    except (jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
        return None
    rsa = key.algorithm_name in _RSA_ALGORITHMS
    if key.algorithm_name not in _ALGORITHMS or jwk.get("use", "sig") != "sig" or "d" in jwk:
        return None
    if rsa and key.key.key_size < _RSA_BITS:
        return None
    return _Key(jwk.get("kid"), _RSA_ALGORITHMS if rsa and "alg" not in jwk else [key.algorithm_name], key.key)


def _why_groups_unknown(claims: dict[str, Any], name: str) -> str:
    """Empty only if the claim lists them all. Issuers leave it out for no groups, for too many, and until asked."""
    value, elsewhere = _claim_value(claims, name), claims.get("_claim_names") or ()
    if name in elsewhere or (
        (value is None or name == "groups") and ("groups" in elsewhere or claims.get("hasgroups"))
    ):
        return "they are too many for its JWT; have the issuer send only the groups assigned to this application"
    if value is None:
        return f"its JWT has no {name!r} claim; check --groups-claim, and that the issuer has it in at least one group"
    if isinstance(value, str) and len(value.replace(",", " ").split()) > 1:
        return f"the {name!r} claim of its JWT is one string that may hold several; have the issuer send a list"
    return ""


def _claim_value(claims: dict[str, Any], name: str) -> Any:
    """A claim may be named by a path such as `realm_access.roles`."""
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _claim(claims: dict[str, Any], name: str) -> list[str]:
    """The strings in a claim."""
    value = _claim_value(claims, name)
    values = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in values):
        raise Rejected("The groups and roles of the JWT have to be strings.")
    return values
