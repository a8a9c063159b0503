"""`preload=True`, in every adapter."""

import pytest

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
