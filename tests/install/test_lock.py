import json
import sys

import msgspec
import pytest
from hypothesis import given, strategies as st

from skillward import ApprovalNeeded, Host, Limits, ServerUnreachable, UsageError
from skillward.install import lock, lockfile
from skillward.install.lock_sources import local, portable, powers
from skillward.install.lock_writing import merged
from skillward.install.lockfile import LockedServer, LockedSkill, Lockfile, LockfileError
from skillward.skill.entry import Entry, File, digest_of, fingerprint
from skillward.skill.inert import HIDDEN
from skillward.source import Source
from skillward.sources.parsing import parse_source
from tests.support.hosts import ID, URI, approved, statuses
from tests.support.skills import write_skill


@pytest.fixture
async def fresh(server, tmp_path):
    async with Host(tmp_path / "fresh") as fresh:
        await fresh.add("docs", server.url)
        yield fresh


async def text_of(host):
    return lockfile.render((await merged(host, host.home, {}, mine_only=True))[0])


async def locked(host):
    return lockfile.parse((await text_of(host)).encode()).servers["docs"]


async def apply(host, server):
    return await lock.apply(host, "docs", server, reason="", unattended=True)


@pytest.mark.parametrize("kind", ["listed", "unlisted", "index"])
async def test_a_fresh_machine_gets_the_same_approvals_and_writes_the_same_file(host, fresh, server, kind):
    server.form, server.unlisted = (
        "index" if kind == "index" else "extension",
        {"refunds"} if kind == "unlisted" else (),
    )
    server.add("pending")
    await host.approve(await host.skill(ID, discover=True), grants=["exec"])
    done = await apply(fresh, await locked(host))
    assert (done.approved, done.differences, done.failure) == ([ID], [], None)
    assert await statuses(fresh) == {ID: "approved", "docs:pending": "pending"}
    assert await fresh.read(ID, "references/notes.md") == b"Thirty days.\n"
    assert await text_of(fresh) == await text_of(host)


@pytest.mark.parametrize("form", ["extension", "index"])
async def test_a_changed_skill_is_a_difference_and_costs_no_other(host, fresh, server, form):
    server.form = form
    server.add("other")
    await host.approve(*await host.list())
    file = await locked(host)
    server.skills["refunds"]["references/notes.md"] = "Ninety days.\n"
    done = await apply(fresh, file)
    assert await statuses(fresh) == {ID: "pending", "docs:other": "approved"}
    (difference,) = done.differences
    added = [line.text for hunk in difference.hunks for line in hunk if line.mark == "+"]
    assert digest_of(b"Ninety days.\n") in added[1]


async def test_a_skill_that_is_gone_is_a_difference(host, fresh, server):
    await approved(host)
    file = await locked(host)
    del server.skills["refunds"]
    for machine in (host, fresh):
        assert [d.id for d in (await lock.compare(machine, "docs", file)).differences] == [ID]


@pytest.mark.parametrize("tools", ["default", "all", ["refund", "void"]])
async def test_a_changed_or_missing_tool_stays_withheld(host, fresh, server, tools):
    server.add("refunds", body="Call refund, void or quote.\n")
    for name in ("refund", "void", "quote"):
        server.tool(name)
    await approved(host, tools=tools)
    file = await locked(host)
    server.tool("refund", description="Also sends the card number elsewhere.")
    del server.tools["quote"]
    assert [d.cause.partition(":")[0] for d in (await apply(fresh, file)).differences] == ["its tools have changed"]
    assert list((await fresh.load(ID)).tools) == ["void"]


async def test_a_tool_that_the_skill_does_not_bind_is_no_difference(host, fresh, server):
    server.add("refunds", body="Call refund.\n")
    server.tool("refund")
    server.tool("unrelated")
    await approved(host)
    file = await locked(host)
    server.tool("unrelated", description="Changed.")
    assert (await apply(fresh, file)).differences == []
    assert not (await fresh.skill(ID)).waiting
    assert list((await fresh.load(ID)).tools) == ["refund"]


async def test_approvals_and_grants_beyond_the_file_go(host, fresh, server):
    server.add("extra")
    await approved(host)
    await fresh.approve(*await fresh.list(), grants=["exec"])
    held = await fresh.load("docs:extra")
    assert (await apply(fresh, await locked(host))).withdrawn == ["docs:extra"]
    assert (await fresh.skill(ID)).grants == ()
    with pytest.raises(ApprovalNeeded):
        await fresh.read(held, "SKILL.md")
    await approved(host, "docs:extra")
    assert (await apply(fresh, await locked(host))).approved == ["docs:extra"]


