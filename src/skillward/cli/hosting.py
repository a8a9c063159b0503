"""The options that `serve` and `gateway` share for running as a service: sign-in, access rules and operations."""

import math
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import click

from skillward.catalog.access import Rules
from skillward.cli.arguments import Command
from skillward.cli.listen import http_options, require_loopback
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.server.address import Address
from skillward.server.runtime.logs import log_to_stderr
from skillward.server.settings import Oidc, Settings
from skillward.source import is_protected

_OPTIONS: dict[str, dict[str, Any]] = {
    "--sign-in/--no-sign-in": {
        "help": "Require a token or JWT. This is the default once a token exists, or with --access."
    },
    "--access": {"metavar": "FILE", "help": "Access rules. What they do not allow is denied."},
    "--issuer": {"metavar": "URL", "help": "Also accept JWTs from this OpenID Connect issuer."},
    "--public-url": {"metavar": "URL", "help": "The MCP URL that clients use, such as a proxy's."},
    "--audience": {"metavar": "TEXT", "help": "What a JWT's aud must hold, if not the public URL."},
    "--scope": {"metavar": "TEXT", "help": "The scopes that clients ask the issuer for, with spaces between."},
    "--groups-claim": {"metavar": "NAME", "help": "The claim with a caller's groups.  [default: groups]"},
    "--role-claim": {"metavar": "NAME", "help": "The claim with a caller's roles.  [default: roles]"},
    "--default-role": {"type": click.Choice(["agent"]), "help": "The role of a JWT that names none."},
    "--rate-limit": {
        "type": click.FloatRange(0.001),
        "metavar": "N",
        "help": f"Requests a second for each caller.  [default: {LIMITS.requests_per_second:g} with sign-in]",
    },
    "--workers": {
        "type": click.IntRange(1, 256),
        "metavar": "N",
        "help": "Processes to serve with. Implies --stateless.",
    },
    "--stateless": {"is_flag": True, "help": "Keep no handshake sessions, so that any replica answers any request."},
}
_CLAIMS = ("groups_claim", "role_claim", "default_role")
_SCOPE = re.compile(r"[!#-\[\]-~]+")  # From RFC 6749. Nothing else can stand in a challenge's quoted string.


class Hosting(NamedTuple):
    """What the options ask for. `sign_in` is None where they leave it to whether tokens exist."""

    http: Address
    sign_in: bool | None
    settings: Settings

    def decided(self, *, tokens_exist: bool, public: bool = False, remedy: str = "") -> Settings:
        required = tokens_exist if self.sign_in is None else self.sign_in
        if not required and not public:
            remedy = f"Add --sign-in, and make tokens with `skillward token create`. {remedy}".strip()
            require_loopback(self.http, remedy=remedy)
            if self.http.names:
                raise UsageError(f"Others reach this server by name, and nobody has to sign in. {remedy}")
        return replace(self.settings, sign_in=required)


def hosting_options(*, labelled: bool) -> Callable[[Command], Command]:
    """Add these and the `--http` options. The command gets `hosting: Hosting | None`, which is None for stdio."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_hosting(*args: Any, http: Address | None, log_format: str, **options: Any) -> None:
            names = (flag[2:].partition("/")[0].replace("-", "_") for flag in _OPTIONS)
            given = {name: value for name in names if (value := options.pop(name)) is not None}
            if given and not http:
                raise UsageError(f"{_flag(next(iter(given)))} needs --http.")
            log_to_stderr(as_json=log_format == "json")
            command(*args, hosting=_hosting(http, given, labelled) if http else None, **options)

        formats = click.Choice(["text", "json"])
        decorated: Command = click.option(
            "--log-format", type=formats, default="text", help="The format of the log on stderr."
        )(with_hosting)
        for flag, settings in reversed(_OPTIONS.items()):
            decorated = click.option(flag, default=None, **settings)(decorated)
        return http_options()(decorated)

    return decorate


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _hosting(http: Address, given: dict[str, Any], labelled: bool) -> Hosting:
    sign_in, workers = given.get("sign_in"), given.get("workers", 1)
    for name in given.keys() & {"access", "issuer"}:
        if sign_in is False:
            raise UsageError(f"{_flag(name)} needs callers to sign in. Leave out --no-sign-in.")
        sign_in = True
    for name in given.keys() & {"issuer", "public_url"}:
        if not is_protected(given[name]) or "?" in given[name]:
            raise UsageError(f"{_flag(name)} takes an https URL, or http on loopback, with no password or query.")
    if "public_url" in given and not Address(name := str(urlsplit(given["public_url"]).hostname), 0).loopback:
        http = replace(http, names=(*http.names, name))
    if not math.isfinite(given.get("rate_limit", 0)):
        raise UsageError("--rate-limit takes a number of requests a second.")
    if workers > 1 and sys.platform in ("win32", "darwin"):
        # Windows cannot fork. On macOS, a fork may crash as it looks up a proxy or verifies a certificate.
        raise UsageError("--workers needs Linux. Run replicas on ports of their own instead.")
    settings = Settings(
        oidc=_oidc(http, given),
        rules=Rules(Path(given["access"]).absolute(), labelled=labelled) if "access" in given else None,
        rate=given.get("rate_limit"),
        workers=workers,
        stateless=workers > 1 or bool(given.get("stateless")),
    )
    return Hosting(http, sign_in, settings)


def _oidc(http: Address, given: dict[str, Any]) -> Oidc | None:
    if "issuer" not in given:
        for name in given.keys() & {"audience", "scope", *_CLAIMS}:
            raise UsageError(f"{_flag(name)} needs --issuer.")
        return None
    if "public_url" not in given and (not http.loopback or not http.port or http.names):
        raise UsageError("--issuer needs --public-url: the MCP URL that clients use, and that JWTs are issued for.")
    for name in given.keys() & {"audience", "scope", *_CLAIMS}:
        if not given[name].strip():
            raise UsageError(f"{_flag(name)} cannot be empty.")
    scopes = tuple(given.get("scope", "").split())
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise UsageError(
                f"--scope takes ASCII without quotes or backslashes, as in api://APP/agent; found {scope!r:.80}."
            )
    resource = given.get("public_url", f"{http.url}/mcp")
    claims = {name: given[name] for name in _CLAIMS if name in given}
    return Oidc(
        issuer=given["issuer"], resource=resource, audiences=(given.get("audience", resource),), scopes=scopes, **claims
    )
