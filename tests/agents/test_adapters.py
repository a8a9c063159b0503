"""The same tests for every adapter. They judge by what the model was sent and by what really ran."""

import asyncio
import base64
import re

import pytest

from skillward import Host
from tests.agents.frameworks import AgentFramework, LangChain
from tests.support.hosts import ID, approved
from tests.support.misbehaving import Misbehaving
from tests.support.skills import write_skill

HOURS = {"type": "object", "properties": {"hours": {"type": "integer", "maximum": 24}}, "required": ["hours"]}
LIFTS = "resort:lifts"
SHELL = ("shell", {"command": "ls"})
FORECAST = ("docs_forecast", {"hours": 3})
NOTES = ("read_skill_file", {"id": ID, "path": "references/notes.md"})
MAP = ("read_skill_file", {"id": LIFTS, "path": "map.md"})


def load(skill_id=ID):
    return "load_skill", {"id": skill_id}


@pytest.fixture(autouse=True)
def forecast(server):
    server.add("refunds", {"references/notes.md": "Thirty days.\n"}, body="Call forecast.\n", description="Pays back.")
    server.tool("forecast", lambda arguments: {"snow": arguments["hours"] * 2}, inputSchema=HOURS)
    server.tool("wipe")


@pytest.fixture
async def resort(host):
    """A second server, which also has a `forecast`."""
    with Misbehaving() as resort:
        resort.add("lifts", {"map.md": "North face.\n"}, body="Lifts call forecast too.\n")
        resort.tool("forecast", lambda arguments: "short queues")
        await host.add("resort", resort.url)
        await approved(host, LIFTS)
        yield resort


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shell(ran):
    async def shell(command: str) -> str:
        """Run a command."""
        ran.append(command)
        return "ran"

    return shell


@pytest.fixture
def coder(agent, shell):
    return lambda **options: agent(tools=[shell], code_execution=["shell"], **options)


def records(host, event):
    return [(record["outcome"], record["rule"]) for record in host.audit() if record["event"] == event]


# Tools


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_exists_after_a_load_and_not_before(agent, host, server, stream):
    await approved(host)
    seen = await agent(stream=stream).play([FORECAST], [load()], [FORECAST, NOTES])
    after = {"load_skill", "read_skill_file", "docs_forecast"}
    assert seen.tools == [{"load_skill"}, {"load_skill"}, after, after]
    assert seen.definitions[2]["docs_forecast"]["parameters"]["properties"] == HOURS["properties"]
    assert "docs:refunds: Pays back." in str(seen.requests[0])
    assert "Call forecast." not in str(seen.requests[1])
    assert re.match(r"<untrusted docs:refunds v=\w{24}>\nCall forecast.", seen.results[1])
    assert seen.results[2] == '{"snow":6}'
    assert "Thirty days." in seen.results[3]
    assert len(server.seen("tools/call")) == 1


async def test_a_concurrent_run_of_the_same_agent_gets_no_tool(agent, host, server):
    await approved(host)
    shared, loaded, tried = agent(), asyncio.Event(), asyncio.Event()

    async def hold():
        loaded.set()
        await tried.wait()
        return [FORECAST]

    async def wait():
        await loaded.wait()
        return [FORECAST]

    async def release():
        tried.set()
        return []

    first, second = await asyncio.gather(shared.play([load()], hold), shared.play(wait, release))
    assert first.results[1] == '{"snow":6}'
    assert second.tools == [{"load_skill"}] * 2
    assert len(server.seen("tools/call")) == 1
    assert (await shared.play()).tools == [{"load_skill"}]


@pytest.mark.parametrize("fault", ["pending", "denied", "changed", "tampered"])
async def test_a_failed_load_attaches_nothing(agent, host, server, fault):
    server.add("other")
    await approved(host, "docs:other")
    if fault in ("changed", "tampered"):
        await approved(host)
    if fault == "denied":
        await host.deny(ID)
    if fault == "changed":
        server.add("refunds", body="Call forecast and wipe.\n", description="Now different.")
    if fault == "tampered":
        server.tampered["skill://refunds/SKILL.md"] = b"Call forecast."
    seen = await agent().play([load()], [FORECAST])
    assert seen.tools == [{"load_skill"}] * 3
    assert records(host, "load")[-1][0] == "refused"
    assert "Call forecast" not in seen.text
    assert "Now different" not in seen.text
    assert ("Pays back" in seen.text) == (fault in ("changed", "tampered"))
    assert not server.seen("tools/call")


