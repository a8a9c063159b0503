"""Tools that execute code are gated by default, and also where their calls cannot be seen."""

import json

import agent_framework
import agents
import httpx2
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.native_tools import CodeExecutionTool
from pydantic_ai.providers.openai import OpenAIProvider

from skillward.agents.run_tools import hosted_code_type
from tests.agents.frameworks import (
    AgentFramework,
    OpenAIChatClient,
    for_agent_framework,
    for_langchain,
    for_openai,
    for_pydantic_ai,
)
from tests.agents.test_adapters import SHELL, forecast, load, ran, shell  # noqa: F401
from tests.support.hosts import ID, approved

INTERPRETER = {"type": "code_interpreter", "container": {"type": "auto"}}


class Responses:
    """A model behind the Responses API that makes one of `calls` in each turn."""

    def __init__(self, *calls):
        self.calls, self.requests = list(calls), []
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        self.client = AsyncOpenAI(base_url="http://model.invalid/v1", api_key="none", http_client=http, max_retries=0)

    def _answer(self, request):
        self.requests.append(json.loads(request.content))
        number = len(self.requests)
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [text]}
        if self.calls:
            name, arguments = self.calls.pop(0)
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"c{number}", "name": name}
            item |= {"arguments": json.dumps(arguments), "status": "completed"}
        reply = {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": "script",
            "status": "completed",
        }
        return httpx2.Response(200, json=reply | {"output": [item], "parallel_tool_calls": True, "tools": []})

    def offered(self, kind):
        return [any(tool["type"] == kind for tool in request["tools"]) for request in self.requests]


async def with_agent_framework(host, client):
    chat, skills = OpenAIChatClient(model="script", async_client=client), for_agent_framework.Skills(host)
    await agent_framework.Agent(chat, tools=[chat.get_code_interpreter_tool()], context_providers=[skills]).run("Go.")


async def with_pydantic_ai(host, client):
    model = OpenAIResponsesModel("script", provider=OpenAIProvider(openai_client=client))
    capabilities = [for_pydantic_ai.Skills(host), NativeTool(CodeExecutionTool())]
    await pydantic_ai.Agent(model, capabilities=capabilities).run("Go.")


async def with_openai_agents(host, client):
    model, tools = agents.OpenAIResponsesModel("script", client), [agents.CodeInterpreterTool(INTERPRETER)]
    await agents.Runner.run(
        for_openai.SkillsAgent("a", model=model, tools=tools, skills=for_openai.Skills(host)), "Go."
    )


async def with_langchain(host, client):
    clients = {"client": object(), "async_client": client.chat.completions, "root_async_client": client}
    model = ChatOpenAI(model="script", api_key="none", use_responses_api=True, **clients)
    await create_agent(model, [INTERPRETER], middleware=[for_langchain.Skills(host)]).ainvoke({"messages": "Go."})


@pytest.mark.parametrize("play", [with_agent_framework, with_pydantic_ai, with_openai_agents, with_langchain])
@pytest.mark.parametrize("grants", [[], ["exec"]], ids=["ungranted", "granted"])
async def test_a_hosted_interpreter_is_withheld_beside_a_skill_without_exec(host, play, grants):
    await host.approve(await host.inspect(ID), grants=grants)
    model = Responses(load(), ("docs_forecast", {"hours": 1}))
    await play(host, model.client)
    assert model.offered("code_interpreter") == [True, bool(grants), bool(grants)]
    assert [each["rule"] for each in host.audit() if each["event"] == "exec"] == (
        [] if grants else ["exec-not-granted"]
    )


async def test_the_openai_shell_tool_is_withheld_too_and_the_model_is_told(host):
    await approved(host)
    model, tools = Responses(load()), [agents.ShellTool(executor=print)]
    served = agents.OpenAIResponsesModel("script", model.client)
    await agents.Runner.run(
        for_openai.SkillsAgent("a", model=served, tools=tools, skills=for_openai.Skills(host)), "Go."
    )
    assert model.offered("shell") == [True, False]
    assert "shell is withheld" in model.requests[1]["instructions"]


@pytest.mark.parametrize(
    ("tool", "kind"),
    [
        ({"type": "code_execution_20250825", "name": "code_execution"}, "code_execution_20250825"),
        ({"code_execution": {}}, "code_execution"),
        ({"type": "web_search"}, None),
        ({"type": "function", "function": {"name": "shell"}}, None),
        (print, None),
    ],
)
def test_other_providers_tools_are_known_by_their_type(tool, kind):
    assert hosted_code_type(tool) == kind


@pytest.mark.parametrize(
    ("options", "runs"), [({}, False), ({"code_execution": ["sehll"]}, False), ({"code_execution": []}, True)]
)
async def test_a_shell_is_gated_unless_the_program_says_that_nothing_runs_code(host, agent, shell, ran, options, runs):  # noqa: F811
    await approved(host)
    await agent(tools=[shell], **options).play([load()], [SHELL])
    assert bool(ran) == runs


async def test_a_mistyped_name_gates_the_tool_that_it_may_mean(host):
    run = host.run(code_execution=["start_jbo"])
    await run.tools(own=["start_job", "look_up"])
    assert [run.executes_code(name) for name in ("start_job", "look_up")] == [True, False]


async def test_a_usual_name_counts_among_other_words(host):
    code = ["sandbox_run_command", "python_repl_ast", "run_skill_script", "mcp__box__Bash", "executePythonCode"]
    others = ["find_terminal", "search_python_docs", "zip_code", "run_report", "shellfish", "reply", "execute_trade"]
    run = host.run()
    await run.tools(own=[*code, *others])
    assert [*filter(run.executes_code, [*code, *others])] == code


async def test_notes_are_not_sent_to_the_responses_api(host):
    await approved(host)
    model = Responses(load())
    served, skills = agents.OpenAIResponsesModel("script", model.client), for_openai.Skills(host, preload=True)
    result = await agents.Runner.run(for_openai.SkillsAgent("a", model=served, skills=skills), "Go.")
    assert "provider_data" in str(result.to_input_list())
    assert "provider_data" not in str(model.requests)


async def test_agent_frameworks_shell_kind_is_gated_under_any_name(host, shell, ran):  # noqa: F811
    await approved(host)
    tool = agent_framework.tool(shell, name="helper", kind="shell")
    seen = await AgentFramework(host, tools=[tool]).play([load()], [("helper", {"command": "ls"})])
    assert "exec grant" in seen.results[1]
    assert ran == []


@pytest.mark.parametrize(("earlier", "runs"), [("resp_0", False), ("auto", True)])
async def test_code_needs_consent_where_only_the_provider_has_the_history(host, shell, ran, earlier, runs):  # noqa: F811
    await approved(host)
    model = OpenAIResponsesModel("script", provider=OpenAIProvider(openai_client=Responses(SHELL).client))
    agent = pydantic_ai.Agent(model, tools=[shell], capabilities=[for_pydantic_ai.Skills(host)])
    await agent.run("Go.", model_settings={"openai_previous_response_id": earlier})
    assert bool(ran) == runs
