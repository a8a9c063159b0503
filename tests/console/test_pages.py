"""What the pages say."""

import csv
import io
import json
import re

import pytest

from skillward.store.audit import tally as audit_tally
from skillward.store.schema import audit
from tests.console.consoles import PNG, link, until, words
from tests.support.hosts import ID, NOTES, URI, approved, execute
from tests.support.skills import write_skill


def listed(answer):
    return re.findall(r"/skill\?id=docs%3A([^\"&]+)", answer.text)


async def test_the_queue_puts_changed_skills_first_and_filters_and_pages(host, server, reviewer):
    for number in range(60):
        server.add(f"a{number:02}", description=f"Handles Straße {number}.")
    await approved(host)
    await host.deny("docs:a00")
    server.add("refunds", body="New.\n")
    await host.refresh()
    first = await reviewer.page("/")
    assert listed(first) == ["refunds", *(f"a{number:02}" for number in range(1, 50))]
    assert listed(await reviewer.get(link(first, "Next"))) == [f"a{number}" for number in range(50, 60)]
    assert listed(await reviewer.page("/", status="denied", server="docs")) == ["a00"]
    assert listed(await reviewer.page("/", q="STRASSE 17")) == ["a17"]
    assert "No skill matches" in words(await reviewer.page("/", server="other"))


async def test_the_queue_does_not_wait_for_a_server(server, reviewer):
    for method in ("skills/list", "skills/get"):
        server.hang(method)
    asked = len(server.seen("skills/list"))
    assert listed(await reviewer.page("/")) == ["refunds"]
    assert len(server.seen("skills/list")) == asked


@pytest.mark.parametrize("path", ["/", "/skill", "/audit", "/audit.csv"])
@pytest.mark.parametrize(
    "value", ["", "-1", "9" * 5000, "²", "\0", "0001-01-01", "9999-12-31"], ids=lambda v: repr(v[:10])
)
async def test_no_query_breaks_a_page(reviewer, path, value):
    for name in ("page", "line", "before", "since", "until", "actor", "server", "status", "file", "id", "v"):
        assert (await reviewer.page(path, **{"id": ID, name: value})).status_code in (200, 400, 404), name


async def test_moving_between_files_reads_nothing_again_and_notices_a_change(host, server, reviewer):
    notes = link(await reviewer.page("/skill", id=ID), "notes.md")
    records = len(list(host.audit()))
    assert "Thirty days." in words(await reviewer.get(notes))
    assert len(list(host.audit())) == records
    server.skills["refunds"]["SKILL.md"] += "More.\n"
    await host.refresh()
    assert "changed while you were reading" in words(await reviewer.get(notes))


async def test_a_long_file_is_shown_whole_in_pages(server, reviewer):
    server.add("refunds", {"long.txt": "line\n" * 1500 + "x" * 5000 + "END\n"})
    first = await reviewer.page("/skill", id=ID, file="long.txt")
    assert "&v=" in link(first, "Next")
    second = await reviewer.get(link(first, "Next"))
    assert (first.text + second.text).count("<span>line</span>") == 1500
    assert "xEND" in second.text
    assert 'id="L1400"' in (await reviewer.page("/skill", id=ID, file="long.txt", line=1400)).text


async def test_a_file_of_too_many_lines_is_left_to_the_command_line(server, reviewer):
    server.add("refunds", {"long.txt": "\n" * 500_001})
    answer = await reviewer.page("/skill", id=ID, file="long.txt")
    assert "That is 500,001 lines" in words(answer)


async def test_a_file_that_fails_verification_is_not_shown_and_blocks_approval(server, reviewer):
    server.tampered[NOTES] = b"Ninety days.\n"
    answer = await reviewer.page("/skill", id=ID, file="references/notes.md")
    assert "Not verified" in words(answer)
    assert "Ninety" not in answer.text
    assert 'value="approve" disabled' in answer.text


async def test_an_unusable_skill_says_why(server, reviewer):
    server.dynamic.add("refunds")
    assert "generated for each read" in words(await reviewer.page("/skill", id=ID))


