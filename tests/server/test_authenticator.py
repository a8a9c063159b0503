"""Sign-in with tokens, and what each role may do."""

import logging
import time

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from skillward.errors import StoreError
from skillward.server.auth import authenticator
from skillward.server.settings import Oidc
from tests.server.guarded import HANDSHAKE, PLAIN, bearer, guarded, until_status
from tests.server.issuer import AUDIENCE, Issuer
from tests.support.endpoints import request

URI = "skill://docs/acme/refunds/SKILL.md"
REVISIONS = pytest.mark.parametrize("revision", ["modern", "handshake"])


@pytest.fixture
async def server(catalog):
    async with guarded(catalog) as server:
        yield server


async def ends(lines):
    with anyio.fail_after(15):
        async for _ in lines:
            pass


def modern(method, **params):
    return "POST", "/mcp", *request(method, **params)


def tool(name, **arguments):
    return modern("tools/call", name=name, arguments=arguments)


MCP = {None: 401, "agent": 200, "reviewer": 403, "auditor": 403}
OPEN = dict.fromkeys(MCP, 200)
ROUTES = [
    (MCP, modern("server/discover")),
    (MCP, modern("skills/list")),
    (MCP, modern("skills/get", uri=URI)),
    (MCP, modern("resources/list")),
    (MCP, modern("resources/templates/list")),
    (MCP, modern("resources/read", uri=URI)),
    (MCP, modern("resources/read", uri="skill://index.json")),
    (MCP, modern("resources/directory/read", uri="skill://docs")),
    (MCP, modern("subscriptions/listen", notifications={"resourcesListChanged": True})),
    (MCP, modern("tools/list")),
    (MCP, tool("find_skills", query="refunds")),
    (MCP, tool("load_skill", id="docs:acme/refunds")),
    (MCP, tool("read_skill_file", handle="h", path="SKILL.md")),
    (MCP, tool("call_skill_tool", handle="h", tool="echo", arguments={})),
    (MCP, ("POST", "/mcp/", PLAIN, {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HANDSHAKE})),
    (MCP, ("GET", "/mcp", "session", None)),
    (MCP, ("DELETE", "/mcp", "session", None)),
    *((OPEN, ("GET", path, {}, None)) for path in ("/healthz", "/readyz", "/metrics")),
    (OPEN, ("GET", "/.well-known/oauth-protected-resource/mcp", {}, None)),
]


@pytest.mark.parametrize("kind", ["token", "jwt"])
@pytest.mark.parametrize("role", MCP)
async def test_each_role_on_each_route(catalog, role, kind):
    with Issuer() as issuer:
        async with guarded(catalog, oidc=Oidc(issuer=issuer.url, resource=AUDIENCE, audiences=(AUDIENCE,))) as server:
            await until_status(200, server.get, "/readyz")
            credential = role and (server.token(role=role) if kind == "token" else issuer.jwt(roles=[role]))
            session = await server.session(credential if role == "agent" else server.token("other"))
            for expected, (verb, path, headers, message) in ROUTES:
                headers = (PLAIN | session if headers == "session" else headers) | bearer(credential)
                url = server.url.removesuffix("/mcp") + path
                async with server.http.stream(verb, url, headers=headers, json=message) as response:
                    assert response.status_code == expected[role], (verb, path, message)
                    if expected[role] == 403:
                        assert 'error="insufficient_scope"' in response.headers["www-authenticate"]
    assert bool(catalog.calls) == (role == "agent")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_signs_in_and_the_catalog_learns_its_name(server, catalog, mode):
    async with (
        httpx2.AsyncClient(headers=bearer(server.token())) as http,
        Client(streamable_http_client(server.url, http_client=http), mode=mode) as client,
    ):
        assert "Follow the steps." in (await client.read_resource(URI)).contents[0].text
    assert catalog.calls == [("read", "docs:acme/refunds", "SKILL.md", "bot")]


@pytest.mark.parametrize(
    ("header", "faulted"),
    [(b"", False), (b"Basic YTpi", False), (b"Bearer", False)]
    + [(b"Bearer " + wrong, True) for wrong in (b"skw_unknown", b"a.b.c", b'\xff"x', b"a" * 20_000)],
    ids=lambda value: repr(value)[:24],
)
async def test_a_wrong_credential_is_challenged(server, header, faulted):
    response = await server.http.post(server.url, headers={b"authorization": header})
    assert response.status_code == 401
    assert response.headers["www-authenticate"].startswith("Bearer ")
    assert ('error="invalid_token"' in response.headers["www-authenticate"]) == faulted


