"""OAuth through the SDK's client. Only `sign_in` involves a person; all else uses and refreshes the stored tokens."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    UserAuth,
    authorize_in_browser,
)

from skillward.errors import ServerUnreachable, UsageError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.source import Source
from skillward.sources.mcp.http import headers_of
from skillward.sources.mcp.redaction import Secrets, quietly


async def sign_in(source: Source, credentials: Path, open_url: Callable[[str], Awaitable[object]]) -> None:
    """Have a person sign in, and store the tokens under `credentials`. A failure leaves any earlier tokens.

    `open_url` gets a loopback URL that leads on to the sign-in page, so no server chooses what a browser is started on.
    """
    if source.kind != "http" or not source.oauth:
        raise UsageError("expected a server that was added with OAuth, found one without")
    secrets = Secrets()
    try:
        with quietly():
            challenge = await _challenge(source, secrets)
            await authorize_in_browser(stored_auth(source, credentials), challenge, open_url=open_url)
    except OAuthError as error:
        raise explain(error, secrets, "LABEL") from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise ServerUnreachable("could not connect to the server", detail=secrets.detail(str(error))) from None


async def _challenge(source: Source, secrets: Secrets) -> Challenge | None:
    """The server's refusal of a request without a token, which names its sign-in service and scopes."""
    headers = {"accept": "application/json, text/event-stream", **headers_of(source, secrets)}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    async with (
        httpx2.AsyncClient(timeout=LIMITS.connect_seconds) as client,
        client.stream("POST", source.location, json=ping, headers=headers) as response,
    ):
        return Challenge.from_response(response, source.location)


def stored_auth(source: Source, credentials: Path | None) -> UserAuth:
    """Signs requests with the tokens under `credentials`."""
    if credentials is None:
        raise AuthorizationRequiredError
    credentials.mkdir(mode=0o700, parents=True, exist_ok=True)
    credentials.chmod(0o700)
    # A key would have to lie beside the tokens, so it is the modes of the folder and the file that protect them.
    store = FileOAuthStore(credentials, encryption_key=None)
    return OAuthApp("Skillward", store=store).auth(source.location, user_id="local")


def explain(error: OAuthError, secrets: Secrets, label: str) -> ServerUnreachable:
    rule: Rule = "sign-in-failed"
    if isinstance(error, AuthorizationRequiredError):
        rule, message = "sign-in-needed", f"the server needs a sign-in; run `skillward login {label}`"
    elif isinstance(error, OAuthUnavailableError):
        message = "the server's sign-in service, or the file of stored tokens, is unavailable"
    elif isinstance(error, PreRegistrationRequiredError):
        message = "the server's sign-in service registers no new clients; add the server with a token instead"
    elif error.reason == "access_denied":
        message = "the sign-in was declined"
    elif error.reason == "expired":
        message = "the sign-in was not finished in time"
    else:
        message = "the sign-in failed"
    return ServerUnreachable(message, rule=rule, detail=secrets.detail(f"{error} {error.description or ''}"))
