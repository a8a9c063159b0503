"""Signing in once, and staying signed in without a person."""

import asyncio
import socket
import stat
import webbrowser

import httpx2
import pytest
from msgspec.structs import replace

from skillward.errors import ServerUnreachable, UsageError
from skillward.source import Source
from skillward.sources.mcp import oauth
from skillward.sources.mcp.client import McpUpstream
from skillward.sources.mcp.oauth import sign_in
from tests.sources.mcp.authorizing import authorizing
from tests.sources.mcp.ways import fails
from tests.support.processes import free_port


@pytest.fixture
def authority(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda url: pytest.fail("a browser was opened"))
    with authorizing() as authority:
        yield authority


@pytest.fixture
def source(authority):
    return Source(kind="http", location=authority.url, oauth=True)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "credentials" / "docs"


@pytest.fixture
async def browser():
    visits = []

    async def visit(url):
        async with httpx2.AsyncClient(follow_redirects=True) as client:
            await client.get(url)

    async def open_url(url):
        visits.append(asyncio.create_task(visit(url)))

    yield open_url
    await asyncio.gather(*visits)


async def hello(source, folder):
    async with McpUpstream(source, credentials=folder, label="docs") as upstream:
        return await upstream.read("note://hello")


async def test_without_tokens_it_says_to_log_in(authority, source, folder):
    for credentials in (folder, None):
        with fails(ServerUnreachable, "sign-in-needed") as caught:
            await hello(source, credentials)
        assert "`skillward login docs`" in str(caught.value)
    assert (authority.sign_ins, authority.clients) == (0, {})


async def test_one_sign_in_serves_later_clients_from_private_files(authority, source, folder, browser):
    await sign_in(source, folder, browser)
    assert await hello(source, folder) == await hello(source, folder) == b"Hello."
    assert authority.sign_ins == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


async def test_a_running_client_picks_up_a_sign_in(source, folder, browser):
    async with McpUpstream(source, credentials=folder) as upstream:
        with fails(ServerUnreachable, "sign-in-needed"):
            await upstream.declaration()
        await sign_in(source, folder, browser)
        assert await upstream.read("note://hello") == b"Hello."


async def test_an_expired_token_is_refreshed_once_for_all_clients(authority, source, folder, browser):
    await sign_in(source, folder, browser)
    authority.access.clear()
    assert await asyncio.gather(*(hello(source, folder) for _ in range(3))) == [b"Hello."] * 3
    assert (authority.sign_ins, len(authority.access)) == (1, 1)


async def test_a_revoked_sign_in_says_to_log_in_again(authority, source, folder, browser):
    await sign_in(source, folder, browser)
    async with McpUpstream(source, credentials=folder) as upstream:
        await upstream.read("note://hello")
        authority.access.clear()
        authority.refresh.clear()
        with fails(ServerUnreachable, "sign-in-needed"):
            await upstream.read("note://hello")
    assert authority.sign_ins == 1


async def test_a_declined_sign_in_keeps_the_earlier_tokens(authority, source, folder, browser):
    await sign_in(source, folder, browser)
    authority.declines = True
    with pytest.raises(ServerUnreachable, match="declined"):
        await sign_in(source, folder, browser)
    assert await hello(source, folder) == b"Hello."


async def test_tokens_do_not_go_to_a_label_s_new_address(source, folder, browser, server):
    await sign_in(source, folder, browser)
    async with McpUpstream(server.source(oauth=True), credentials=folder) as upstream:
        await upstream.listing()
    assert not any("authorization" in request.headers for request in server.log)


async def test_signing_in_needs_a_live_server_with_oauth(server, folder, browser):
    with pytest.raises(UsageError):
        await sign_in(server.source(), folder, browser)
    with fails(ServerUnreachable, "sign-in-failed"):
        await sign_in(Source(kind="http", location=server.url, oauth=True), folder, browser)
    with fails(ServerUnreachable, "unreachable"):
        await sign_in(Source(kind="http", location=f"http://127.0.0.1:{free_port()}/", oauth=True), folder, browser)


@pytest.fixture
def closed():
    """A service without dynamic registration."""
    with authorizing(registers=False) as authority:
        yield authority


def ours(authority, secret=None, **fields):
    port = authority.register_by_hand(secret)
    return Source(kind="http", location=authority.url, oauth=True, client_id="ours", callback_port=port, **fields)


async def test_a_service_without_registration_says_how_to_name_a_client(closed, folder, browser):
    with pytest.raises(ServerUnreachable, match="--client-id ID --callback-port PORT"):
        await sign_in(Source(kind="http", location=closed.url, oauth=True), folder, browser)


@pytest.mark.parametrize("secret", [None, "s3cret-of-the-client"], ids=["public", "confidential"])
async def test_a_client_registered_by_hand_signs_in_and_refreshes(closed, folder, browser, secret, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", secret or "")
    source = ours(closed, secret, client_secret_env=secret and "CLIENT_SECRET", scopes=("skills", "files:read"))
    with fails(ServerUnreachable, "sign-in-needed"):
        await hello(source, folder)
    await sign_in(source, folder, browser)
    closed.access.clear()
    assert await hello(source, folder) == b"Hello."
    assert [token.scopes for token in closed.access.values()] == [["skills", "files:read"]]
    assert (closed.sign_ins, list(closed.clients)) == (1, ["ours"])
    for file in folder.iterdir():
        assert (stat.S_IMODE(file.stat().st_mode), b"s3cret" in file.read_bytes()) == (0o600, False)


async def test_a_client_that_cannot_sign_in_names_the_option_to_check(closed, folder, browser, monkeypatch):
    source = ours(closed, "the-right-secret", client_secret_env="CLIENT_SECRET")
    with pytest.raises(ServerUnreachable, match="variable CLIENT_SECRET"):
        await sign_in(source, folder, browser)
    monkeypatch.setenv("CLIENT_SECRET", "the-wrong-secret")
    with pytest.raises(ServerUnreachable, match="--client-secret-env") as caught:
        await sign_in(source, folder, browser)
    assert "the-wrong-secret" not in caught.value.for_people()
    with socket.create_server(("127.0.0.1", source.callback_port)), pytest.raises(ServerUnreachable, match="in use"):
        await sign_in(source, folder, browser)


async def test_a_secret_goes_to_a_service_on_another_host_only_if_a_person_names_it(
    closed, folder, browser, monkeypatch
):
    monkeypatch.setenv("CLIENT_SECRET", "s3cret")
    assert oauth._machine("https://login.example/a") != oauth._machine("https://mcp.example/a")
    monkeypatch.setattr(oauth, "_machine", str)  # Both are on loopback here, so let their paths tell them apart.
    source, issuer = ours(closed, "s3cret", client_secret_env="CLIENT_SECRET"), closed.url.removesuffix("/mcp")
    with pytest.raises(UsageError, match=f"names '{issuer}/?' as its sign-in service.*--issuer"):
        await sign_in(source, folder, browser)
    assert closed.sign_ins == 0
    await sign_in(replace(source, issuer=issuer), folder, browser)
    assert await hello(source, folder) == b"Hello."


async def test_a_client_stays_with_the_service_where_it_first_signed_in(closed, authority, folder, browser):
    await sign_in(ours(closed), folder, browser)
    with pytest.raises(ServerUnreachable, match="--issuer"):
        await sign_in(ours(authority), folder, browser)
    assert authority.sign_ins == 0
    await sign_in(moved := ours(authority, issuer=authority.url.removesuffix("/mcp")), folder, browser)
    assert await hello(moved, folder) == b"Hello."
