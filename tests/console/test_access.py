"""Signing in, roles, and the guards on every request."""

import html
import signal
import subprocess
from datetime import timedelta
from urllib.parse import urlencode

import httpx2
import pytest

from skillward.console.app import ROUTES
from skillward.server.address import Address
from skillward.store.schema import tokens
from tests.console.consoles import PNG, fields, running, words
from tests.support.hosts import ID, statuses
from tests.support.processes import SKILLWARD, skillward

READS, DECIDES = {"reviewer", "auditor"}, {"reviewer"}
ALLOWED = {
    ("GET", "/"): READS,
    ("GET", "/skill"): READS,
    ("GET", "/change"): READS,
    ("GET", "/skill/image"): READS,
    ("POST", "/decide"): DECIDES,
    ("GET", "/servers"): READS,
    ("GET", "/machines"): READS,
    ("GET", "/policy"): READS,
    ("POST", "/servers/refresh"): DECIDES,
    ("POST", "/servers/check"): DECIDES,
    ("GET", "/audit"): READS,
    ("GET", "/audit.jsonl"): READS,
    ("GET", "/audit.csv"): READS,
    ("POST", "/audit/verify"): READS,
    ("GET", "/workbench"): READS,
    ("POST", "/workbench"): READS,
}
NAMED = Address("127.0.0.1", 0, names=("review.test",))
PUBLIC = Address("0.0.0.0", 0, names=("review.test",))


@pytest.mark.parametrize("address", [Address("127.0.0.1", 0), PUBLIC], ids=["loopback", "shared"])
@pytest.mark.parametrize("role", ["reviewer", "auditor", "agent", "revoked", "nobody"])
async def test_each_role_on_each_route(host, server, role, address):
    assert ALLOWED.keys() == ROUTES.keys()
    server.add("refunds", {"a.png": PNG})
    await host.refresh()
    async with running(host, address, links=False) as console:
        insider = await console.holder_of(console.token("reviewer", "insider"))
        version = (await insider.page("/skill", id=ID)).text.partition("&amp;v=")[2][:24]
        query = {"id": ID, "v": version, "file": "a.png"}
        form = {"skill": await insider.version(), "action": "approve", "server": "docs"}
        token = "skw_unknown" if role == "nobody" else console.token(role.replace("revoked", "reviewer"), "caller")
        client = await console.holder_of(token, authorization=f"Bearer {token}")
        if role == "revoked":
            console.tokens.revoke("caller", actor="test")
        if role in ("agent", "nobody"):
            client.base, client.csrf = insider.base, insider.csrf

        for (method, path), allowed in ALLOWED.items():
            answer = await (client.page(path, **query) if method == "GET" else client.submit(path, **form))
            expected = 200 if role in allowed else 403 if role == "auditor" else 401
            if role in READS and path == "/workbench" and address is PUBLIC:
                expected = 404
            assert answer.status_code == expected, (method, path)
            assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
            assert answer.headers["cache-control"] == "no-store"
            assert expected != 401 or "refunds" not in answer.text.replace(html.escape(urlencode(query)), "")
    assert await statuses(host) == {ID: "approved" if role == "reviewer" else "pending"}
    assert [r["actor"] for r in host.audit() if r["event"] == "approve"] == ["caller"] * (role == "reviewer")


async def test_an_auditor_is_offered_no_decision(console):
    auditor = await console.holder_of(console.token("auditor"))
    for answer in (await auditor.page("/"), await auditor.page("/skill", id=ID)):
        assert "refunds" in answer.text
        assert not fields(answer, "action")


async def test_the_url_signs_in_once(console):
    assert (await console.client().get("/sign-in?code=wrong")).status_code == 401
    assert (await console.local_user()).welcome.status_code == 200
    again = (await console.local_user()).welcome
    assert (again.status_code, "set-cookie" in again.headers) == (401, False)


async def test_a_new_url_goes_only_to_the_terminal_and_never_replaces_an_unused_one(console):
    stranger = console.client()
    await stranger.post("/sign-in", data={"link": "new"})
    assert len(console.links) == 1
    await console.local_user()
    answer = await stranger.post("/sign-in", data={"link": "new"})
    assert len(console.links) == 2
    assert console.links[1].partition("=")[2] not in answer.text
    assert (await console.local_user()).welcome.status_code == 200


async def test_the_url_leads_to_the_page_that_asked_for_it(console):
    client = console.client()
    assert (await client.get(f"/skill?id={ID}")).status_code == 401
    assert (await client.get(console.links[0])).url.params["id"] == ID


@pytest.mark.parametrize("wanted", ["//other.test/", "https://other.test/", "/\\other.test", "/sign-out", "/\n/", ""])
async def test_signing_in_leads_only_to_a_page_of_the_console(host, wanted):
    async with running(host, NAMED, links=False) as console:
        form = {"token": console.token("auditor"), "wanted": wanted}
        assert (await console.client().post("/sign-in", data=form, follow_redirects=False)).headers["location"] == "/"


