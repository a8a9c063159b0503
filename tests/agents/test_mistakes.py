"""A model's mistakes and a user's interruptions: the model is told what to do, and the run goes on."""

import asyncio
from contextlib import suppress

import pytest

from tests.agents.frameworks import AgentFramework, OpenAIAgents, PydanticAI
from tests.agents.test_adapters import FORECAST, NOTES, forecast, load, records  # noqa: F401
from tests.support.hosts import ID, approved


async def test_arguments_of_the_wrong_type_are_explained_however_often(agent, host):
    await approved(host)
    wrong = [("docs_forecast", {"hours": "three"})]
    seen = await agent().play([("load_skill", {})], [load()], wrong, wrong, wrong, [FORECAST])
    assert "id" in seen.results[0]
    assert all("integer" in result for result in seen.results[2:5])
    assert seen.results[5] == '{"snow":6}'
    assert records(host, "call").count(("refused", "arguments-invalid")) == 3


async def test_a_tool_without_its_prefix_is_explained_however_often(agent, host):
    await approved(host)
    plain = [("forecast", {"hours": 3})]
    seen = await agent().play([load()], plain, plain, plain, [FORECAST])
    assert seen.results[4] == '{"snow":6}'
    assert all("forecast" not in tools for tools in seen.tools)
    if agent.func is not OpenAIAgents:  # It answers such a call by itself.
        assert "Call it as docs_forecast." in seen.results[1]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_denial_between_turns_is_told_and_recorded(agent, host, server, stream):
    server.add("other")
    await host.approve(*await host.list())
    conversation = {}
    await agent().play([load()], conversation=conversation)
    await host.deny(ID)
    calls = [FORECAST], [FORECAST], [FORECAST], [NOTES], [load("docs:other")]
    seen = await agent(stream=stream).play(*calls, conversation=conversation)
    told = f"{ID} is no longer available (denied)"
    assert told in str(seen.requests[0])
    assert agent.func in (OpenAIAgents, PydanticAI) or told in seen.results[2]  # They answer by themselves.
    assert "<untrusted docs:other>" in seen.results[4]
    assert ("refused", "denied") in records(host, "load")
    assert not server.seen("tools/call")


async def test_a_load_that_a_cancelled_run_never_sent_is_not_called_a_repeat(host):
    await approved(host)

    async def cancel():
        running.cancel()
        await asyncio.Event().wait()

    face = AgentFramework(host)
    face.script.turns |= {"one": [[load()], cancel], "two": [[load()]]}
    session = face.agent.create_session()
    running = asyncio.ensure_future(face.agent.run("one", session=session))
    with suppress(asyncio.CancelledError):
        await running
    await face.agent.run("two", session=session)
    assert "Call forecast." in str(face.script.requests["two"][-1])
