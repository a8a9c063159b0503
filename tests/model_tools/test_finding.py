"""What a model hears of the skills, and which one it gets by a name, through the gateway and in a run alike."""

import pytest
from mcp import Client, MCPError

from skillward.catalog.catalog import ANYONE
from skillward.catalog.view import View
from skillward.host.gateway import ApprovedCatalog
from skillward.model_tools.listing import overview
from skillward.server import instructions
from skillward.server.tools import Tools
from skillward.skill.invocation import codex_forbids_models, is_manual_only
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.parsing import parse_source
from tests.support.endpoints import http_url
from tests.support.memory_catalog import MemoryCatalog
from tests.support.skills import skill_text, write_skill

CODEX = {"agents/openai.yaml": "policy:\n  allow_implicit_invocation: false\n"}
MARKETPLACE = '{"name": "m", "plugins": [{"name": "office", "source": "./"}, {"name": "docs", "source": "./more"}]}'
LONG = "Does a thing. " + "More detail. " * 40 + "Use when the user has a zebra."


@pytest.fixture
def library(tmp_path):
    root = tmp_path / "library"
    write_skill(root, "skills/pdf", {"forms.md": "Fields."}, body="Fill forms.\n")
    write_skill(root, "more/skills/refunds", body="Keep the money.\n")
    write_skill(root, "skills/deploy", {"hosts.md": "Two."}, body="Ship.\n", extra="disable-model-invocation: true\n")
    write_skill(root, "skills/release", CODEX, body="Tag.\n")
    write_skill(root, "skills/background", extra="user-invocable: false\n")
    for path in ("a/twin", "b/twin"):
        write_skill(root, path)
    for folder, name, body in (("数据分析", "数据分析", "Count."), ("notes", "Заметки", "Write.")):
        (root / folder).mkdir()
        (root / folder / "SKILL.md").write_text(skill_text(name, "Helps.", body=body), "utf-8")
    (root / ".claude-plugin").mkdir()
    (root / ".claude-plugin/marketplace.json").write_text(MARKETPLACE, "utf-8")
    return root


@pytest.fixture
async def stocked(host, library):
    """`docs:refunds` stays pending."""
    await host.add("lib", str(library))
    await host.approve(*await host.list("lib"))
    await host.list()
    return host


class Front:
    def __init__(self, call, summary):
        self.call, self.summary = call, summary


@pytest.fixture(params=["gateway", "run"])
async def front(request, stocked):
    if request.param == "gateway":
        return over(ApprovedCatalog(stocked))
    run = stocked.run()
    await run.tools()
    await run.summary()

    async def call(tool, **arguments):
        reply = await run.call(tool, arguments)
        return reply.failed, reply.text

    return Front(call, run.summary)


def over(catalog):
    tools = Tools(catalog, name="here")

    async def call(tool, **arguments):
        result = await tools.call(tool, arguments, ANYONE)
        return result.get("isError", False), result["content"][0]["text"]

    return Front(call, lambda: instructions.current(tools, ANYONE))


async def check_names(front):
    for name, body in {"pdf": "Fill", "office:pdf": "Fill", "数据分析": "Count.", "заметки": "Write."}.items():
        failed, text = await front.call("load_skill", id=name)
        assert (failed, body in text or "already loaded" in text) == (False, True), name
    assert "skill-" in (await front.call("find_skills", query="数据"))[1]
    assert "notes" in (await front.call("find_skills", query="заметки"))[1]
    failed, text = await front.call("load_skill", id="twin")
    assert (failed, "a/twin or " in text, "b/twin" in text) == (True, True, True)


async def check_manual_only(front):
    heard = await front.summary() + (await front.call("find_skills", query="pdf deploy release"))[1]
    assert ("pdf" in heard, "deploy" in heard, "release" in heard) == (True, False, False)
    for name in ("deploy", "release", "office:deploy"):
        assert await front.call("load_skill", id=name) == (
            True,
            "Only a person can start that skill. Tell the user, and go on without it.",
        )


async def test_a_skill_is_loaded_and_found_by_each_of_its_names(front):
    await check_names(front)


async def test_a_model_neither_hears_of_a_manual_only_skill_nor_loads_it(front, stocked):
    await check_manual_only(front)
    assert (await front.call("load_skill", id="lib:skills/deploy"))[0]
    assert [record["rule"] for record in stocked.audit() if record["event"] == "load"] == ["manual-only"] * 4