async def test_the_cookie_is_worthless_outside_its_own_path(console, reviewer):
    cookie = reviewer.welcome.history[0].headers["set-cookie"]
    assert {f"Path={reviewer.base}", "HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    auditor = await console.holder_of(console.token("auditor"))
    thief = console.client(cookie=cookie.partition(";")[0])
    codes = [(await thief.get(f"{base}/")).status_code for base in ("", auditor.base, reviewer.base)]
    assert codes == [401, 401, 200]


async def test_expiry_ends_an_open_session(console):
    client = await console.holder_of(console.token("reviewer"))
    assert (await client.page("/")).status_code == 200
    with console.host._state.store.database.writing() as connection:
        connection.execute(tokens.update().values(expires="2001-01-01T00:00:00+00:00"))
    assert (await client.page("/")).status_code == 401
    late = await console.holder_of(console.token("reviewer", "late", timedelta(seconds=-1)))
    assert late.welcome.status_code == 401


async def test_signing_out_ends_the_session_for_any_copy_of_its_cookie(console, reviewer):
    copy = console.client(cookie=f"skillward={reviewer.cookies['skillward']}")
    assert (await copy.get(f"{reviewer.base}/")).status_code == 200
    await reviewer.submit("/sign-out")
    assert (await copy.get(f"{reviewer.base}/")).status_code == 401


@pytest.mark.parametrize(
    ("headers", "csrf", "status"),
    [
        ({}, "", 403),
        ({}, "wröng", 403),
        ({"origin": "https://other.test"}, None, 403),
        ({"origin": "http://127.0.0.1:1"}, None, 403),
        ({"origin": "null"}, None, 403),
        ({"host": "rebound.test"}, None, 421),
        ({"x-forwarded-for": "192.0.2.1"}, None, 401),
    ],
)
async def test_a_forged_decision_changes_nothing(host, reviewer, headers, csrf, status):
    form = {"csrf": reviewer.csrf if csrf is None else csrf, "action": "approve", "skill": await reviewer.version()}
    assert (await reviewer.post(f"{reviewer.base}/decide", data=form, headers=headers)).status_code == status
    assert await statuses(host) == {ID: "pending"}


@pytest.mark.parametrize("address", [NAMED, PUBLIC], ids=["proxied", "public"])
async def test_a_shared_console_checks_host_and_origin_and_has_no_workbench(host, address):
    async with running(host, address, links=False) as console:
        token = console.token("reviewer")

        async def sign_in(host_header, origin, site="same-origin"):
            headers = {"host": host_header, "origin": origin, "sec-fetch-site": site}
            return await console.client().post(
                "/sign-in", data={"token": token}, headers=headers, follow_redirects=False
            )

        assert "Secure" in (await sign_in("review.test", "https://review.test")).headers["set-cookie"]
        assert (await sign_in("127.0.0.1:8765", "https://review.test")).status_code == 303
        assert (await sign_in("review.test", "https://review.test:8443")).status_code == 303
        assert "--allow-origin" in (await sign_in("review.test", "https://review.test:8443", "same-site")).text
        assert (await sign_in("review.test:8443", "https://review.test:9443")).status_code == 403
        assert (await sign_in("review.test", "http://localhost:3000")).status_code == 403
        assert (await sign_in("other.test", "https://other.test")).status_code == 421
        assert (await console.client().get("/sign-in?code=")).status_code == 401
        client = await console.holder_of(token)
        assert "Workbench" not in words(client.welcome)
        assert (await client.page("/workbench")).status_code == 404


async def test_an_undeclared_proxy_turns_off_the_url_and_the_workbench(console):
    assert (await console.client(via="1.1 proxy").get(console.links[0])).status_code == 401
    client = await console.holder_of(console.token("reviewer"), via="1.1 proxy")
    assert [(await client.page(path)).status_code for path in ("/", "/workbench")] == [200, 404]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"token=" + b"a" * 70_000, 413), (b"token=%ff", 400), (b"\xff", 400)],
    ids=["large", "escaped", "raw"],
)
async def test_a_bad_form_is_refused(console, body, status):
    assert (await console.client().post("/sign-in", content=body)).status_code == status


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--http", "0.0.0.0:0"], "--sign-in"),
        (["--http", "0.0.0.0:0", "--sign-in"], "--allow-host"),
        (["--http", "0", "--allow-host", "review.test"], "--sign-in"),
    ],
)
def test_the_command_refuses_to_be_shared_by_accident(options, remedy):
    assert remedy in skillward("console", *options, code=2).stderr


def test_the_command_prints_a_url_that_works_and_stops_at_a_signal():
    command = [*SKILLWARD, "console", "--http", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with httpx2.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
                assert "No servers yet" in client.get(process.stdout.readline().strip()).text
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[0], process.returncode) == ("", 0)
        finally:
            process.kill()
