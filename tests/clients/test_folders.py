"""The table of agents' folders, against what the real clients load."""

import os
from pathlib import Path
from unittest.mock import patch

import pytest

from skillward.sources.agents import AGENTS
from tests.clients.clients import CLIENTS
from tests.clients.machine import Machine
from tests.clients.model import lists
from tests.support.skills import write_skill

pytestmark = pytest.mark.timeout(900)

VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG_DIR", "XDG_CONFIG_HOME")


def folders(machine, agents, env):
    """The folders of these agents, other than the system's."""
    with patch.dict(os.environ, env, clear=True):
        paths = {machine.project / path for agent in agents for path in agent.project_folders() + agent.user_folders()}
    return {path for path in paths if path.is_relative_to(machine.root)}


@pytest.mark.parametrize("variables", [(), VARIABLES], ids=["default", "moved"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_loads_from_its_folders_and_from_no_other_agents(client, variables, tmp_path):
    machine = Machine(tmp_path)
    default = folders(machine, AGENTS.values(), machine.env)
    for variable in variables:
        machine.env[variable] = str(machine.home / variable.lower())
        Path(machine.env[variable]).mkdir()
    candidates = dict(enumerate(sorted(default | folders(machine, AGENTS.values(), machine.env))))
    for number, folder in candidates.items():
        write_skill(folder, f"shallow-{number}")
        write_skill(folder, f"group/deep-{number}")

    [request] = machine.converse(CLIENTS[client](machine)).requests

    expected = folders(machine, [AGENTS[client]], machine.env)
    assert {folder for number, folder in candidates.items() if lists(request, f"shallow-{number}")} == expected
    deep = {
        folder
        for number, folder in candidates.items()
        if f"deep-{number}:" in request or lists(request, f"deep-{number}")
    }
    assert deep == (expected if AGENTS[client].recursive else set())