async def test_changes_without_lines_are_named(host, server, reviewer):
    server.add("refunds", {"a.png": PNG, "crlf.txt": "a\n", "gone.txt": "Old rule.\n"})
    await host.approve((await host.inspect(ID)).skill)
    server.add("refunds", {"a.png": PNG + b"\xff", "crlf.txt": "a\r\n"})
    text = words(await reviewer.page("/skill", id=ID))
    for expected in ("not UTF-8 text", "Line endings only", "gone.txtremoved", "Old rule."):
        assert expected in text


async def test_a_stray_byte_does_not_hide_a_script_or_its_change(host, server, reviewer):
    server.add("refunds", {"run.sh": b"# caf\xe9\necho one\n"})
    assert "caf\\xe9 2echo one" in words(await reviewer.page("/skill", id=ID, file="run.sh"))
    await host.approve((await host.inspect(ID)).skill)
    server.add("refunds", {"run.sh": b"# caf\xe9\necho two\n"})
    assert re.search("echo one.*echo two", words(await reviewer.page("/skill", id=ID)))


@pytest.mark.parametrize("start", [PNG, b"\0\xff"], ids=["picture", "other"])
async def test_the_bytes_of_a_binary_file_can_be_read(server, reviewer, start):
    server.add("refunds", {"data": start + b"\nWords after it."})
    page = await reviewer.page("/skill", id=ID, file="data")
    assert "Words after it." not in words(page)
    assert "Words after it." in words(await reviewer.get(link(page, "Show its bytes")))


async def test_only_raster_images_are_served(server, reviewer):
    server.add("refunds", {"a.png": PNG, "b.png": "<svg/>", "c.svg": "<svg/>"})
    source = re.search(r'<img src="([^"]+/image[^"]+)"', (await reviewer.page("/skill", id=ID, file="a.png")).text)[1]
    source = source.replace("&amp;", "&")
    image = await reviewer.get(source)
    assert (image.content, image.headers["content-type"]) == (PNG, "image/png")
    for name in ("b.png", "c.svg"):
        assert (await reviewer.get(source.replace("a.png", name))).status_code == 415


async def test_who_loaded_which_version(host, server, console, reviewer):
    old = await approved(host)
    await host.load(ID, actor="build-bot")
    await host.load(ID, actor="build-bot")
    server.add("refunds", body="New.\n")
    new = await approved(host)
    await host.load(ID, actor="help-bot")
    await until(lambda: not audit_tally.AuditTally(console.host._state.store.database).size().uncounted)
    text = words(await reviewer.page("/skill", id=ID))
    assert f"build-bot {old.fingerprint[7:19]} another version 2 loads" in text
    assert f"help-bot {new.fingerprint[7:19]} this version 1 load" in text
    assert "3 loads0 refusals" in words(await reviewer.page("/audit"))


async def test_the_servers_page_shows_the_declaration_findings_and_last_error(server, reviewer):
    server.tampered[NOTES] = b"Ninety days.\n"
    text = words(await reviewer.submit("/servers/check", server="docs"))
    for expected in (server.url, "2026-07-28", "Skills extension", "skills/list", "1 pending", NOTES):
        assert expected in text
    server.stop()
    text = words(await reviewer.submit("/servers/refresh", server="docs"))
    assert "Could not refresh docs" in text
    assert "Last error" in text


async def test_a_check_that_fails_replaces_the_last_result(server, reviewer):
    assert "Checked docs." in words(await reviewer.submit("/servers/check", server="docs"))
    server.stop()
    assert "Could not check docs." in words(await reviewer.submit("/servers/check", server="docs"))
    text = words(await reviewer.page("/servers"))
    assert re.search("docs failing .* The check at .* UTC failed: ", text)
    assert not re.search("found nothing|of the check", text)


async def verified(console, reviewer):
    await reviewer.submit("/audit/verify")
    await until(lambda: not console.state.verifying)
    return words(await reviewer.page("/audit"))