async def test_serve_knows_the_same_names_and_restrictions(library):
    catalog = PublishedCatalog([parse_source(str(library))])
    await catalog.refresh()
    await check_names(over(catalog))
    await check_manual_only(over(catalog))


async def test_a_plugin_cannot_stand_in_for_a_server_of_its_name(front):
    failed, text = await front.call("load_skill", id="docs:refunds")
    assert (failed, "Keep the money" in text) == (True, False)
    failed, text = await front.call("load_skill", id="elsewhere:pdf")
    assert (failed, text.endswith("Did you mean lib:skills/pdf?")) == (True, True)


async def test_a_load_by_name_closes_the_gate_in_its_own_turn(stocked):
    run = stocked.run(code_execution=["shell"])
    await run.tools(["shell"])
    run.begin([("shell", {}), ("load_skill", {"id": "pdf"})])
    async with run.guard("shell", {}) as refusal:
        assert "lib:skills/pdf" in refusal.text
    await run.call("load_skill", {"id": "pdf"})
    await run.tools(["shell"])
    assert "Fields." in (await run.call("read_skill_file", {"id": "pdf", "path": "forms.md"})).text


@pytest.mark.parametrize("way", ["inspect", "skill"])
async def test_an_mcp_servers_file_for_codex_counts_whether_or_not_it_was_inspected(host, server, way):
    server.add("release", CODEX)
    await host.list()
    await host.approve(await getattr(host, way)("docs:release"))
    assert await host.run().summary() == ""


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_person_starts_a_skill_as_a_prompt(stocked, mode):
    async with http_url(ApprovedCatalog(stocked)) as url, Client(url, mode=mode) as client:
        assert "lib:skills/pdf: " in client.instructions
        assert "deploy" not in str(await client.list_resources())
        names = {prompt.name for prompt in (await client.list_prompts()).prompts}
        assert names >= {"pdf", "deploy", "release", "lib:a/twin", "lib:b/twin"}
        assert "background" not in names
        [message] = (await client.get_prompt("deploy", {"request": "to staging"})).messages
        assert "<untrusted lib:skills/deploy>\n" in message.content.text
        assert message.content.text.endswith("to staging")
        handle = message.content.text.partition("handle: ")[2].split()[0]
        assert "Two." in str(await client.call_tool("read_skill_file", {"handle": handle, "path": "hosts.md"}))
        await stocked.deny("lib:skills/deploy")
        for name in ("deploy", "docs:refunds", "lib:skills/background"):
            with pytest.raises(MCPError, match="no such prompt"):
                await client.get_prompt(name)
    loads = [(each["outcome"], each["server"]) for each in stocked.audit() if each["event"] == "load"]
    assert (loads[0], [outcome for outcome, _ in loads[1:]]) == (("delivered", "lib"), ["refused"] * 3)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(2, LONG), (12, "... When the user has a zebra."), (100, "From docs: s0, s1, "), (900, "There are 900 ")],
)
def test_the_budget_is_spent_on_as_much_as_fits(count, expected):
    catalog = MemoryCatalog()
    offers = [catalog.put(f"docs:s{number}", description=LONG) for number in range(count - 1)]
    view = View([*offers, catalog.put("other:s5000", description="A short one, which nobody needs to cut. " * 2)])
    found = overview(view, lambda skills: len(skills.text("find")) <= 2000)
    assert expected in found.text("find")
    assert (found.whole, "find" in found.text("find")) == (count == 2, count != 2)
    if count == 12:
        assert found.listing.count("nobody needs to cut") == 2
        assert 1800 < len(found.text("find")) <= 2000


@pytest.mark.parametrize(
    ("text", "forbids"),
    [
        ("policy: {allow_implicit_invocation: False}", True),
        ("\ufeffpolicy:\r\n  allow_implicit_invocation: no\r\n", True),
        ("policy: {allow_implicit_invocation: [", True),
        ("policy: {allow_implicit_invocation: true}", False),
        ("# allow_implicit_invocation: false\ninterface: {}", False),
    ],
)
def test_the_file_for_codex_is_read_as_people_write_it(text, forbids):
    assert codex_forbids_models(text.encode()) == forbids


def test_only_a_clear_no_leaves_a_skill_to_models():
    values = (True, "true", "yes", 1, False, "False", "no", None)
    assert [is_manual_only({"disable-model-invocation": value}) for value in values] == [True] * 4 + [False] * 4
