"""`Retry-After`, from MCP servers, sites and archives."""

from types import SimpleNamespace

import pytest

from skillward import Host, Limits
from skillward.errors import ServerUnreachable
from skillward.sources import pauses
from skillward.sources.mcp.client import McpUpstream
from tests.sources.listings import local
from tests.sources.mcp.ways import each_era, fails
from tests.sources.web import WELL_KNOWN, zipped
from tests.support.hosts import ID, URI, approved, host, server, statuses  # noqa: F401
from tests.support.misbehaving import Misbehaving, Raw
from tests.support.skills import skill_text

NOON = 784900800  # Tuesday, 15 November 1994.


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The clock of the pauses alone. It stands still until a test moves `now`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pauses, "time", SimpleNamespace(monotonic=lambda: clock.now, time=lambda: NOON + clock.now))
    return clock


def busy(status=429):
    return lambda *_: Raw(status=status, headers={"retry-after": "120"})


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": " 120 "}, 120),
        (503, {"retry-after": "Tue, 15 Nov 1994 12:02:00 GMT"}, 120),
        (503, {"retry-after": "Tuesday, 15-Nov-94 12:02:00 GMT"}, 120),
        (503, {"retry-after": "Tue Nov 15 12:02:00 1994"}, 120),
        (429, {"retry-after": "Tue, 15 Nov 1994 11:02:00 GMT", "date": "Tue, 15 Nov 1994 11:00:00 GMT"}, 120),
        (429, {"retry-after": "9" * 5000}, 3600),
        (429, {"retry-after": "Fri, 31 Dec 9999 23:59:59 GMT"}, 3600),
        *((429, {"retry-after": text}, 0) for text in ("0", "-5", "", "soon", "²", "Tue, 15 Nov 1994 11:00:00 GMT")),
        (429, {}, 0),
        (200, {"retry-after": "120"}, 0),
    ],
)
def test_how_long_a_pause_lasts(clock, status, headers, seconds):
    heard = pauses.Pauses(3600)
    heard.hear(status, headers)
    clock.now = max(seconds - 1, 0)
    assert bool(heard.cause()) == bool(seconds)
    clock.now = seconds
    assert not heard.cause()


def test_a_later_reply_does_not_shorten_a_pause(clock):
    heard = pauses.Pauses(3600)
    for seconds in ("120", "1"):
        heard.hear(429, {"retry-after": seconds})
    clock.now = 100
    assert heard.cause().endswith("until 12:02:00 UTC")


@each_era
@pytest.mark.parametrize(("status", "method"), [(429, "server/discover"), (503, "skills/list")])
async def test_no_caller_reaches_a_server_until_its_pause_is_over(clock, era, status, method):
    with Misbehaving(era=era, replies={method: busy(status)}) as paused:
        paused.add("refunds")
        tool = paused.tool("echo")
        async with McpUpstream(paused.source()) as upstream:
            with fails(ServerUnreachable, "retry-later"):
                await upstream.listing()
            paused.replies.clear()
            clock.now = 119
            upstream.restart()
            for attempt in (upstream.listing(), upstream.read(URI), upstream.call(tool, {}), upstream.tools()):
                with fails(ServerUnreachable, "retry-later"):
                    await attempt
            assert paused.log[-1].method == method
            clock.now = 120
            assert len((await upstream.listing()).items) == 1


@pytest.mark.parametrize("method", ["skills/list", "tools/list"])
async def test_a_server_s_pause_is_no_news(clock, host, server, method):  # noqa: F811
    server.tool("echo")
    await approved(host)
    loaded, records = await host.load(ID), len(list(host.audit()))
    server.replies[method] = busy()
    for _ in range(3):
        assert await statuses(host) == {ID: "approved"}
        assert (await host.load(ID)).text == loaded.text
    assert server.log[-1].method == method
    assert "asked for a pause" in host.server("docs").contact.error
    assert [record["outcome"] for record in list(host.audit())[records:]] == ["delivered"] * 3
    clock.now, server.replies = 120, {}
    assert (await statuses(host), host.server("docs").contact.error) == ({ID: "approved"}, None)


@pytest.mark.parametrize(("spelling", "page"), [("site+{}", f"{WELL_KNOWN}/index.json"), ("{}/a.zip", "/a.zip")])
async def test_a_pause_holds_from_the_first_download(clock, web, spelling, page):
    web.pages[page], web.retry_after = 429, "120"
    upstream = local(spelling.format(web.url))
    for _ in range(3):
        with pytest.raises(ServerUnreachable) as caught:
            await upstream.listing()
        assert "until 12:02:00 UTC" in caught.value.for_people()
    assert web.requests == [(page, 429)]
    clock.now, web.pages["/a.zip"] = 120, zipped(("refunds/SKILL.md", skill_text("refunds")))
    web.index(web.skill("refunds"))
    assert len((await upstream.listing()).items) == 1


async def test_a_pause_at_one_skill_s_download_holds_for_its_site_and_is_no_news(clock, web):
    web.index(web.skill("refunds"))
    async with Host(limits=Limits(fresh_min_seconds=0, fresh_max_seconds=0)) as user:
        await user.add("docs", f"site+{web.url}", on_change="stop")
        await approved(user)
        web.index(web.skill("refunds", body="New."))
        web.pages[page := f"{WELL_KNOWN}/refunds/SKILL.md"], web.retry_after = 503, "120"
        web.requests.clear()
        for _ in range(3):
            assert await statuses(user) == {ID: "approved"}
            assert "New." not in (await user.load(ID)).text
        assert web.requests == [(f"{WELL_KNOWN}/index.json", 200), (page, 503)]
        clock.now = 120
        web.skill("refunds", body="New.")
        assert await statuses(user) == {ID: "changed"}
