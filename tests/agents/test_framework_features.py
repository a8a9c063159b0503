"""What one framework has and the others lack: handoffs, sessions, paused states and rewritten histories."""

import agents
import pytest
from agents.sandbox import SandboxAgent
from langchain.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

from skillward import GrantNeeded
from tests.agents.frameworks import LangChain, OpenAIAgents, for_openai
from tests.agents.test_adapters import FORECAST, SHELL, forecast, load, ran, shell  # noqa: F401
from tests.support.hosts import ID, approved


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


HAND_OFF = ("transfer_to_coder", {})


def plain(face, name, **options):
    return agents.Agent(name, model=face.agent.model, **options)


@pytest.mark.parametrize("grants", [[], ["exec"]], ids=["ungranted", "granted"])
@pytest.mark.parametrize("way", ["direct", "same turn", "two steps", "chosen late"])
async def test_the_gate_follows_a_handoff_to_a_plain_openai_agent(host, shell, ran, way, grants):  # noqa: F811
    async def choose(context, arguments):
        return coder

    await approved(host, grants=grants)
    face = OpenAIAgents(host)
    coder, turns = plain(face, "coder", tools=[agents.function_tool(shell)]), [[load()], [HAND_OFF]]
    face.agent.handoffs = [coder]
    if way == "same turn":
        turns = [[load(), HAND_OFF]]
    elif way == "two steps":
        face.agent.handoffs = [plain(face, "desk", handoffs=[agents.handoff(coder)])]
        turns.insert(1, [("transfer_to_desk", {})])
    elif way == "chosen late":
        face.agent.handoffs = [agents.Handoff(HAND_OFF[0], "", {}, choose, "coder")]
    face.script.turns |= {"go": [*turns, [SHELL]], "more": [[SHELL]], "unrelated": [[SHELL]]}
    result = await agents.Runner.run(face.agent, "go")
    assert result.last_agent is coder
    await agents.Runner.run(coder, [*result.to_input_list(), {"role": "user", "content": "more"}])
    assert len(ran) == 2 * len(grants)
    await agents.Runner.run(coder, "unrelated")
    assert len(ran) == 2 * len(grants) + 1


async def test_a_plain_openai_agent_that_was_paused_is_gated_in_another_program(host, shell, ran):  # noqa: F811
    def program():
        face = OpenAIAgents(host)
        face.agent.handoffs = [plain(face, "coder", tools=[agents.function_tool(shell, needs_approval=True)])]
        face.script.turns["go"] = []
        return face

    await approved(host, grants=["exec"])
    first, second = program(), program()
    first.script.turns["go"] = [[load()], [HAND_OFF], [SHELL]]
    paused = (await agents.Runner.run(first.agent, "go")).to_state().to_json()
    await host.deny(ID)
    state = await for_openai.restore_state(second.agent, paused)
    state.approve(*state.get_interruptions())
    await agents.Runner.run(second.agent, state)
    assert "exec grant" in str(second.script.requests["go"][-1])
    assert ran == []


async def test_a_sandbox_agent_does_not_take_over_from_a_skill_without_exec(host):
    await approved(host)
    face, context = OpenAIAgents(host), agents.RunContextWrapper(None)
    sandbox = SandboxAgent(name="coder")
    face.agent.clone(handoffs=[sandbox])
    await sandbox.hooks.on_llm_start(context, sandbox, None, [])
    with pytest.raises(GrantNeeded, match="sandbox agent coder"):
        await sandbox.hooks.on_llm_start(context, sandbox, None, [{"content": (await host.load(ID)).text}])


async def test_a_preloaded_skill_binds_an_openai_agent_with_other_skills(host, shell, ran):  # noqa: F811
    await approved(host)
    face, second = OpenAIAgents(host, preload=True), OpenAIAgents(host, tools=[shell])
    face.agent.handoffs, asking = [second.agent.clone(name="coder")], "refunds that pay back"
    face.script.turns[asking] = [[HAND_OFF]]
    second.script.turns |= {asking: [[SHELL]], "more": [[SHELL]]}
    result = await agents.Runner.run(face.agent, asking)
    await agents.Runner.run(result.last_agent, [*result.to_input_list(), {"role": "user", "content": "more"}])
    assert str(second.script.requests["more"][-1]).count("exec grant") == 2
    assert ran == []


async def test_a_langgraph_interrupt_can_ask_for_consent(host, shell, ran):  # noqa: F811
    await approved(host)
    face = LangChain(host, tools=[shell], ask_execution=lambda question: interrupt(str(question)))
    graph, thread = face.agent(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    face.script.turns["go"] = [[load()], [SHELL]]
    assert "__interrupt__" in await graph.ainvoke({"messages": "go"}, thread)
    await graph.ainvoke(Command(resume=True), thread)
    assert ran == ["ls"]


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
