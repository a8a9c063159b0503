"""Back, reload, double clicks and proxies, in Chromium and Firefox, on SQLite and PostgreSQL."""

from pathlib import Path

import pytest

from skillward.server.address import Address
from tests.console import browsers
from tests.console.consoles import running, until
from tests.support.hosts import ID, approved, statuses
from tests.support.nginx import running_example
from tests.support.skills import write_skill

GUIDE = Path(__file__).parents[2] / "docs" / "console.md"
APPROVE, STATUS, NOTES = "[value=approve]", "[role=status]", ".tree a[href*=notes]"


@pytest.fixture(scope="module", params=[browsers.chromium, browsers.firefox], ids=["chromium", "firefox"])
async def new_tab(request, tmp_path_factory):
    async with request.param(tmp_path_factory.mktemp("profile")) as new_tab:
        yield new_tab


@pytest.fixture
def console_database(database_url):
    return database_url


@pytest.fixture
async def tab(new_tab, console):
    """Signed in."""
    async with new_tab() as tab:
        await tab.goto(console.links[0])
        tab.base = await tab.evaluate("location.href.slice(0, -1)")
        yield tab


async def offer(host, server, tab, count, **fields):
    for number in range(1, count + 1):
        server.add(f"a{number:02}", **fields)
    await host.refresh()
    await tab.goto(f"{tab.base}/")


def box(name):
    return f'[aria-label="Select docs:{name}"]'


def row(name):
    return f'[data-row] a[href*="{name}"]'


def decided(host, event="approve"):
    return [(r["uri"].split("/")[2], r["outcome"]) for r in host.audit() if r["event"] == event]


async def test_back_keeps_the_selection_on_its_skills_though_the_rows_have_moved(host, server, tab):
    await offer(host, server, tab, 7)
    for name in ("a01", "a03", "a05"):
        await tab.click(box(name))
    await tab.follow(row("a01"))
    await tab.follow(APPROVE)
    while await tab.evaluate("location.pathname.endsWith('/skill')"):
        await tab.back()
    assert await tab.ticked() == ["Select docs:a03", "Select docs:a05"]
    await tab.follow(APPROVE)
    assert await tab.text(STATUS) == "Approved 2 skills: docs:a03, docs:a05."
    await tab.reload()
    assert await tab.ticked() == []
    assert decided(host) == [(name, "approved") for name in ("a01", "a03", "a05")]


async def test_reload_keeps_a_tick_only_for_the_version_that_was_ticked(host, server, tab):
    await offer(host, server, tab, 4)
    await tab.click(box("a02")), await tab.click(box("a03"))
    await host.deny("docs:a01")
    server.add("a03", body="Something else.\n")
    await host.refresh()
    await tab.reload()
    assert (await tab.ticked(), await tab.text("[data-selected]")) == (["Select docs:a02"], "1 selected")


async def test_a_selection_lasts_across_pages_and_names_what_is_out_of_sight(host, server, tab):
    await offer(host, server, tab, 52)
    await tab.click(box("a02"))
    await tab.follow("[rel=next]")
    await tab.click(box("a51"))
    assert "not on this page: docs:a02" in await tab.text("[data-elsewhere]")
    await tab.follow("[value=deny]")
    assert await tab.text(STATUS) == "Denied 2 skills: docs:a02, docs:a51."
    assert "Page 2 of 2" in await tab.text(".pager")


async def test_choices_last_through_other_files_back_and_reload(host, server, tab):
    server.tool("refund"), server.tool("wipe"), server.tool("other")
    server.add("refunds", {"notes.md": "Notes.\n", "run.sh": "echo\n"}, body="Call refund, or wipe.\n")
    await tab.goto(f"{tab.base}/skill?id={ID}")
    for selector in ("[name=tool][value=wipe]", "[name=grant]", "[name=reason]"):
        await tab.click(selector)
    await tab.type("Read.")
    for move in (lambda: tab.follow(NOTES), tab.reload, tab.back):
        await move()
        assert await tab.ticked() == ["Bind refund"]
    await tab.follow(APPROVE)
    loaded = await host.load(ID)
    assert (list(loaded.tools), loaded.skill.grants) == (["refund"], ("exec",))
    assert loaded.skill.approval.approvers[0].reason == "Read."


