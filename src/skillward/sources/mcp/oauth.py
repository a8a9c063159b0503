"""OAuth through the SDK's client. Only `sign_in` involves a person; all else uses and refreshes the stored tokens."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from skillward.errors import ServerUnreachable, UsageError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.source import Source, is_loopback
from skillward.sources.mcp.http import headers_of
from skillward.sources.mcp.redaction import Secrets, quietly
from skillward.web import new_client

_ISSUER_FILE = "issuer"
_REDIRECT_URI = "http://localhost:{port}/callback"  # Claude Code's, so that a client registered for it works here.


async def sign_in(
    source: Source, credentials: Path, open_url: Callable[[str], Awaitable[object]], label: str = "LABEL"
) -> None:
    """Have a person sign in, and store the tokens under `credentials`. A failure leaves any earlier tokens.

    `open_url` gets a loopback URL that leads on to the sign-in page, so no server chooses what a browser is started on.
    """
    if source.kind != "http" or not source.oauth:
        raise UsageError("expected a server that was added with OAuth, found one without")
    secrets = Secrets()
    with _explained(secrets, label):
        challenge, issuer = await _challenge(source, secrets), _known_issuer(source, credentials)
        if source.client_id and not issuer:
            found = await OAuthSteps().discover(StepContext(server_url=source.location, challenge=challenge))
            issuer = found.authorization_server.issuer
            if source.client_secret_env and _machine(issuer) != _machine(source.location):
                raise UsageError(
                    f"The server names {issuer!r:.200} as its sign-in service, which would get your client's secret. "
                    "If you registered the client there, run the command again with --issuer and that URL."
                )
        await authorize_in_browser(_auth(source, credentials, issuer, secrets), challenge, open_url=open_url)
    if source.client_id and issuer:
        # From now on the server cannot have the client's secret sent elsewhere, by naming another service.
        (credentials / _ISSUER_FILE).touch(mode=0o600)
        (credentials / _ISSUER_FILE).write_text(issuer, encoding="utf-8")


def _machine(url: str) -> str:
    host = httpx2.URL(url).host
    return "localhost" if is_loopback(host) else host


async def asks_for_sign_in(source: Source) -> bool:
    """Whether the server refuses a request that has no token."""
    secrets = Secrets()
    with _explained(secrets, "LABEL"):
        return await _challenge(source, secrets) is not None


@contextmanager
def _explained(secrets: Secrets, label: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except OAuthError as error:
        raise explain(error, secrets, label) from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise ServerUnreachable("could not connect to the server", detail=secrets.detail(str(error))) from None


async def _challenge(source: Source, secrets: Secrets) -> Challenge | None:
    """The server's refusal of a request without a token, which names its sign-in service and scopes."""
    headers = {"accept": "application/json, text/event-stream", **headers_of(source, secrets)}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    async with (
        new_client(httpx2.AsyncClient, timeout=LIMITS.connect_seconds) as client,
        client.stream("POST", source.location, json=ping, headers=headers) as response,
    ):
        return Challenge.from_response(response, source.location)


def stored_auth(source: Source, credentials: Path | None, secrets: Secrets | None = None) -> UserAuth:
    """Signs requests with the tokens under `credentials`. `secrets` learns the client's secret."""
    if credentials is None:
        raise AuthorizationRequiredError
    return _auth(source, credentials, _known_issuer(source, credentials), secrets or Secrets())


def _known_issuer(source: Source, credentials: Path) -> str | None:
    """The one that a person gave, or else the one where this client first signed in."""
    if source.client_id and not source.issuer:
        with suppress(FileNotFoundError):
            return (credentials / _ISSUER_FILE).read_text(encoding="utf-8")
    return source.issuer


def _auth(source: Source, credentials: Path, issuer: str | None, secrets: Secrets) -> UserAuth:
    client, port = None, source.callback_port or 0
    redirect_uri = f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"
    if source.client_id:
        if not issuer:
            raise AuthorizationRequiredError
        secret = secrets.variable(source.client_secret_env).strip() if source.client_secret_env else None
        client = RegisteredClient(issuer=issuer, client_id=source.client_id, client_secret=secret)
        redirect_uri = _REDIRECT_URI.format(port=port)
    settings = ServerSettings(
        client=client,
        issuer=source.issuer,
        scopes=source.scopes or None,
        redirect_uri=redirect_uri,
        allow_fixed_redirect_uri=client is not None,  # It is used with one issuer only, so none can be mixed up.
    )
    credentials.mkdir(mode=0o700, parents=True, exist_ok=True)
    credentials.chmod(0o700)
    # A key would have to lie beside the tokens, so it is the modes of the folder and the file that protect them.
    store = FileOAuthStore(credentials, encryption_key=None)
    app = OAuthApp("Skillward", store=store, server_settings={source.location: settings})
    return app.auth(source.location, user_id="local")


def explain(error: OAuthError, secrets: Secrets, label: str) -> ServerUnreachable:
    rule: Rule = "sign-in-failed"
    if isinstance(error, AuthorizationRequiredError):
        rule, message = "sign-in-needed", f"the server needs a sign-in; run `skillward login {label}`"
    elif isinstance(error, OAuthUnavailableError):
        message = "the server's sign-in service, or the file of stored tokens, is unavailable"
    elif isinstance(error, PreRegistrationRequiredError):
        message = (
            "the server's sign-in service registers no new clients; register one there with the redirect URI "
            f"{_REDIRECT_URI.format(port='PORT')}, and sign in with --client-id ID --callback-port PORT"
        )
    elif error.reason in ("issuer_not_listed", "client_issuer_mismatch"):
        message = "the server names another sign-in service than before; if you trust that, name it with --issuer URL"
    elif error.reason == "port_unavailable":
        message = "the callback port is in use; end the program that has it, or choose another with --callback-port"
    elif error.error_code in ("invalid_client", "unauthorized_client"):
        message = "the sign-in service refused our client; check --client-id and --client-secret-env"
    elif error.reason == "access_denied":
        message = "the sign-in was declined"
    elif error.reason == "expired":
        message = "the sign-in was not finished in time"
    else:
        message = "the sign-in failed"
    return ServerUnreachable(message, rule=rule, detail=secrets.detail(f"{error} {error.description or ''}"))
