import json

import pytest

from skillward.check.mentions import Mentions
from skillward.check.server import check_call, check_source
from skillward.errors import ServerUnreachable
from skillward.skill.entry import Entry
from skillward.source import Source
from tests.support.misbehaving import INDEX, Misbehaving, Raw
from tests.support.peers import peer
from tests.support.processes import serving
from tests.support.skills import write_skill

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


@pytest.fixture
def server():
    with Misbehaving(form="both", page_size=2) as running:
        for name in "abcde":
            running.add(name, {"notes.md": name})
        yield running


@pytest.fixture
def folder(tmp_path):
    write_skill(tmp_path, "demo", {"docs/a b.md": "é\r\n", "logo.png": b"\x89PNG\0\xff"}, body="[a](docs/a%20b.md)")
    return tmp_path


async def rules(source):
    return [found.rule for found in await check_source(source)]


async def test_every_file_on_every_page_is_read_and_no_tool_is_called(server):
    server.tool("wipe", inputSchema={"type": "object", "additionalProperties": False})
    assert await rules(server.source()) == []
    assert set(server.reads) == {INDEX, *(f"skill://{n}/{f}" for n in "abcde" for f in ("SKILL.md", "notes.md"))}
    assert server.seen("tools/call") == []


async def test_one_bad_entry_or_reply_hides_no_other_fault(server):
    server.entries["a"] = lambda entry: entry.update(resources=7)
    server.tampered["skill://e/notes.md"] = "E"
    server.replies["resources/read"] = lambda ask, _: {"contents": []} if "/b/notes" in ask.params["uri"] else None
    assert await rules(server.source()) == ["entry-malformed", "server-fault", "digest-mismatch"]


async def test_over_nested_entry_costs_no_other(server):
    server.entries["a"] = lambda entry: entry["frontmatter"].update(deep=json.loads("[" * 70 + "]" * 70))
    server.tampered["skill://b/notes.md"] = "B"
    assert {"entry-malformed", "digest-mismatch"} <= set(await rules(server.source()))


async def test_index_that_is_not_json_has_its_line(server):
    server.tampered[INDEX] = '{\n"skills": [,]}'
    [found] = await check_source(server.source())
    assert (found.rule, found.file, found.line) == ("json-syntax", INDEX, 2)


async def test_skill_found_through_the_index_alone_is_read(server):
    server.form = "index"
    server.tampered["skill://a/SKILL.md"] = "---\nname: a\ndescription: Other.\n---\n"
    assert await rules(server.source()) == ["one-form", "frontmatter-mismatch", "body-empty"]


async def test_served_secret_is_an_error(server):
    server.add("a", {".env": "A=b"})
    assert await rules(server.source()) == ["secret-file"]


async def test_server_that_goes_away_is_not_a_finding(server):
    server.replies["resources/read"] = lambda ask, _: None if ask.params["uri"] == INDEX else Raw(cut=True)
    with pytest.raises(ServerUnreachable):
        await check_source(server.source("stdio"))


async def test_tool_is_called_only_when_asked_and_with_valid_arguments(server):
    server.tool("get", lambda _: "Traceback (most recent call last):", inputSchema=SCHEMA)

    async def check(data, call):
        return [found.rule for found in await check_call(server.source(), "get", ("a.json", data), None, call)]

    assert await check(b'{"order_id": "1"}', False) == []
    assert await check(b"{}", True) == ["arguments-invalid"]
    assert server.seen("tools/call") == []
    assert await check(b'{"order_id": "1"}', True) == ["result-stack-trace"]
    assert len(server.seen("tools/call")) == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sdk", {"one-form", "schema-open", "schema-unbounded"}), ("fastmcp", {"one-form", "schema-unbounded"})],
)
async def test_peer_gets_only_true_findings(folder, name, expected):
    with peer(name, folder, "stdio") as source:
        assert set(await rules(source)) == expected


async def test_our_own_server_and_its_folder_have_no_faulty_skill(folder):
    write_skill(folder, "demo/inner")
    with serving("serve", folder) as url:
        found = await check_source(Source(kind="http", location=url))
    assert [f for f in found if f.severity == "error" or f.file != "tools/list"] == []
    assert await rules(Source(kind="folder", location=str(folder))) == []


@pytest.mark.parametrize(
    ("text", "reported"),
    [
        ("Start with get_orders.", True),
        ("Start with `getOrder`.", True),
        ("Use the `fetch_invoice` tool.", True),
        ("Pass `order_id` to `get_order`, then read `total_cents`.", False),
        ("With the GitHub MCP server, use the `create_issue` tool.", False),
        ("Call `plt_show()`:\n```python\nget_orders()\n```", False),
        ("Use the `read_file` tool.", False),
        ("Run scripts/get_orders.py.", False),
    ],
)
def test_name_in_prose(text, reported):
    mentions = Mentions({"get_order": {"name": "get_order", "inputSchema": SCHEMA}})
    entry = Entry("skill://a/SKILL.md", {"name": "a", "allowed-tools": "read_file"}, ())
    advice = [found.message.rpartition("; ")[2] for found in mentions.findings(entry, text, "")]
    assert advice == ["the nearest is 'get_order'"] * reported