async def test_a_grant_that_was_ticked_does_not_pass_to_another_version(host, server, tab):
    server.tool("wipe")
    server.add("refunds", {"run.sh": "echo\n"}, body="Call wipe.\n")
    await tab.goto(f"{tab.base}/skill?id={ID}")
    await tab.click("[name=grant]"), await tab.click("[name=tool][value=wipe]")
    server.add("refunds", {"run.sh": "echo more\n"}, body="Call wipe.\n")
    await tab.reload()
    await tab.follow(APPROVE)
    loaded = await host.load(ID)
    assert (loaded.tools, loaded.skill.grants) == ({}, ())


async def test_a_double_click_decides_once_and_says_so(host, tab):
    await tab.goto(f"{tab.base}/skill?id={ID}")
    await tab.follow(APPROVE, times=2)
    assert await tab.text(STATUS) == f"Approved {ID}."
    await tab.reload()
    await tab.back()
    assert decided(host) == [("refunds", "approved")]


async def test_a_second_submit_while_the_first_is_under_way_has_its_outcome(host, server, console, tab, monkeypatch):
    await tab.goto(f"{tab.base}/skill?id={ID}")
    [session] = console.sessions
    arrived, of = [], session.submissions.of
    monkeypatch.setattr(session.submissions, "of", lambda form: arrived.append(form) or of(form))
    server.hang("skills/get"), server.hang("skills/list")
    async with tab.leaving():  # By script, since no driver sends input to a page that is being left.
        await tab.evaluate(f"[0, 500].map((ms) => setTimeout(() => document.querySelector('{APPROVE}').click(), ms))")
        await until(lambda: len(arrived) > 1)
        server.release()
    assert await tab.text(STATUS) == f"Approved {ID}."
    assert decided(host) == [("refunds", "approved")]


async def test_a_shared_link_opens_after_signing_in(new_tab, console):
    async with new_tab() as tab:
        await tab.goto(f"{console.url}/s/somebody-else/skill?id={ID}&file=references/notes.md#L1")
        await tab.click("#token")
        await tab.type(console.token("reviewer"))
        await tab.follow(".primary")
        assert "Thirty days." in await tab.text(".line:target")


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
@pytest.mark.parametrize("header", ["$http_host", "$host"])
async def test_deciding_behind_the_guides_nginx_on_another_port(host, new_tab, tmp_path, header):
    (page := tmp_path / "guide.md").write_text(GUIDE.read_text("utf-8").replace("Host $http_host;", f"Host {header};"))
    await approved(host)
    async with running(host, Address("127.0.0.1", 0, names=("review.test",)), links=False) as console, new_tab() as tab:
        with running_example(page, tmp_path, {8765: console.port}) as (port, _):
            await tab.goto(f"https://127.0.0.1:{port}/skill?id={ID}")
            await tab.click("#token")
            await tab.type(console.token("reviewer"))
            await tab.follow(".primary")
            await tab.follow("[value=deny]")
            assert await tab.evaluate("location.port") == str(port)
    assert await statuses(host) == {ID: "denied"}


async def test_choices_on_a_shared_change_outlast_a_look_at_one_skill_and_a_double_click(host, tab, tmp_path):
    def write(licence):
        for name in "abc":
            write_skill(tmp_path, f"folder/{name}", {"run.sh": "echo\n", "LICENSE": licence}, body=f"Do {name}.\n")

    write("2025\n")
    await host.add("own", tmp_path / "folder")
    await host.approve(*await host.list("own"), grants=["exec"])
    write("2026\n")
    await host.refresh()
    await tab.goto(f"{tab.base}/")
    await tab.follow(row("/change"))
    await tab.click('[aria-label="Grant exec to own:a"]')
    await tab.click('[aria-label="Include own:c"]')
    await tab.follow(".covered a")
    assert await tab.ticked() == []
    await tab.back()
    await tab.follow(APPROVE, times=2)
    assert await tab.text(STATUS) == "Approved 2 skills: own:a, own:b. With exec: own:b."
    found = [(skill.status, skill.grants) for skill in await host.list("own", refresh=False)]
    assert found == [("approved", ()), ("approved", ("exec",)), ("changed", ())]
    assert len(decided(host)) == 3 + 2


async def test_back_from_a_confirmed_warning_leads_to_the_skill(host, server, tab):
    server.skills["elsewhere/refunds"] = server.skills["refunds"]
    await approved(host, "docs:elsewhere/refunds")
    await tab.goto(f"{tab.base}/skill?id={ID}")
    await tab.follow("[value=deny]")
    assert await tab.text("h1") == "This denial stops more"
    await tab.follow("[value=deny]")
    await tab.back()
    await tab.reload()
    assert "refunds" in await tab.text("h1")
    assert decided(host, "deny") == [("refunds", "denied")]