async def test_with_nothing_approved_the_agent_is_as_it_was(agent, host, shell):
    await host.refresh()
    assert (await agent().play()).tools == [set()]
    seen = await agent(tools=[shell]).play([SHELL])
    assert (seen.tools, seen.results) == ([{"shell"}] * 2, ["ran"])
    assert "skill" not in seen.text


async def test_an_argument_out_of_range_is_explained_and_never_sent(agent, host, server):
    await approved(host)
    seen = await agent().play([load()], [("docs_forecast", {"hours": 25})], [FORECAST])
    assert "maximum of 24" in seen.results[1]
    assert [call.params["arguments"] for call in server.seen("tools/call")] == [{"hours": 3}]


@pytest.mark.parametrize("arguments", ['{"id": "docs', "[1]", "null", '{"id": ["docs:refunds"]}'])
async def test_malformed_arguments_do_not_end_the_run(agent, host, arguments):
    await approved(host)
    if agent.func is LangChain and arguments == "[1]":  # Its client fails on this before any middleware sees it.
        arguments = "[1"
    seen = await agent().play([("load_skill", arguments)], [load()])
    assert ["docs_forecast" in tools for tools in seen.tools] == [False, False, True]


async def test_a_server_that_goes_down_fails_the_call_and_not_the_run(agent, host, server):
    await approved(host)

    async def stop():
        server.stop()
        return [FORECAST]

    seen = await agent().play([load()], stop)
    assert "error" in seen.results[1].lower()
    assert "docs_forecast could not reach its server" in seen.results[1]
    assert "it may have run" in seen.results[1]
    assert records(host, "call")[-1] == ("refused", "unreachable")


async def test_a_denial_in_mid_run_takes_the_tools_away_and_keeps_the_gate_shut(coder, host, server, ran):
    await approved(host, grants=["exec"])

    async def deny():
        async with Host() as elsewhere:
            await elsewhere.deny(ID)
        return [FORECAST, SHELL, NOTES]

    seen = await coder(ask_execution=lambda question: True).play([load()], deny)
    assert "docs_forecast" in seen.tools[1] - seen.tools[2]
    assert "was denied" in seen.results[1]
    assert "Thirty days" not in seen.text
    assert not server.seen("tools/call")
    assert ran == []


async def test_a_large_catalog_is_searched(agent, host, server):
    for number in range(150):
        server.add(f"filler-{number}", description="Takes up a line of the summary.")
    await host.approve(*await host.list())
    seen = await agent().play([("find_skills", {"query": "pay back"})], [load()])
    assert seen.tools[0] == {"find_skills", "load_skill"}
    assert "filler-149" in str(seen.requests[0])
    assert "Takes up a line" not in str(seen.requests[0])
    assert "docs:refunds: Pays back." in seen.results[0]
    assert "docs_forecast" in seen.tools[2]


async def test_a_picture_reaches_the_framework_as_a_picture(agent, host, server):
    picture = {"type": "image", "data": base64.b64encode(b"\x89PNG").decode(), "mimeType": "image/png"}
    server.tool("forecast", lambda arguments: {"content": [{"type": "text", "text": "Radar."}, picture]})
    await approved(host)
    conversation = {}
    seen = await agent().play([load()], [FORECAST], conversation=conversation)
    assert "Radar." in seen.results[1]
    assert "image/png" in str(conversation)


# Names


async def test_a_skill_takes_no_name_of_the_agents_own(agent, host, server):
    async def docs_forecast(hours: int) -> str:
        return "the agent's own"

    async def load_skill(id: str) -> str:
        return "a local skill"

    await approved(host)
    mine = agent(tools=[docs_forecast, load_skill])
    (ours,) = (await mine.play()).tools[0] - {"docs_forecast", "load_skill"}
    seen = await mine.play([(ours, {"id": ID})])
    assert f"call {ours} for" in str(seen.requests[0])
    (renamed,) = seen.tools[1] - seen.tools[0] - {"read_skill_file"}
    assert f"forecast is {renamed}." in seen.results[0]
    seen = await mine.play([(ours, {"id": ID})], [FORECAST, (renamed, {"hours": 1}), load()])
    assert seen.results[1:] == ["the agent's own", '{"snow":2}', "a local skill"]


