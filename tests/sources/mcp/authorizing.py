"""A real OAuth authorization server and the MCP server that it protects, made with the SDK, on a loopback port."""

import secrets
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from tests.support.processes import eventually, free_port


class Authority:
    """Signs everybody in at once, unless it `declines`. A refresh token works once."""

    def __init__(self, url):
        self.url, self.declines, self.sign_ins = url, False, 0
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    def register_by_hand(self, secret=None):
        """Register the client `ours`, as an administrator would. Returns the port of its redirect URI."""
        port = free_port()
        self.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret=secret,
            token_endpoint_auth_method="client_secret_post" if secret else "none",
            redirect_uris=[f"http://localhost:{port}/callback"],
            scope="skills files:read",
        )
        return port

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.sign_ins += 1
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        fields = {"client_id": client.client_id, "scopes": scopes, "resource": self.url}
        self.access[access] = AccessToken(token=access, **fields)
        self.refresh[refresh] = RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))


@contextmanager
def authorizing(*, registers=True):
    """Yield the `Authority` of a server whose one resource is `note://hello`."""
    port = free_port()
    authority = Authority(f"http://127.0.0.1:{port}/mcp")
    settings = AuthSettings(
        issuer_url=f"http://127.0.0.1:{port}",
        resource_server_url=authority.url,
        validate_token_resource=True,
        required_scopes=["skills"],
        client_registration_options=ClientRegistrationOptions(enabled=registers, default_scopes=["skills"]),
    )
    mcp = MCPServer("protected", auth=settings, auth_server_provider=authority, log_level="WARNING")
    mcp.resource("note://hello", name="hello")(lambda: "Hello.")
    server = uvicorn.Server(uvicorn.Config(mcp.streamable_http_app(), port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield authority
    finally:
        server.should_exit = True
        thread.join(15)
