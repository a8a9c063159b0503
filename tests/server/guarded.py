"""An endpoint with sign-in over a real token store, on a loopback socket in this process."""

from contextlib import asynccontextmanager, closing
from datetime import timedelta
from functools import partial

import anyio
import httpx2

from skillward.server.endpoint import Endpoint
from skillward.server.settings import Settings
from skillward.store.tokens import Tokens, home_database
from tests.support.endpoints import http_url, request

PLAIN = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
HANDSHAKE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def bearer(credential):
    return {"authorization": f"Bearer {credential}"} if credential else {}


class Guarded:
    def __init__(self, url, http, tokens):
        self.url, self.http, self.tokens = url, http, tokens

    def token(self, name="bot", role="agent", groups=(), seconds=3600):
        return self.tokens.create(name, role=role, groups=groups, lifetime=timedelta(seconds=seconds), actor="admin")

    def revoke(self, name="bot"):
        self.tokens.revoke(name, actor="admin")

    async def send(self, credential, method="skills/list", **params):
        headers, message = request(method, **params)
        return await self.http.post(self.url, headers=headers | bearer(credential), json=message)

    async def rpc(self, credential, method="skills/list", **params):
        reply = (await self.send(credential, method, **params)).raise_for_status().json()
        return reply.get("result") or reply["error"]

    async def tool(self, credential, name, **arguments):
        return await self.rpc(credential, "tools/call", name=name, arguments=arguments)

    async def get(self, path):
        return await self.http.get(self.url.removesuffix("/mcp") + path)

    async def handshake(self, credential, session, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.http.post(self.url, headers=PLAIN | session | bearer(credential), json=message)

    async def session(self, credential):
        response = (await self.handshake(credential, {}, "initialize", **HANDSHAKE)).raise_for_status()
        return {"mcp-session-id": response.headers["mcp-session-id"]}

    @asynccontextmanager
    async def stream(self, credential, revision="modern"):
        """The lines of an open notification stream."""
        headers, message = request("subscriptions/listen", notifications={"resourcesListChanged": True})
        method = "POST"
        if revision == "handshake":
            method, headers, message = "GET", PLAIN | await self.session(credential), None
        async with self.http.stream(method, self.url, headers=headers | bearer(credential), json=message) as response:
            assert response.status_code == 200
            yield response.aiter_lines()


async def until(condition):
    """Wait for what the server finds by polling."""
    with anyio.fail_after(20):
        while not await condition():
            await anyio.sleep(0.03)


async def until_status(status, send, *args):
    async def has_it():
        return (await send(*args)).status_code == status

    await until(has_it)


@asynccontextmanager
async def guarded(catalog, sign_in=True, **settings):
    with closing(home_database()) as database:
        tokens = Tokens(database)
        endpoint = partial(Endpoint, settings=Settings(sign_in=sign_in, **settings), tokens=tokens)
        async with http_url(catalog, endpoint) as url, httpx2.AsyncClient(timeout=20, verify=False) as http:
            yield Guarded(url, http, tokens)
