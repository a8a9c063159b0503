"""OAuth through the SDK's client: the stored tokens, which it refreshes without a person, and its errors as ours."""

from pathlib import Path

from mcp.client.oauth import (
    AuthorizationHandler,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    UserAuth,
)

from skillward.errors import ServerUnreachable
from skillward.upstream.discretion import Secrets
from skillward.upstream.source import Source


def stored_auth(source: Source, credentials: Path | None, ask: AuthorizationHandler | None = None) -> UserAuth:
    """Signs requests with the tokens under `credentials`. Without `ask` it never involves a person."""
    if credentials is None:
        raise AuthorizationRequiredError
    credentials.mkdir(mode=0o700, parents=True, exist_ok=True)
    credentials.chmod(0o700)
    # A key would have to lie beside the tokens, so it is the modes of the folder and the file that protect them.
    store = FileOAuthStore(credentials, encryption_key=None)
    return OAuthApp("Skillward", store=store, authorization_handler=ask).auth(source.location, user_id="local")


def explain(error: OAuthError, secrets: Secrets, label: str) -> ServerUnreachable:
    rule = "sign-in-failed"
    if isinstance(error, AuthorizationRequiredError):
        rule, message = "sign-in-needed", f"the server needs a sign-in; run `skillward login {label}`"
    elif isinstance(error, OAuthUnavailableError):
        message = "the server's sign-in service, or the file of stored tokens, is unavailable"
    elif isinstance(error, PreRegistrationRequiredError):
        message = "the server's sign-in service registers no new clients; add the server with a token instead"
    elif error.reason == "access_denied":
        message = "the sign-in was declined"
    else:
        message = "the sign-in failed"
    return ServerUnreachable(message, rule=rule, detail=secrets.detail(f"{error} {error.description or ''}"))