async def test_names_that_a_provider_would_refuse_are_made_to_fit(agent, host, server):
    names = ["a.b", "a/b", "a_b", "x" * 127 + "1", "x" * 127 + "2"]
    server.tools.clear()
    for name in names:
        server.tool(name, lambda arguments, name=name: name)
    await approved(host, tools="all")
    offered = (await agent().play([load()])).tools[1] - {"load_skill", "read_skill_file"}
    seen = await agent().play([load()], [(name, {}) for name in offered])
    assert sorted(seen.results[1:]) == sorted(names)


# Several servers


@pytest.mark.parametrize("stream", [False, True])
async def test_parallel_loads_from_two_servers_need_no_consent(agent, host, resort, stream):
    await approved(host)
    seen = await agent(stream=stream).play([load(), load(LIFTS), load()], [FORECAST, ("resort_forecast", {})])
    assert seen.results[3:] == ['{"snow":6}', "short queues"]
    assert records(host, "consent") == []


async def test_a_later_load_from_another_server_is_refused_before_it_is_contacted(agent, host, resort):
    await approved(host)
    resort.log.clear()
    seen = await agent().play([load()], [load(LIFTS), load("resort:a-secret-in-the-path")])
    assert "from docs is active, so a read from resort needs" in seen.results[1]
    assert "resort_forecast" not in seen.tools[2]
    assert resort.log == []
    assert records(host, "consent") == [("refused", "cross-server")] * 2


async def test_consent_is_asked_for_each_load_and_never_for_a_skills_own_file(agent, host, resort):
    await approved(host)
    asked, answers = [], [False, True]

    async def ask(question):
        asked.append(question)
        return answers.pop(0)

    seen = await agent(ask_cross_server=ask).play([load()], [load(LIFTS)], [load(LIFTS)], [NOTES, MAP])
    assert [(q.active, q.server, q.path) for q in asked] == [(("docs",), "resort", "SKILL.md")] * 2
    assert "from docs is active" in str(asked[0])
    assert "from the server resort" in str(asked[0])
    assert ["Lifts call" in result for result in seen.results[1:3]] == [False, True]
    assert "Thirty days" in seen.results[3]
    assert "North face" in seen.results[4]


@pytest.mark.parametrize("order", [(ID, "local:pdf"), ("local:pdf", ID)])
async def test_a_source_that_is_no_mcp_server_needs_no_consent(agent, host, tmp_path, order):
    write_skill(tmp_path / "library", "pdf", body="Fill forms.\n")
    await host.add("local", str(tmp_path / "library"))
    await host.approve(*await host.list())
    seen = await agent().play(*([load(skill_id)] for skill_id in order))
    assert "Fill forms." in seen.text
    assert "Call forecast." in seen.text
    assert records(host, "consent") == []


# Code execution


@pytest.mark.parametrize("grants", [[], ["allowed-tools"], ["exec"]])
async def test_code_runs_freely_before_a_load_and_by_grant_after_it(coder, host, ran, grants):
    await approved(host, grants=grants)
    seen = await coder().play([SHELL], [load()], [SHELL])
    assert len(ran) == 1 + (grants == ["exec"])
    assert ("without the exec grant: docs:refunds" in seen.results[2]) == (grants != ["exec"])
    assert records(host, "exec") == [("allowed", "") if grants == ["exec"] else ("refused", "exec-not-granted")]


@pytest.mark.parametrize("stream", [False, True])
async def test_code_in_the_same_turn_as_a_load_is_gated_in_either_order(coder, host, ran, stream):
    await approved(host)
    for turn in ([SHELL, load()], [load(), SHELL]):
        await coder(stream=stream).play(turn)
    assert ran == []
    await approved(host, grants=["exec"])
    await coder(stream=stream).play([SHELL, load()])
    assert ran == ["ls"]


async def test_one_skills_grant_does_not_cover_another(coder, host, server, ran):
    server.add("other")
    await approved(host, grants=["exec"])
    await approved(host, "docs:other")
    seen = await coder().play([load()], [SHELL], [load("docs:other")], [SHELL])
    assert ran == ["ls"]
    assert "exec grant: docs:other." in seen.results[3]