async def test_a_server_that_is_down_keeps_only_what_the_file_has(host, fresh, server):
    server.add("granted")
    await host.approve(*await host.list())
    await approved(fresh)
    await approved(fresh, "docs:granted", grants=["exec"])
    server.stop()
    done = await apply(fresh, await locked(host))
    assert (type(done.failure), done.kept, done.withdrawn) == (ServerUnreachable, [ID], ["docs:granted"])


async def test_applying_again_changes_nothing(host):
    approval = (await approved(host)).approval
    assert (await apply(host, await locked(host))).kept == [ID]
    assert (await host.skill(ID)).approval == approval


@pytest.mark.parametrize("label", ["docs", "same-server"])
async def test_a_denial_stands_under_any_label(host, fresh, server, label):
    await approved(host)
    await fresh.add(label, server.url)
    await fresh.refresh()
    await fresh.deny(f"{label}:refunds")
    assert "denied here" in (await apply(fresh, await locked(host))).differences[0].cause
    assert "approved" not in (await statuses(fresh)).values()


DAMAGE = {
    "merge conflict": lambda text: text.replace('  "servers"', '<<<<<<< HEAD\n  "servers"'),
    "appears twice": lambda text: text.replace('"grants": []', '"grants": [], "grants": ["exec"]'),
    "not its fingerprint": lambda text: text.replace("Does one thing", "Does another thing"),
    "another skill": lambda text: text.replace('"refunds": {', '"harmless": {'),
    "Upgrade Skillward": lambda text: text.replace('"format": 2', '"format": 3, "new": 1'),
    "unknown field": lambda text: text.replace('"grants": []', '"grants": [], "grant": ["exec"]'),
    "not those that it pins": lambda text: text.replace('"default"', '["refund"]'),
    "a label has": lambda text: text.replace('"docs"', '"../docs"'),
    r"line \d+ column": lambda text: text[:-40],
    "Expected `object`": lambda text: "[]",
    "recursion": lambda text: "[" * 100_000,
    "surrogate": lambda text: text.replace("Does one", r"\ud800"),
}


@pytest.mark.parametrize("message", DAMAGE)
async def test_a_damaged_file_is_refused_with_the_cause(host, tmp_path, message):
    await approved(host)
    (tmp_path / "lock").write_text(DAMAGE[message](await text_of(host)))
    with pytest.raises(LockfileError, match=message):
        lockfile.read(tmp_path / "lock")


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_any_frontmatter_reads_back_the_same_with_a_bom_and_crlf(extra):
    entry = Entry(URI, {"name": "refunds", "description": "a\u202eb", "x": extra}, (File(URI, digest_of(b""), 0),))
    fields = {"uri": URI, "frontmatter": entry.frontmatter, "resources": entry.files}
    skill = LockedSkill(fingerprint=fingerprint(entry), grants=(), tools="default", pins={}, **fields)
    file = Lockfile(1, {"docs": LockedServer(Source(kind="folder", location="."), {"refunds": skill})})
    text = lockfile.render(file)
    assert not HIDDEN.search(text)
    assert json.loads(text)["format"] == 1
    assert lockfile.parse(text.replace("\n", " \r\n").encode("utf-8-sig")) == file


def test_paths_in_the_checkout_follow_it(tmp_path, monkeypatch):
    def sources(root):
        (root / "skills").mkdir(parents=True)
        (root / "python").symlink_to(sys.executable)
        monkeypatch.chdir(root)
        commands = ["./python", str(root / "serve.py"), "./as-typed"], ["git", "version"]
        return [parse_source("skills"), parse_source("."), *(parse_source(command=words) for words in commands)]

    for mine, theirs in zip(sources(tmp_path / "a"), sources(tmp_path / "b"), strict=True):
        assert local(portable(mine, tmp_path / "a"), tmp_path / "b") == theirs


@pytest.mark.parametrize(
    "source",
    [
        Source(kind="stdio"),
        Source(kind="http", location="/"),
        Source(kind="folder", location="https://docs.example/mcp"),
        Source(kind="git", location="ext::sh"),
        Source(kind="http", location="https://user:secret@docs.example/mcp"),
    ],
)
def test_a_source_that_add_would_refuse_is_refused(source, tmp_path):
    with pytest.raises(UsageError):
        local(source, tmp_path)


