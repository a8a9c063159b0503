"""Three turns on a joined machine, in every adapter, with a git skill that uses an MCP server's tool."""

from contextlib import ExitStack

import httpx2
import pytest

from skillward import Host
from tests.agents.frameworks import FRAMEWORKS
from tests.support.processes import eventually
from tests.support.teams import FORECAST, NOTES, PDF

TRIP = "acme:skills/trip"
SNOW = ("weather_get_snow", {"place": "Oslo"})


def load(skill_id):
    return "load_skill", {"id": skill_id}


def read(skill_id, path):
    return "read_skill_file", {"id": skill_id, "path": path}


async def test_three_turns_over_a_joined_team(company, monkeypatch):
    """One company for all four, since it takes far longer to start than they take to talk."""
    company.upstream.write("trip", {"packing.md": "Bring skis.\n"}, body="Plan the trip with get_snow.\n")
    company.approve_all()
    company.run("show", TRIP)
    company.run("approve", TRIP, "--tools", "weather:get_snow", "--yes")
    with company.gateway("--sign-in"):
        machine = company.joined("dev")
        monkeypatch.setenv("TEAM_TOKEN", machine.env["TEAM_TOKEN"])
        async with Host(machine.home) as host:
            conversations = {framework: {} for framework in FRAMEWORKS}
            for framework, conversation in conversations.items():

                def turn(*calls, framework=framework, conversation=conversation):
                    return framework(host).play(*calls, conversation=conversation)

                first = await turn([load(TRIP)], [read(TRIP, "packing.md")])
                assert "Bring skis." in first.results[1], framework
                assert "weather_get_snow" in first.tools[1] - first.tools[0]

                second = await turn([SNOW], [load(FORECAST)], [load(PDF)])
                assert second.results[0] == "Snow in Oslo.", framework
                assert "Call get_snow." in second.results[1]

                third = await turn([load(TRIP), SNOW, read(PDF, "forms.md"), read(FORECAST, "units.md")], [load(NOTES)])
                expected = ["already loaded", "Snow in Oslo.", "Forms.", "Celsius.", "Take notes."]
                assert all(words in result for words, result in zip(expected, third.results, strict=True)), framework
                assert str(third.requests[-1]).count("Plan the trip") == 1
                assert third.tools[0] == {"load_skill", "read_skill_file", "weather_get_snow"}

            assert [record for record in host.audit() if record["event"] == "consent"] == []
            assert company.records("dev").count(("call", "sent", "trip")) >= len(FRAMEWORKS)
            for skill_id in (TRIP, FORECAST):
                company.run("deny", skill_id)
            for framework, conversation in conversations.items():
                seen = await framework(host).play([SNOW], conversation=conversation)
                assert "Snow in" not in seen.results[0], framework
    assert len(company.weather.seen("tools/call")) == 2 * len(FRAMEWORKS)


@pytest.mark.parametrize("end", ["denial", "revoked grant", "revoked token", "outage"])
async def test_no_code_runs_once_the_team_has_ended_the_grant_or_cannot_confirm_it(company, monkeypatch, end):
    company.approve(PDF, grants=["exec"])
    with ExitStack() as gateway:
        gateway.enter_context(company.gateway("--sign-in"))
        machine = company.joined("dev")
        monkeypatch.setenv("TEAM_TOKEN", machine.env["TEAM_TOKEN"])
        async with Host(machine.home) as host:
            run = host.run(code_execution=["shell"])
            await run.tools(["shell"])
            assert not (await run.call(*load(PDF))).failed
            async with run.guard("shell", {}) as refusal:
                assert refusal is None
            assert await run.may_offer("interpreter")
            if end == "outage":
                gateway.close()
            elif end == "revoked token":
                company.run("token", "revoke", "dev")
                eventually(lambda: status_for(company, machine) == 401)
            else:
                company.run(*(["deny", PDF] if end == "denial" else ["approve", PDF, "--revoke", "exec"]))
            async with run.guard("shell", {}) as refusal:
                assert refusal.text.startswith("shell was not run.")
            assert not await run.may_offer("interpreter")
            outcomes = [record["outcome"] for record in host.audit() if record["event"] == "exec"]
            assert sorted(outcomes) == ["allowed", "refused", "refused"]


def status_for(company, machine):
    headers = {"Authorization": f"Bearer {machine.env['TEAM_TOKEN']}"}
    return httpx2.get(f"{company.url}/team/state", headers=headers, trust_env=False).status_code