async def test_results_are_private_once_callers_sign_in(catalog):
    catalog.private = False
    async with guarded(catalog) as server:
        assert (await server.rpc(server.token()))["cacheScope"] == "private"


async def test_no_request_is_admitted_a_second_after_a_revocation(server):
    token, other = server.token(), server.token("other")
    session = await server.session(token)
    server.revoke()
    await anyio.sleep(1)  # The promise itself. A slow machine makes the request wait, never pass.
    assert (await server.send(token)).status_code == 401
    assert (await server.handshake(token, session, "tools/list")).status_code == 401
    assert (await server.send(other)).status_code == 200


@REVISIONS
async def test_a_revocation_ends_that_callers_stream_alone(server, catalog, revision):
    token, other = server.token(), server.token("other")
    async with server.stream(token, revision) as lines, server.stream(other) as others:
        server.revoke()
        await ends(lines)
        catalog.put("docs:new")
        assert await anext(line async for line in others if "list_changed" in line)


@REVISIONS
async def test_an_expiry_ends_a_stream(server, revision):
    token = server.token(seconds=1.5)
    async with server.stream(token, revision) as lines:
        await ends(lines)
    assert time.time() >= next(iter(server.tokens.all().values())).expires.timestamp()
    assert (await server.send(token)).status_code == 401


async def test_a_revocation_ends_a_stream_whose_credential_was_forgotten(server, monkeypatch):
    monkeypatch.setattr(authenticator, "REMEMBERED_BYTES", 1000)
    async with server.stream(server.token()) as lines:
        await server.rpc(server.token("other"))
        server.revoke()
        await ends(lines)


async def test_a_revocation_cancels_a_tool_call(server, catalog):
    async def slow(arguments, progress):
        server.revoke()
        await anyio.sleep_forever()

    catalog.tool, token = slow, server.token()
    handle = (await server.tool(token, "load_skill", id="docs:acme/refunds"))["structuredContent"]["handle"]
    arguments = {"handle": handle, "tool": "echo", "arguments": {}}
    assert (await server.send(token, "tools/call", name="call_skill_tool", arguments=arguments)).status_code == 401


async def test_a_body_held_back_past_a_revocation_gets_nothing(server, catalog):
    token = server.token()
    headers, message = request("resources/read", uri=URI)

    async def late():
        body = httpx2.Request("POST", server.url, json=message).content
        yield body[:10]
        await server.rpc(token)
        server.revoke()
        await until_status(401, server.send, token)
        yield body[10:]

    assert (await server.http.post(server.url, headers=headers | bearer(token), content=late())).status_code == 401
    assert not catalog.calls


async def test_a_session_belongs_to_the_token_that_opened_it(server):
    token = server.token()
    session = await server.session(token)
    assert (await server.handshake(server.token("other"), session, "ping")).status_code == 404
    assert (await server.handshake(token, session, "ping")).status_code == 200
    server.revoke()
    assert (await server.handshake(server.token(), session, "ping")).status_code == 404


async def test_the_first_token_closes_an_open_server_for_good(catalog):
    async with guarded(catalog, sign_in=False) as server:
        async with server.stream(None) as lines:
            token = server.token()
            await ends(lines)
        assert (await server.send(token)).status_code == 200
        server.revoke()
        await until_status(401, server.send, token)
        assert (await server.send(None)).status_code == 401


async def test_a_remembered_token_is_not_believed_while_the_database_is_lost(server, monkeypatch):
    def lost(*_):
        raise StoreError("The database cannot be used.")

    token = server.token()
    async with server.stream(token) as lines:
        with monkeypatch.context() as patch:
            patch.setattr(server.tokens, "stamp", lost)
            await ends(lines)
            await until_status(503, server.send, token)
            assert [(await server.get(path)).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    await until_status(200, server.send, token)


async def test_no_credential_is_logged(server, caplog):
    caplog.set_level(logging.DEBUG, "skillward")
    tokens = [server.token(), server.token("person", "reviewer"), "skw_mistyped"]
    assert [(await server.send(token)).status_code for token in tokens] == [200, 403, 401]
    logged = repr([vars(record) for record in caplog.records])
    assert "person" in logged
    assert not any(token in logged for token in tokens)
