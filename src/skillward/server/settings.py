"""How an HTTP server is run. Light enough for any command to import."""

from dataclasses import dataclass

from skillward.catalog.access import Rules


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
