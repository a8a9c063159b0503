import json

import pytest
from mcp import Client

from skillward.catalog.catalog import Caller
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.server.address import Address
from skillward.server.endpoint import Endpoint, Refusal
from tests.support.endpoints import LOCAL, http_url, post, request

URI = "skill://docs/acme/refunds/SKILL.md"
PUBLIC = Address("0.0.0.0", 80, names=("skills.example.com",), origins=("https://app.example.com",))
BOTH_PATHS = pytest.mark.parametrize("shortcut", [True, False])


@BOTH_PATHS
@pytest.mark.parametrize(
    ("address", "given", "status"),
    [
        (LOCAL, {"host": "LOCALHOST:1"}, 200),
        (LOCAL, {"host": "[::1]:80", "origin": "http://localhost:6274"}, 200),
        (LOCAL, {"host": "rebound.example"}, 421),
        (LOCAL, {"host": "localhost.rebound.example"}, 421),
        (LOCAL, {"host": "localhost:80@rebound.example"}, 421),
        (LOCAL, {"host": "192.0.2.1"}, 421),
        (LOCAL, {"host": ""}, 421),
        (LOCAL, {"origin": "https://other.example"}, 403),
        (LOCAL, {"origin": "null"}, 403),
        (PUBLIC, {"host": "192.0.2.1:80"}, 200),
        (PUBLIC, {"host": "skills.example.com", "origin": "https://app.example.com"}, 200),
        (PUBLIC, {"host": "rebound.example"}, 421),
        (PUBLIC, {"origin": "http://192.0.2.1"}, 403),
        (LOCAL, {"content-length": str(LIMITS.request_bytes + 1)}, 413),
    ],
)
async def test_the_guards_come_before_the_catalog(catalog, shortcut, address, given, status):
    app = Endpoint(catalog, name="test", address=address, shortcut=shortcut)
    headers, message = request("resources/read", uri=URI)
    async with app.running():
        assert (await post(app, headers | given, message))[0] == status
    assert len(catalog.calls) == (status == 200)


@pytest.mark.parametrize("name", ["host", "origin"])
async def test_a_repeated_guarded_header_is_refused(app, name):
    headers, message = request("skills/list")
    pairs = [(name, "other.example"), *(headers | {"origin": "http://localhost"}).items()]
    assert (await post(app, pairs, message))[0] == 400


@pytest.mark.parametrize(("extra", "status"), [(0, 200), (1, 413)])
async def test_a_body_in_pieces_is_limited_exactly(app, extra, status):
    headers, message = request("skills/list")
    body = json.dumps(message).encode().ljust(LIMITS.request_bytes + extra)
    assert (await post(app, headers, (body[:9], body[9:-9], body[-9:])))[0] == status


async def test_another_path_says_where_mcp_is(app):
    assert await post(app, *request("skills/list"), path="/") == (404, "MCP is at /mcp.")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_caller_reaches_the_catalog_on_every_path(catalog, mode):
    class SignedIn(Endpoint):
        async def identify(self, scope, headers):
            return Caller("agent")

    async with http_url(catalog, SignedIn) as url, Client(url, mode=mode) as client:
        await client.read_resource(URI)
        handle = (await client.call_tool("load_skill", {"id": "docs:acme/refunds"})).structured_content["handle"]
        await client.call_tool("call_skill_tool", {"handle": handle, "tool": "echo"})
    assert [call[-1] for call in catalog.calls] == ["agent"] * 3


async def test_a_caller_that_is_refused_gets_nothing(app, catalog):
    async def refuse(*_):
        raise Refusal(401, "Sign in.")

    app.identify = refuse
    assert await post(app, *request("resources/read", uri=URI)) == (401, "Sign in.")
    assert catalog.calls == []


@pytest.mark.parametrize(
    ("text", "url", "loopback"),
    [
        ("80", "http://127.0.0.1:80", True),
        ("LocalHost:80", "http://localhost:80", True),
        ("[::1]:80", "http://[::1]:80", True),
        ("0.0.0.0:80", "http://0.0.0.0:80", False),
        ("[::]:80", "http://[::]:80", False),
        ("127.0.0.1.example:80", "http://127.0.0.1.example:80", False),
    ],
)
def test_an_address_is_parsed(text, url, loopback):
    assert (Address.parse(text).url, Address.parse(text).loopback) == (url, loopback)


@pytest.mark.parametrize("text", ["", ":80", "host", "host:", "65536", "-1", "::1:80", "http://a:80", "٨٠"])
def test_a_malformed_address_is_refused(text):
    with pytest.raises(UsageError, match=r"\[HOST:\]PORT"):
        Address.parse(text)
