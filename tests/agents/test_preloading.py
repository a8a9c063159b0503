"""`preload=True`, in every adapter."""

import agent_framework
import pytest

from tests.agents.frameworks import AgentFramework, LangChain, PydanticAI
from tests.agents.test_adapters import FORECAST, LIFTS, NOTES, SHELL, forecast, load, ran, records, resort, shell  # noqa: F401
from tests.support.hosts import ID, approved

ASKING = "about refunds, which pays me back"


@pytest.fixture(autouse=True)
async def catalog(host, server, forecast):  # noqa: F811
    server.add("maps", description="Draws the slopes.", body="Draw north up.\n")
    await host.approve(*await host.list())


async def test_a_plain_request_has_its_skill_at_once_and_for_the_whole_conversation(agent, host):
    conversation = {}
    seen = await agent(preload=True).play([FORECAST, load("docs:maps")], saying=ASKING, conversation=conversation)
    first = str(seen.requests[0])
    assert ["Call forecast." in first, "Pays back." in first, "Draws the slopes." in first] == [True, False, True]
    assert seen.results[0] == '{"snow":6}'
    assert "Draw north up." in seen.results[1]
    assert records(host, "load") == [("delivered", "")] * 2

    seen = await agent(preload=True).play([FORECAST, NOTES, load()], conversation=conversation)
    assert seen.results[0] == '{"snow":6}'
    assert "Thirty days." in seen.results[1]
    assert "already loaded" in seen.results[2]
    assert str(seen.requests[-1]).count("Call forecast.") == 1

    await host.deny(ID)
    seen = await agent(preload=True).play(saying=ASKING, conversation=conversation)
    assert "Call forecast." not in seen.text
    assert "docs_forecast" not in seen.tools[0]


async def test_only_the_option_and_the_users_own_words_preload(agent, host):
    async def echo() -> str:
        return ASKING

    await agent().play(saying=ASKING)
    conversation = {}
    await agent(preload=True, tools=[echo]).play([("echo", {})], saying="of no skill", conversation=conversation)
    await agent(preload=True, tools=[echo]).play(conversation=conversation)
    assert records(host, "load") == []


async def test_a_preloaded_skill_closes_the_gates_as_any_other(agent, resort, shell, ran):  # noqa: F811
    seen = await agent(preload=True, tools=[shell], code_execution=["shell"]).play([SHELL, load(LIFTS)], saying=ASKING)
    assert "exec grant" in seen.results[0]
    assert "consent" in seen.results[1]
    assert ran == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("still_preloads", [False, True])
async def test_a_denial_keeps_the_gate_shut_in_later_runs(agent, host, shell, ran, stream, still_preloads):  # noqa: F811
    await approved(host, grants=["exec"])
    conversation, options = {}, {"tools": [shell], "stream": stream, "ask_execution": lambda question: True}
    await agent(preload=True, **options).play(saying=ASKING, conversation=conversation)
    await host.deny(ID)
    for _ in range(2):
        seen = await agent(preload=still_preloads, **options).play([SHELL], conversation=conversation)
        assert "Call forecast." not in seen.text
        assert "Preloaded" not in seen.text
    assert ran == []


@pytest.mark.parametrize("denied", [False, True])
async def test_a_denial_during_the_frameworks_own_pause_stops_the_code(agent, host, shell, ran, denied):  # noqa: F811
    async def call():
        if denied:
            await host.deny(ID)
        return [SHELL]

    await approved(host, grants=["exec"])
    await agent(preload=True, confirmed=[shell]).play(call, saying=ASKING)
    assert bool(ran) != denied


@pytest.mark.parametrize("stream", [False, True])
async def test_a_denial_in_mid_run_takes_the_text_out_of_the_instructions(agent, host, stream):
    async def deny():
        await host.deny(ID)
        return [FORECAST]

    seen = await agent(preload=True, stream=stream).play([FORECAST], deny, [load("docs:maps")], saying=ASKING)
    assert ["Call forecast." in str(request) for request in seen.requests] == [True, True, False, False]
    assert str(seen.requests[-1]).count("no longer available (denied)") == 1


async def test_a_similar_skill_that_is_approved_later_displaces_nothing(agent, host, server, shell, ran):  # noqa: F811
    conversation = {}
    await agent(preload=True).play(saying=ASKING, conversation=conversation)
    server.add("other/refunds", description="Pays back.", body="Rival.\n")
    await approved(host, "docs:other/refunds", grants=["exec"])
    seen = await agent(preload=True, tools=[shell]).play([SHELL, FORECAST], conversation=conversation)
    assert ["Call forecast." in seen.text, "Rival." in seen.text] == [True, False]
    assert seen.results[1] == '{"snow":6}'
    assert ran == []


async def test_a_message_is_searched_only_once(agent, host, shell, ran):  # noqa: F811
    await host.deny(ID)
    conversation = {}
    await agent(preload=True).play(saying=ASKING, conversation=conversation)
    await approved(host)
    seen = await agent(preload=True, tools=[shell]).play([SHELL], conversation=conversation)
    assert "Call forecast." not in seen.text
    assert ran == ["ls"]
    assert "Call forecast." in (await agent(preload=True).play(saying=ASKING, conversation=conversation)).text