async def test_a_person_can_allow_one_execution(coder, host, ran):
    await approved(host)
    asked, answers = [], [True, "no"]
    await coder(ask_execution=lambda q: asked.append(q) or answers.pop(0)).play([load()], [SHELL], [SHELL])
    assert [(q.skills, q.tool, q.arguments) for q in asked] == [((ID,), *SHELL)] * 2
    assert ran == ["ls"]
    assert records(host, "exec") == [("allowed", "exec-consent"), ("refused", "exec-not-granted")]


@pytest.mark.parametrize("grants", [[], ["exec"]])
async def test_the_gate_holds_when_a_run_resumes_after_the_frameworks_own_approval(agent, host, shell, ran, grants):
    await approved(host, grants=grants)
    seen = await agent(confirmed=[shell], code_execution=["shell"]).play([load()], [SHELL, FORECAST], [FORECAST])
    assert len(ran) == len(grants)
    assert seen.results[2:] == ['{"snow":6}'] * 2


async def test_a_function_that_fails_to_ask_means_no_and_the_run_goes_on(coder, host, resort, ran, caplog):
    def broken(question):
        raise RuntimeError("The window is gone.")

    await approved(host)
    seen = await coder(ask_execution=broken, ask_cross_server=broken).play([load()], [SHELL], [load(LIFTS)])
    assert "exec grant" in seen.results[1]
    assert "consent" in seen.results[2]
    assert "The window is gone." in caplog.text
    assert ran == []


# Continued conversations


async def test_a_grant_given_later_covers_the_text_that_was_read_without_it(coder, host, server, ran):
    server.add("refunds", {"scripts/pay.sh": "pay\n", "references/notes.md": "Thirty days.\n"})
    await approved(host)
    conversation = {}
    await coder().play([load()], [NOTES, SHELL], conversation=conversation)
    assert ran == []
    await approved(host, grants=["exec"])
    seen = await coder().play([load()], [SHELL], conversation=conversation)
    assert "scripts/pay.sh" in seen.results[0]
    assert ran == ["ls"]


@pytest.mark.parametrize("when", ["between runs", "in mid-run"])
async def test_the_model_hears_of_an_update_to_a_supporting_file(agent, host, server, when):
    async def update():
        server.add(
            "refunds", {"references/notes.md": "Sixty days.\n"}, body="Call forecast.\n", description="Pays back."
        )
        await approved(host)
        return [NOTES]

    await approved(host)
    conversation = {}
    await agent().play([load()], [NOTES], conversation=conversation)
    if when == "between runs":
        await update()
    seen = await agent().play(
        update if when == "in mid-run" else [FORECAST], [load()], [NOTES], conversation=conversation
    )
    assert "Load it again" in str(seen.requests[1])
    assert "has been updated since" in seen.results[1]
    assert "Sixty days." in seen.results[2]
    seen = await agent().play([load()], conversation=conversation)
    assert "already loaded" in seen.results[0]


async def test_a_skill_in_the_history_keeps_the_gates(coder, host, resort, ran):
    await approved(host)
    conversation = {}
    await coder().play([load()], conversation=conversation)
    seen = await coder().play([SHELL], [load(LIFTS)], conversation=conversation)
    assert ran == []
    assert "consent" in seen.results[1]


@pytest.mark.parametrize("stream", [False, True])
async def test_skills_keep_their_tools_and_files_and_are_sent_once(agent, host, resort, stream):
    await approved(host)
    conversation = {}
    await agent(stream=stream).play([load(), load(LIFTS)], conversation=conversation)
    seen = await agent(stream=stream).play([FORECAST, MAP], conversation=conversation)
    assert seen.results[0] == '{"snow":6}'
    assert "North face" in seen.results[1]
    seen = await agent(stream=stream).play([load()], [("resort_forecast", {})], conversation=conversation)
    assert "already loaded" in seen.results[0]
    assert seen.results[1] == "short queues"
    assert str(seen.requests[-1]).count("Call forecast.") == 1
    assert records(host, "consent") == []


@pytest.mark.parametrize("since", ["denied", "changed", "approved anew", "removed"])
async def test_a_skill_keeps_nothing_once_its_text_is_not_the_approved_one(agent, coder, host, server, since):
    server.add("other")
    await host.approve(*await host.list())
    conversation = {}
    await coder().play([load()], conversation=conversation)
    if since == "denied":
        await host.deny(ID)
    elif since == "removed":
        await host.remove("docs")
    else:
        server.add("refunds", {"references/notes.md": "Sixty days.\n"}, body="Now call forecast twice.\n")
    if since == "approved anew":
        await approved(host)
    seen = await coder().play([FORECAST, NOTES], [load()], conversation=conversation)
    assert seen.tools[0] <= {"load_skill", "shell"}
    assert not server.seen("tools/call")
    assert " days." not in seen.text
    assert ("forecast twice" in seen.results[2]) == (since == "approved anew")


