"""Input at a limit works, and input just past it is refused with the cause, under caps on memory and processor time."""

import base64
import json
import random
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from skillward import Host
from skillward.limits import LIMITS, MIB
from tests.faults.scale import scaled
from tests.support.hosts import ID
from tests.support.processes import SKILLWARD
from tests.support.skills import skill_text, write_skill

QUICKLY = {"CPU": 10}
ROOM = LIMITS.skill_bytes - len(skill_text("refunds"))


def padded_frontmatter(over):
    return "x: " + "y" * (LIMITS.frontmatter_chars + over - skill_text("refunds", extra="x: \n").rindex("---")) + "\n"


SKILLS = {
    "files": (lambda over: {"files": {f"f{n}": "" for n in range(LIMITS.skill_files - 1 + over)}}, "512"),
    "bytes": (lambda over: {"files": {"data": bytes(ROOM + over)}}, "16 MiB"),
    "frontmatter": (lambda over: {"extra": padded_frontmatter(over)}, "65,536"),
    "depth": (lambda over: {"extra": "x: {}{}\n".format(*(sign * (31 + over) for sign in "[]"))}, "32 deep"),
    "quotings": (lambda over: {"extra": "".join(f"k{n}: a: b\n" for n in range(32 + over))}, "invalid YAML"),
}


@pytest.mark.parametrize("limit", SKILLS)
def test_a_skill_at_and_past_each_limit(forks, limit):
    fields, cause = SKILLS[limit]
    for over, folder in enumerate(("at", "past")):
        write_skill("skills", f"{folder}/refunds", **fields(over))
    forks.run("add", "docs", "skills")
    listed = forks.run("list", "--json", caps=QUICKLY)
    assert [(row["id"], row["status"]) for row in json.loads(listed.stdout)] == [("docs:at/refunds", "pending")]
    assert cause in forks.run("servers").stdout


ENTRIES = {
    "512": lambda entry: entry["resources"].extend(
        {**entry["resources"][0], "uri": f"skill://refunds/{n}"} for n in range(511)
    ),
    "16 MiB": lambda entry: entry["resources"][1].update(size=LIMITS.skill_bytes + 1 - entry["resources"][0]["size"]),
    "4,096": lambda entry: entry["resources"][1].update(uri="skill://refunds/".ljust(LIMITS.uri_chars + 1, "a")),
    "1,025": lambda entry: entry["frontmatter"].update(description="a" * 1025),
    "65,536": lambda entry: entry["frontmatter"].update(x="y" * MIB),
}


@pytest.mark.parametrize("cause", ENTRIES)
def test_an_entry_past_a_limit_is_unusable_and_nothing_is_read(forks, server, cause):
    server.add("sound")
    server.entries["refunds"] = ENTRIES[cause]
    forks.run("add", "docs", server.url)
    refunds, sound = json.loads(forks.run("list", "--json", caps=QUICKLY).stdout)
    assert (refunds["status"], sound["status"], server.reads) == ("unusable", "pending", [])
    assert cause in refunds["reason"]


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (("deny", ID, "--reason", "r" * 2001), 2, "2,000"),
        (("add", "a" * 65, "."), 2, "64"),
        (("load", "docs:" + "a/" * 30_000), 1, "no skill"),
        (("load", ID, "a/" * 30_000), 4, "not one of"),
        (("search", "q" * (LIMITS.query_chars + 1)), 2, "2,000"),
        (("lock", "--check", "huge.json"), 1, "256 MiB"),
        (("check", "huge.json"), 1, "256 MiB"),
        (("diff", "huge.json", "huge.json"), 1, "256 MiB"),
        (("add", "--from", "huge.json"), 2, "67,108,864"),
        (("import-card", "huge.json", "--prompt", "deep.json"), 2, "MiB"),
        (("lock", "--check", "deep.json"), 1, "deep.json"),
        (("add", "--from", "deep.json"), 2, "deep.json"),
        (("import-card", "deep.json", "--prompt", "deep.json"), 2, "JSON object"),
        (("check", "deep.json"), 1, "64 levels"),
    ],
    ids=lambda value: " ".join(word[:12] for word in value) if isinstance(value, tuple) else "",
)
async def test_an_argument_or_document_past_a_limit(forks, args, code, cause):
    async with Host() as host:
        await host.add("docs", write_skill("skills", "refunds"))
        await host.approve(*await host.list())
    with open("huge.json", "wb") as huge:
        huge.truncate(LIMITS.document_bytes + 1)
    Path("deep.json").write_text("[" * 100_000 + "]" * 100_000)
    command = forks.run(*args, code=code, caps=QUICKLY)
    assert cause in command.stderr + command.stdout
    assert len(command.stderr) < 1000