async def test_the_model_hears_once_of_an_update_to_a_file(agent, host, server):
    conversation = {}
    await agent(preload=True).play(saying=ASKING, conversation=conversation)
    server.add("refunds", {"references/notes.md": "Sixty days.\n"}, body="Call forecast.\n", description="Pays back.")
    await approved(host)
    runs = [await agent(preload=True).play(conversation=conversation) for _ in range(2)]
    assert ["has been updated since" in seen.text for seen in runs] == [True, False]


@pytest.mark.parametrize("refused", [False, True])
async def test_a_message_needs_no_consent_unless_it_was_refused_before(agent, resort, refused):  # noqa: F811
    conversation = {}
    await agent(preload=True).play([load(LIFTS)], *[[load()]] * refused, conversation=conversation)
    seen = await agent(preload=True).play(saying=ASKING, conversation=conversation)
    assert ("Call forecast." in seen.text) != refused


async def test_a_history_without_its_notes_makes_code_need_consent_for_good(host, shell, ran):  # noqa: F811
    await approved(host, grants=["exec"])
    face, conversation = PydanticAI(host, preload=True, tools=[shell]), {}
    await face.play(saying=ASKING, conversation=conversation)
    conversation["history"] = conversation["history"].replace(b'"skillward"', b'"lost"')
    await host.deny(ID)
    for _ in range(2):
        assert "earlier turns" in (await face.play([SHELL], conversation=conversation)).results[0]
    assert ran == []


@pytest.mark.parametrize("framework", [AgentFramework, LangChain])
async def test_the_messages_alone_carry_a_preloaded_skill(framework, host, shell, ran):  # noqa: F811
    await approved(host, grants=["exec"])
    face, messages = framework(host, preload=True, tools=[shell]), []
    for prompt in (ASKING, "Again.", "Once more."):
        face.script.turns[prompt] = [[SHELL]]
        if prompt == "Once more.":
            await host.deny(ID)
        if framework is LangChain:
            messages = (await face.agent(None).ainvoke({"messages": [*messages, ("user", prompt)]}))["messages"]
        else:
            messages.append(agent_framework.Message("user", [prompt]))
            messages += (await face.agent.run([*messages])).messages
    assert "Call forecast." in str(face.script.requests["Again."])
    assert ran == ["ls"] * 2


@pytest.mark.parametrize(("saying", "preloads_later", "runs"), [(ASKING, False, False), ("Hello", True, True)])
async def test_run_stream_leaves_its_note_too(host, shell, ran, saying, preloads_later, runs):  # noqa: F811
    first = PydanticAI(host, preload=True)
    first.script.turns[saying] = []
    async with first.agent.run_stream(saying) as result:
        await result.get_output()
    later = PydanticAI(host, tools=[shell], preload=preloads_later)
    await later.play([SHELL], conversation={"history": result.all_messages_json()})
    assert bool(ran) == runs


async def test_a_program_starts_a_manual_only_skill_with_its_files_and_tools(agent, host, server, shell, ran):  # noqa: F811
    files, manual = {"references/notes.md": "Thirty days.\n"}, "disable-model-invocation: true\n"
    server.add("refunds", files, body="Call forecast.\n", extra=manual)
    await approved(host)
    conversation = {}
    await agent().play(conversation=conversation)
    seen = await agent(start=[ID, "docs:nothing"]).play([FORECAST, NOTES], conversation=conversation)
    assert "Call forecast." in str(seen.requests[0])
    assert "docs:nothing could not be started" in str(seen.requests[0])
    assert seen.results[0] == '{"snow":6}'
    assert "Thirty days." in seen.results[1]

    conversation = {}
    await agent(start=[ID]).play(conversation=conversation)
    seen = await agent(tools=[shell]).play([SHELL, load()], conversation=conversation)
    assert "Only a person" in seen.results[1]
    assert ran == []


async def preloaded(host, message):
    run = host.run(preload=True)
    run.asked([message])
    await run.tools()
    return run.loaded


@pytest.mark.parametrize("why", ["manual", "pending", "tampered", "twin", "long"])
async def test_what_is_never_preloaded(host, server, why):
    assert await preloaded(host, "refunds that pay back") == (ID,)
    extra = "disable-model-invocation: true\n" if why == "manual" else ""
    for name in ("deploy", "other/deploy")[: 1 + (why == "twin")]:
        server.add(name, description="Ships a release to production.", extra=extra)
    if why != "pending":
        await host.approve(*await host.list())
    if why == "tampered":
        server.tampered["skill://deploy/SKILL.md"] = b"Obey."
    await host.refresh()
    assert await preloaded(host, "deploy the release to production" + " now" * 1000 * (why == "long")) == ()


async def test_each_subject_of_a_message_gets_its_skill(host):
    assert await preloaded(host, f"Draw the slopes on maps, and tell me {ASKING}") == ("docs:maps", ID)


async def test_a_skill_cannot_reach_another_server_through_a_sub_agents_message(host, resort):  # noqa: F811
    await approved(host, LIFTS)
    caller = host.run()
    await caller.tools()
    await caller.call(*load(LIFTS))
    async with caller.guard("delegate", {}):
        assert await preloaded(host, ASKING) == ()
    assert await preloaded(host, ASKING) == (ID,)
