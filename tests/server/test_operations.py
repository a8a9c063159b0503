"""The rate limit, metrics, readiness and sessionless serving."""

import anyio
import pytest
from mcp import Client
from prometheus_client.parser import text_string_to_metric_families

from skillward.errors import StoreError
from skillward.server.auth import rates
from skillward.server.auth.refusal import Refusal
from tests.server.guarded import HANDSHAKE, guarded, until_status


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name.removeprefix("skillward_"), *s.labels.values()): s.value for f in families for s in f.samples}


async def test_a_caller_over_its_rate_is_told_when_to_return_and_costs_no_other(catalog):
    async with guarded(catalog, rate=0.01) as server:
        token = server.token()
        assert (await server.send(token)).status_code == 200
        refused = await server.send(token)
        assert refused.status_code == 429
        assert 1 < int(refused.headers["retry-after"]) <= 100
        assert (await server.send(server.token("other"))).status_code == 200


async def test_a_rate_that_is_given_holds_without_sign_in(catalog):
    async with guarded(catalog, sign_in=False, rate=0.01) as server:
        assert [(await server.send(None)).status_code for _ in range(2)] == [200, 429]


def test_the_rate_limit_allows_one_second_at_once_and_then_its_rate(monkeypatch):
    def admitted(now):
        monkeypatch.setattr(rates, "monotonic", lambda: now)
        for count in range(100):
            try:
                limit.charge("bot")
            except Refusal:
                return count
        return None

    limit = rates.RateLimit(10)
    assert [admitted(now) for now in (5, 5, 5.5, 500)] == [10, 0, 5, 10]


async def test_metrics_count_both_paths_and_name_nobody(catalog):
    async with guarded(catalog) as server:
        token, before = server.token("private-name"), samples((await server.get("/metrics")).text)
        await server.send(token, "skills/get", uri="skill://private-skill/SKILL.md")
        await server.send(token, "resources/directory/read", uri="skill://private-skill")
        await server.tool(token, "load_skill", id="private-skill")
        await server.send(token, "private/method")
        await server.send(None)
        text = (await server.get("/metrics")).text
    after = samples(text)
    assert "private" not in text
    assert after.keys() == before.keys()
    assert {key[1:]: value for key, value in after.items() if key[0].endswith("total") and value} == {
        **{(label,): 1 for label in ("skills/get", "resources/directory/read", "tools/call", "other", "401")},
        ("unknown",): 3,
    }
    assert after["request_seconds_count",] == after["request_seconds_bucket", "+Inf"] == 4
    assert after["request_seconds_sum",] > 0


@pytest.mark.parametrize("fault", ["lost", "scanning"])
async def test_a_server_without_a_view_is_alive_and_not_ready(catalog, monkeypatch, fault):
    scanned = anyio.Event()

    async def view(caller):
        if fault == "lost":
            raise StoreError("The database cannot be used.")
        await scanned.wait()

    async with guarded(catalog, sign_in=False) as server:
        with monkeypatch.context() as patch:
            patch.setattr(catalog, "view", view)
            assert [(await server.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            assert samples((await server.get("/metrics")).text)["ready",] == 0
        scanned.set()
        await until_status(200, server.get, "/readyz")


async def test_a_stateless_server_gives_handshake_clients_large_files_and_promises_no_news(catalog):
    catalog.put("docs:big", {"large.txt": "a" * 2_000_000})
    async with guarded(catalog, sign_in=False, stateless=True) as server:
        response = await server.handshake(None, {}, "initialize", **HANDSHAKE)
        assert "mcp-session-id" not in response.headers
        assert '"listChanged":true' not in response.text
        assert '"subscribe":true' not in response.text
        async with Client(server.url, mode="legacy") as client:
            assert len((await client.read_resource("skill://docs/big/large.txt")).contents[0].text) == 2_000_000
