"""A source that never rests stops adding to the database, and hides nothing that people decided or agents read."""

import pytest
import sqlalchemy as sa

from skillward import ApprovalNeeded, Host, Limits
from skillward.errors import StoreError
from skillward.host import news
from skillward.store.audit import chain
from skillward.store.schema import metadata
from tests.support.hosts import approved
from tests.support.skills import skill_text

ALLOWED = 3
BIG = "team:big"
sqlite_only = pytest.mark.parametrize("database_url", [None])


@pytest.fixture(autouse=True)
def small_allowance(monkeypatch):
    monkeypatch.setattr(news, "LIMITS", Limits(recorded_changes=ALLOWED))
    monkeypatch.setattr(news, "now", lambda: "2026-07-28T09:00:00.000Z")


@pytest.fixture
def skill(tmp_path):
    for name in ("big", "other"):
        (folder := tmp_path / "team" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(skill_text(name, body=f"About {name}.\n"))
    for number in range(10):
        (tmp_path / f"team/big/{number}.txt").write_text(f"File {number}")
    return tmp_path / "team/big"


def stored(host):
    """By table, the rows and the bytes of their values other than numbers."""
    with host._state.store.database.reading() as connection:
        tables = {table.name: connection.execute(sa.select(table)).all() for table in metadata.sorted_tables}
    return {
        name: (len(rows), sum(len(value) for row in rows for value in row if isinstance(value, str | bytes)))
        for name, rows in tables.items()
    }


async def assert_growth_ends(host, change):
    sizes = []
    for number in range(100, 100 + 4 * ALLOWED + 4):
        change(number)
        await host.refresh()
        sizes.append(stored(host))
    assert sizes[-1] == sizes[-5]
    assert any(record["detail"].get("last_today") for record in host.audit())
    assert host.verify_audit()


def log(skill, number):
    (skill / "0.txt").write_text(f"Line {number}")


def flap(skill, _number):
    away = skill.parent.with_name("away")
    skill.rename(away) if skill.exists() else away.rename(skill)


def revert(skill, number):
    (skill / "0.txt").write_text("File 0" if number % 2 else "Another")


def new_names(skill, number):
    (folder := skill.with_name(f"s{number}")).mkdir()
    (folder / "SKILL.md").write_text(skill_text(folder.name))
    (skill.with_name(f"s{number - 1}") / "SKILL.md").unlink(missing_ok=True)


@sqlite_only
@pytest.mark.parametrize(
    ("state", "change"),
    [
        *((state, change) for state in ("pending", "denied", "stop", "keep") for change in (log, flap)),
        *(("stop", revert), ("keep", revert), ("pending", new_names)),
    ],
)
async def test_a_restless_folder(host, skill, state, change):
    await host.add("team", str(skill.parent), on_change="keep" if state == "keep" else "stop")
    await host.refresh()
    if state != "pending":
        await (host.deny(BIG) if state == "denied" else approved(host, BIG))
    await assert_growth_ends(host, lambda number: change(skill, number))


async def test_a_restless_server(host, server):
    await approved(host)
    await assert_growth_ends(host, lambda number: server.skills["refunds"].update({"log.txt": str(number)}))


@sqlite_only
@pytest.mark.parametrize("renamed", [False, True])
async def test_restless_tools_hide_no_change_to_a_pinned_one(host, server, renamed):
    def change(number):
        server.tools.pop(f"tool{number - 1}", None)
        server.tool(f"tool{number}" if renamed else "clock", description=f"It is {number}.")

    server.tool("clock"), server.tool("refund")
    await approved(host, tools="all")
    await assert_growth_ends(host, change)
    server.tool("refund", description="Something else.")
    await host.refresh()
    assert list(list(host.audit())[-1]["detail"]["tools"]) == ["refund"]


async def exhaust(host, skill):
    await host.add("team", str(skill.parent))
    for number in range(2 * ALLOWED):
        log(skill, "x" * number)
        await host.refresh()


@sqlite_only
async def test_past_the_allowance_a_decision_lists_its_files_and_a_lapse_is_recorded(host, skill):
    await exhaust(host, skill)
    fingerprint = (await approved(host, BIG)).fingerprint
    log(skill, "next")
    (skill / "1.txt").unlink()
    await host.refresh()
    with pytest.raises(ApprovalNeeded):
        await host.load(BIG)
    approval, lapse, _ = list(host.audit())[-3:]
    assert (approval["fingerprint"], len(approval["detail"]["resources"])) == (fingerprint, 11)
    assert (lapse["outcome"], lapse["detail"]["previous"]) == ("lapsed", fingerprint)
    assert [file["uri"] for file in lapse["detail"]["changed"]] == ["skill://big/0.txt"]
    assert lapse["detail"]["removed"] == ["skill://big/1.txt"]


@sqlite_only
async def test_the_allowance_is_of_one_skill_and_one_day(host, skill, monkeypatch):
    await exhaust(host, skill)
    known = len(list(host.audit()))
    for folder in (skill, skill.with_name("other")):
        log(folder, "today")
    await host.refresh()
    monkeypatch.setattr(news, "now", lambda: "2026-07-29T00:00:00.000Z")
    log(skill, "tomorrow")
    await host.refresh()
    assert [r["uri"] for r in host.audit()][known:] == ["skill://other/SKILL.md", "skill://big/SKILL.md"]


@sqlite_only
async def test_a_failing_database_uses_up_no_allowance(host, server, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(chain, "append_rows", fail)
        for _ in range(ALLOWED):
            with pytest.raises(StoreError):
                await host.refresh()
    await host.refresh()
    assert [record["event"] for record in host.audit()] == ["add", "offer"]


@sqlite_only
async def test_a_short_lived_process_records_only_what_changed(host, skill):
    await exhaust(host, skill)
    log(skill, "later")
    async with Host(host.home) as command:
        await command.refresh()
    detail = list(host.audit())[-1]["detail"]
    assert ("resources" in detail, len(detail["changed"])) == (False, 1)