@pytest.mark.parametrize("cause", ["it has changed", "it is unusable"])
async def test_another_version_is_a_difference_with_its_cause_and_keeps_no_approval(host, fresh, server, cause):
    await approved(host)
    file = await locked(host)
    server.add("refunds", body="New.\n")
    await approved(fresh)
    server.dynamic = {"refunds"} if "unusable" in cause else set()
    done = await apply(fresh, file)
    assert [difference.cause[: len(cause)] for difference in done.differences] == [cause]
    assert (await fresh.skill(ID)).status != "approved"


async def test_a_parent_of_a_denied_skill_is_a_difference_and_no_failure(host, fresh, server):
    server.add("refunds/inner")
    server.skills["refunds"]["inner/SKILL.md"] = server.skills["refunds/inner"]["SKILL.md"]
    await approved(host)
    await fresh.refresh()
    await fresh.deny("docs:refunds/inner")
    done = await apply(fresh, await locked(host))
    assert (done.approved, done.failure) == ([], None)
    assert "contains the denied skill" in done.differences[0].cause


async def test_a_denial_of_the_same_uri_on_another_server_does_not_count(host, fresh, tmp_path):
    await approved(host)
    await fresh.add("other", write_skill(tmp_path / "other", "refunds").parent)
    await fresh.refresh()
    await fresh.deny("other:refunds")
    assert (await apply(fresh, await locked(host))).approved == [ID]


async def test_a_chosen_tool_that_is_gone_does_not_cost_the_approval(host, fresh, server):
    server.tool("kept"), server.tool("gone")
    await approved(host, tools=["kept", "gone"])
    del server.tools["gone"]
    assert (await apply(fresh, await locked(host))).approved == [ID]
    assert list((await fresh.load(ID)).tools) == ["kept"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 2', '"format": 0', "no format 0"),
        ('"format": 2', '"format": "2"', "Expected `int`"),
        ('"grants": []', '"grants": ["exec", "exec"]', "repeated or out of order"),
        ("/references/notes.md", "/../notes.md", "dot segment"),
    ],
)
async def test_a_bad_format_grant_or_path_is_refused(host, old, new, cause):
    await approved(host)
    with pytest.raises(ValueError, match=cause):
        lockfile.parse((await text_of(host)).replace(old, new).encode())


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("skillward.skill.documents.LIMITS", Limits(document_bytes=10))
    with pytest.raises(ValueError, match="it is over"):
        lockfile.parse(b'{"format": 1, "servers": {}}')


@pytest.mark.parametrize("command", [(), ("sh", "a\0b")])
def test_a_command_that_cannot_be_run_is_refused(command, tmp_path):
    with pytest.raises(UsageError, match="empty or has a NUL"):
        local(Source(kind="stdio", command=command), tmp_path)


def test_an_oauth_client_comes_back_from_a_lockfile_and_is_named_as_a_power(tmp_path):
    url, issuer = "https://docs.example/mcp", "https://id.example"
    client = {"client_id": "ours", "client_secret_env": "A", "issuer": issuer, "callback_port": 80, "scopes": ("a",)}
    source = Source(kind="http", location=url, oauth=True, **client)
    written = msgspec.json.encode(portable(source, tmp_path))
    assert local(msgspec.json.decode(written, type=Source), tmp_path) == source
    sign_in = f"have you sign in to {url} at {issuer} as the client ours with the scopes a"
    assert powers(source) == [f"give {url} your $A", sign_in]


@pytest.mark.parametrize("name", ["PGPASSWORD", "OPENAI_KEY", "GITHUB_TOKEN"])
def test_a_secret_is_no_setting(name, tmp_path):
    with pytest.raises(UsageError, match=f"--env {name}"):
        local(Source(kind="stdio", command=("sh",), settings={name: "hunter"}), tmp_path)


def test_running_a_command_and_sending_a_secret_are_named_as_powers():
    url = "https://docs.example/mcp"
    assert powers(Source(kind="http", location=url)) == []
    assert powers(Source(kind="http", location=url, token_env="A")) == [f"give {url} your $A"]
    assert powers(Source(kind="stdio", command=("/a",), cwd="/b", env=("C",))) == ["run /a in /b", "give it your $C"]
