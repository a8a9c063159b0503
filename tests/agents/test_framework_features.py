"""What one framework has and the others lack: handoffs, sessions, paused states and rewritten histories."""

import agents
import pytest
from langchain.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from tests.agents.frameworks import LangChain, OpenAIAgents
from tests.agents.test_adapters import FORECAST, SHELL, forecast, load, ran, shell  # noqa: F401
from tests.support.hosts import approved


async def test_an_openai_session_keeps_a_skill_and_a_clone_keeps_its_hooks(host):
    events = []

    class Hooks(agents.AgentHooks):
        async def on_start(self, context, agent):
            events.append("start")

        async def on_llm_end(self, context, agent, response):
            events.append("answer")

    await approved(host)
    face, session = OpenAIAgents(host), agents.SQLiteSession("guest")
    agent = face.agent.clone(hooks=Hooks()).clone(name="again")
    face.script.turns |= {"one": [[load()]], "two": [[FORECAST]]}
    for prompt in ("one", "two"):
        await agents.Runner.run(agent, prompt, session=session)
    session.close()
    assert '{"snow":6}' in str(face.script.requests["two"][-1])
    assert events == ["start", "answer", "answer"] * 2


@pytest.mark.parametrize("way", ["handoff", "tool"])
async def test_the_gate_follows_into_another_openai_agent(host, shell, ran, way):  # noqa: F811
    await approved(host)
    face, second = OpenAIAgents(host), OpenAIAgents(host, tools=[shell], code_execution=["shell"])
    second.script.turns["go"] = [[SHELL]]
    if way == "handoff":
        face.agent.handoffs, call = [second.agent.clone(name="coder")], ("transfer_to_coder", {})
    else:
        face.agent.tools, call = [second.agent.as_tool("coder", "Codes.")], ("coder", {"input": "go"})
    face.script.turns["go"] = [[load()], [call]]
    await agents.Runner.run(face.agent, "go")
    assert "exec grant" in str(second.script.requests["go"][-1])
    assert ran == []


async def test_a_paused_openai_run_is_gated_or_stopped_however_it_is_restored(host, shell, ran):  # noqa: F811
    await approved(host)
    face = OpenAIAgents(host, confirmed=[shell], code_execution=["shell"])
    face.script.turns["go"] = [[load()], [SHELL]]
    in_memory = (await agents.Runner.run(face.agent, "go")).to_state()
    without_skills = await agents.RunState.from_json(face.agent, in_memory.to_json())
    for state in (in_memory, without_skills):
        state.approve(*state.get_interruptions())
    await agents.Runner.run(face.agent, in_memory)
    assert "exec grant" in str(face.script.requests["go"][-1])
    with pytest.raises(agents.UserError, match="restore_state"):
        await agents.Runner.run(face.agent, without_skills)
    assert ran == []


async def test_a_langchain_history_that_was_cut_keeps_the_gate_and_gets_the_text_again(host, shell, ran):  # noqa: F811
    await approved(host)
    face, conversation = LangChain(host, tools=[shell], code_execution=["shell"]), {"saver": InMemorySaver()}
    await face.play([load()], conversation=conversation)
    cut = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ("ai", "A summary.")]}
    await face.agent(conversation["saver"]).aupdate_state({"configurable": {"thread_id": "1"}}, cut)
    seen = await face.play([SHELL], [load()], conversation=conversation)
    assert "Call forecast" not in str(seen.requests[0])
    assert "Call forecast" in seen.results[1]
    assert ran == []