async def test_verifying_shows_an_edited_record(console, reviewer):
    assert "not been verified" in words(await reviewer.page("/audit"))
    assert re.search(r"intact All 3 records .* Last verified at \d+.* by local-user", await verified(console, reviewer))
    with console.host._state.store.database.writing() as connection:
        connection.execute(audit.update().where(audit.c.id == 2).values(detail="not json"))
    text = await verified(console, reviewer)
    assert "broken Record 2 does not match its hash" in text
    assert "not json" in text


async def test_a_record_edited_to_hold_bytes_breaks_only_the_chain(console, reviewer):
    with console.host._state.store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE audit SET uri = x'41', time = x'42', outcome = 'refused' WHERE id = 2")
        connection.exec_driver_sql("DELETE FROM tally_lanes")
    await until(lambda: not audit_tally.AuditTally(console.host._state.store.database).size().uncounted)
    assert "broken" in await verified(console, reviewer)
    assert "b'A'" in (await reviewer.page("/audit.csv")).text
    assert (await reviewer.page("/audit", since="2026-01-01")).status_code == 200


@pytest.mark.parametrize("column", ["actor", "event", "server", "time", "detail"])
async def test_text_that_is_not_utf8_breaks_the_chain_and_leads_to_its_record(host, console, reviewer, column):
    assert "intact" in await verified(console, reviewer)
    execute(host, f"UPDATE audit SET {column} = CAST(x'ff' AS TEXT) WHERE id = 1")
    assert "Hash chainbroken" in await verified(console, reviewer)
    page = await reviewer.get(link(await reviewer.page("/audit"), "See record 1"))
    assert re.search(r'id="record-1">.*damaged', page.text, re.DOTALL)
    assert (await reviewer.page("/audit", event="add")).status_code == 200
    assert len((await reviewer.page("/audit.jsonl")).text.splitlines()) == len(list(host.audit()))


async def test_a_result_that_cannot_be_recorded_still_replaces_the_last_one(host, console, reviewer):
    assert "intact" in await verified(console, reviewer)
    execute(host, "UPDATE audit_lanes SET hash = x'00'")
    assert re.search("Hash chain(broken|unverified)", await verified(console, reviewer))


async def test_a_folder_skill_that_changed_since_the_last_scan_opens_on_what_is_there(host, reviewer, tmp_path):
    write_skill(tmp_path / "skills", "taxes")
    await host.add("team", tmp_path / "skills")
    await host.refresh()
    write_skill(tmp_path / "skills", "taxes", body="A newer step.\n")
    assert "A newer step." in words(await reviewer.page("/skill", id="team:taxes"))


async def test_exports_follow_the_filter_and_hold_no_formula(host, reviewer):
    await host.deny(ID, actor="=1+1", reason="a;@SUM(1)")
    exported = await reviewer.page("/audit.jsonl")
    assert exported.headers["transfer-encoding"] == "chunked"
    assert [json.loads(line) for line in exported.text.splitlines()] == list(host.audit())
    [row] = csv.DictReader(io.StringIO((await reviewer.page("/audit.csv", event="deny")).content.decode("utf-8-sig")))
    assert (row["actor"], row["uri"], json.loads(row["detail"])["reason"]) == ("'=1+1", URI, "a;'@SUM(1)")


@pytest.mark.parametrize(
    ("action", "first", "second", "expected"),
    [
        ("validate", " ", "", "Paste or drop a document"),
        ("compare", "{}", "", "needs a second document"),
        ("compare", "{}", "{\r\n  oops", "B · line 2, column 3"),
        ("against", "{}", "[", "B · line 1, column 2"),
        ("against", '{"n": 1}', '{"type": "object", "required": ["n"]}', "A fits B"),
    ],
)
async def test_the_workbench_explains_itself_and_stores_nothing(host, reviewer, action, first, second, expected):
    records = list(host.audit())
    assert expected in words(await reviewer.submit("/workbench", action=action, first=first, second=second))
    assert list(host.audit()) == records
