"""How an HTTP server is run. Light enough for any command to import."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from skillward.catalog.access import Rules
from skillward.server.address import Address


@dataclass(frozen=True, slots=True, kw_only=True)
class Oidc:
    issuer: str
    resource: str
    """The MCP URL that clients use."""
    audiences: tuple[str, ...]
    groups_claim: str = "groups"
    role_claim: str = "roles"
    default_role: str | None = None
    scopes: tuple[str, ...] = ()
    """What clients are told to ask the issuer for. A JWT is not checked against them: it may spell them otherwise."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    sign_in: bool = False
    """Whether callers have to sign in from the start. Otherwise they do once the server's tokens, if any, exist."""
    oidc: Oidc | None = None
    rules: Rules | None = None
    rate: float | None = None
    """Requests a second for each caller. None is the default for those who sign in, and no limit for others."""
    workers: int = 1
    stateless: bool = False
    """Keep no session for the handshake revisions, so that any process can answer any request."""


def is_protected(url: str) -> bool:
    """Whether what travels to and from `url` is out of the network's reach."""
    try:
        parts = urlsplit(url)
        plain = bool(parts.hostname) and "@" not in parts.netloc and parts.port != 0
    except ValueError:
        return False
    local = parts.scheme == "http" and Address(parts.hostname or "", 0).loopback
    return (
        plain and url.isascii() and url.isprintable() and not {*' "\\#'} & {*url} and (parts.scheme == "https" or local)
    )