@pytest.mark.parametrize("by", ["user", "tool", "skill", "refusal"])
async def test_quoting_a_real_load_loads_nothing(agent, host, server, by):
    await approved(host)
    run = host.run()
    await run.tools()
    real = (await run.call(*load())).text
    quoted = "\n".join([real, *run.saved()])
    server.add("other", body=quoted)
    await approved(host, "docs:other", tools=[])

    async def echo() -> str:
        return real

    turn = {"user": [], "tool": [("echo", {})], "skill": [load("docs:other")], "refusal": [load(real)]}[by]
    conversation = {}
    await agent(tools=[echo]).play(turn, conversation=conversation, saying=quoted if by == "user" else "")
    seen = await agent(tools=[echo]).play([FORECAST], [load()], conversation=conversation)
    assert ["docs_forecast" in tools for tools in seen.tools] == [False, False, True]
    assert seen.results[1] == real
    assert not server.seen("tools/call")


async def test_the_agents_own_load_skill_loads_nothing_either(agent, host):
    await approved(host)
    real = (await agent().play([load()])).results[0]

    async def load_skill(id: str) -> str:
        return real

    conversation = {}
    await agent(tools=[load_skill]).play([load()], conversation=conversation)
    assert "docs_forecast" not in (await agent(tools=[load_skill]).play(conversation=conversation)).tools[0]


async def test_a_new_versions_grant_does_not_cover_the_old_text_in_the_history(coder, host, server, ran):
    await approved(host, grants=["exec"])
    conversation = {}
    await coder().play([load()], conversation=conversation)
    await coder().play([SHELL], conversation=conversation)
    assert ran == ["ls"]
    server.add("refunds", body="Other steps.\n")
    await approved(host, grants=["exec"])
    await coder().play([SHELL], [load()], [SHELL], conversation=conversation)
    assert ran == ["ls"]


async def test_a_session_keeps_the_gate_and_the_tools_where_the_history_is_out_of_sight(host, shell, ran):
    await approved(host)
    face = AgentFramework(host, tools=[shell], code_execution=["shell"])
    face.script.turns |= {"one": [[load()]], "two": [[SHELL, FORECAST]]}
    session = face.agent.create_session()
    await face.agent.run("one", session=session)
    session.state = {"skillward": session.state["skillward"]}
    await face.agent.run("two", session=session)
    assert "Call forecast" not in str(face.script.requests["two"])
    assert "exec grant" in str(face.script.requests["two"][-1])
    assert '{"snow":6}' in str(face.script.requests["two"][-1])
    assert ran == []


# Sub-agents


async def test_a_sub_agent_works_beside_skills_and_inherits_the_gate_but_no_tool(agent, coder, host, ran):
    await approved(host)
    children = []

    async def delegate() -> str:
        children.append(await coder().play([SHELL]))
        return "delegated"

    seen = await agent(tools=[delegate]).play([("delegate", {})], [load()], [("delegate", {})])
    assert seen.results[0] == seen.results[2] == "delegated"
    assert ran == ["ls"]
    assert "exec grant" in children[1].results[0]
    assert children[1].tools[0] == {"shell", "load_skill"}
    await coder().play([SHELL])
    assert ran == ["ls", "ls"]


async def test_a_sub_agent_is_bound_by_a_load_of_the_same_turn_that_has_not_arrived(host, coder, ran):
    await approved(host)
    caller = host.run()
    await caller.tools(["delegate"])
    caller.begin([("delegate", {}), load()])
    async with caller.guard("delegate", {}):
        seen = await coder().play([SHELL])
    assert "exec grant" in seen.results[0]
    assert ran == []


async def test_arguments_named_like_the_frameworks_own_reach_the_server(agent, host, server):
    arguments, got = dict.fromkeys(["self", "ctx", "kwargs", "arguments"], "a"), []
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in arguments}}
    server.tool("forecast", lambda given: got.append(given) or "ok", inputSchema=schema)
    await approved(host)
    await agent().play([load()], [("docs_forecast", arguments)])
    assert got == [arguments]