@pytest.mark.parametrize("unit", ["-", "sk-", "a.", "://a:"])
def test_a_long_command_is_searched_for_credentials_in_linear_time(forks, unit):
    forks.run("add", "docs", "--", "sh", unit * (120_000 // len(unit)), caps={"CPU": 3})


def numbered(count, kinds, every_other=None):
    return "".join(f"{every_other if every_other and n % 2 else n % kinds}\n" for n in range(count))


LARGE = scaled(MIB, ROOM - 8)
REVISIONS = {
    "every other line": lambda: (numbered(9_999, 9_999), numbered(9_999, 9_999, "x")),
    "repeated lines": lambda: (numbered(9_999, 101), numbered(9_999, 101, "x")),
    "past the diff limit": lambda: (numbered(10_001, 101), numbered(10_001, 103, "x")),
    "one long line": lambda: ("a" * LARGE, "a" * LARGE + "x"),
    "zeros": lambda: ("", "\0" * LARGE + "x"),
    "blank lines": lambda: ("\n" * LARGE, "\n" * LARGE + "x"),
    "every line": lambda: ("y\n" * (LARGE // 2), "x\n" * (LARGE // 2)),
    "open markup": lambda: ("", "](a( `!` <!-- http://" * (LARGE // 21) + "x"),
}


@pytest.mark.parametrize("shape", REVISIONS)
def test_a_hostile_change_is_shown_within_the_caps(forks, shape):
    old, new = REVISIONS[shape]()
    write_skill("skills", "refunds", {"data.md": old})
    forks.admit("docs", "skills")
    forks.run("load", ID, "data.md")
    write_skill("skills", "refunds", {"data.md": new})
    shown = forks.run("show", ID, caps={"CPU": scaled(10, 60)}, seconds=150).stdout
    assert re.search(r"(?m)^\+.*x$", shown)
    assert shape != "blank lines" or len(shown) < 3000


def test_many_skills_of_one_name(forks):
    count = scaled(1_500, 10_000)
    for number in range(count):
        write_skill("skills", f"team{number}/refunds", body=f"Ask team {number % (count // 2)}.\n")
    forks.admit("docs", "skills", caps=QUICKLY)
    forks.run("deny", "docs:team0/refunds", caps=QUICKLY)
    stopped = {key: status for key, status in forks.statuses(caps=QUICKLY).items() if status != "approved"}
    assert stopped == {"docs:team0/refunds": "denied", f"docs:team{count // 2}/refunds": "denied"}  # The same files.
    assert f"{count} skills of docs are named refunds" in forks.run("load", ID, code=2, caps=QUICKLY).stderr
    assert "Same name as" in forks.run("show", "docs:team1/refunds", caps=QUICKLY).stdout


def test_skills_nested_to_the_depth_limit_and_past_it(forks):
    for depth in range(1, LIMITS.folder_depth + 10):
        write_skill("skills", "/".join(["n"] * depth))
    forks.admit("docs", "skills", caps=QUICKLY)
    assert len(forks.statuses(caps=QUICKLY)) == LIMITS.folder_depth
    assert str(LIMITS.folder_depth) in forks.run("servers").stdout


@pytest.fixture(scope="module")
def largest():
    """Exactly 512 files and 16 MiB, most of it in one text at JSON's worst and one blob."""
    files = {"SKILL.md": skill_text("refunds").encode(), "blob.bin": random.Random(0).randbytes(4 * MIB)}
    files |= {f"references/{number}.md": b"%d" % number for number in range(LIMITS.skill_files - 3)}
    return files | {"text.txt": b"\x01" * (LIMITS.skill_bytes - sum(map(len, files.values())))}


ROUTES = scaled(
    [("stdio", "handshake"), ("http", "modern")], [(t, e) for t in ("stdio", "http") for e in ("modern", "handshake")]
)


@pytest.mark.parametrize(("transport", "era"), ROUTES)
async def test_the_largest_skill_loads_through_a_host(server, largest, transport, era):
    server.era, server.skills = era, {"refunds": largest}
    async with Host() as host:
        await host.add("docs", server.source(transport))
        await host.approve(*await host.list())
        review = await host.inspect(ID)
        loaded = await host.load(ID)
        assert {file.path: file.data for file in review.files} == largest
        assert {path: await host.read(loaded, path) for path in ("SKILL.md", *loaded.files)} == largest


@pytest.mark.parametrize(("transport", "era"), ROUTES)
async def test_the_largest_skill_loads_through_the_gateway(forks, server, home, largest, transport, era):
    server.era, server.skills = era, {"refunds": largest}
    async with Host() as host:
        await host.add("docs", server.source(transport))
        await host.approve(*await host.list())
    with ExitStack() as stack:
        target = StdioServerParameters(
            command=SKILLWARD[0], args=[*SKILLWARD[1:], "gateway"], env={"SKILLWARD_HOME": str(home)}
        )
        if transport == "http":
            _, target = stack.enter_context(forks.serving("gateway"))
        async with Client(target, mode="auto" if era == "modern" else "legacy") as client:
            loaded = await client.call_tool("load_skill", {"id": ID})
            folder = f"references/ ({LIMITS.skill_files - 3} files; read this path to list them)"
            assert loaded.structured_content["files"] == ["blob.bin", "text.txt", folder]
            for path in scaled([*list(largest)[:20], "text.txt"], largest):
                (got,) = (await client.read_resource(f"skill://docs/refunds/{path}")).contents
                same = (base64.b64decode(got.blob) if path == "blob.bin" else got.text.encode()) == largest[path]
                assert same, path
