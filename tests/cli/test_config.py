import json
import os
import sys
import tomllib

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from skillward.cli.config import CLIENTS, config_command
from skillward.cli.mcp_json import read_servers
from skillward.errors import UsageError
from tests.support.misbehaving import Misbehaving
from tests.support.processes import skillward
from tests.support.skills import write_skill

URL = "https://skills.example.com/mcp"
KEYS = {"claude-code": "mcpServers", "vscode": "servers", "cursor": "mcpServers", "codex": "mcp_servers"}
KEYS |= {"gemini": "mcpServers", "opencode": "mcp"}
CODEX = {"tools": {tool: {"output_token_limit": 10_666} for tool in ("load_skill", "read_skill_file")}}
CODEX |= {"omit_tools_from": ["deferred"]}


def config(*args):
    return CliRunner().invoke(config_command, args, catch_exceptions=False)


def entry(client, *args):
    return (tomllib if client == "codex" else json).loads(config(client, *args).stdout)[KEYS[client]]["skillward"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_relative_home_with_odd_characters_arrives_absolute_and_intact(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKILLWARD_HOME", name := 'my "дом" \\ 🏠')
    found = entry(client)
    if client == "opencode":
        found = {"env": found["environment"], "command": found["command"][0], "args": found["command"][1:]}
    assert found["env"] == {"SKILLWARD_HOME": str(tmp_path / name)}
    assert os.path.isabs(found["command"])
    assert os.access(found["command"], os.X_OK)
    assert found["args"] == ["gateway"]


def test_the_default_home_is_left_unsaid(monkeypatch):
    monkeypatch.delenv("SKILLWARD_HOME")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert "env" not in entry("cursor")


def test_without_a_script_python_runs_the_package_and_ignores_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    found = entry("vscode")
    assert [found["command"], *found["args"]] == [sys.executable, "-P", "-m", "skillward", "gateway"]


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        ("claude-code", {"type": "http", "headers": {"Authorization": "Bearer ${TEAM_TOKEN}"}}),
        ("vscode", {"type": "http", "headers": {"Authorization": "Bearer ${env:TEAM_TOKEN}"}}),
        ("cursor", {"type": "http", "headers": {"Authorization": "Bearer ${env:TEAM_TOKEN}"}}),
        ("gemini", {"type": "http", "headers": {"Authorization": "Bearer ${TEAM_TOKEN}"}}),
        (
            "opencode",
            {
                "type": "remote",
                "headers": {"Authorization": "Bearer {env:TEAM_TOKEN}"},
                "oauth": False,
                "timeout": 300_000,
            },
        ),
        ("codex", {"bearer_token_env_var": "TEAM_TOKEN", "tool_timeout_sec": 300, **CODEX}),
    ],
)
def test_a_token_is_named_in_each_clients_own_way(client, expected):
    assert entry(client, "--url", URL, "--token-env", "TEAM_TOKEN") == {"url": URL, **expected}


def test_the_database_url_and_other_secrets_go_by_name(monkeypatch):
    monkeypatch.setenv("SKILLWARD_DATABASE_URL", "postgresql://me:hunter2@db/skills")
    assert entry("codex", "--env", "DOCS_TOKEN")["env_vars"][:2] == ["DOCS_TOKEN", "SKILLWARD_DATABASE_URL"]
    assert entry("vscode")["env"]["SKILLWARD_DATABASE_URL"] == "${env:SKILLWARD_DATABASE_URL}"
    assert not any("hunter2" in config(client).output for client in CLIENTS)


def test_a_client_that_filters_variables_is_told_those_of_the_sources(monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "hunter2")
    with Misbehaving() as server:
        skillward("add", "docs", server.url, "--token-env", "DOCS_TOKEN")
    codex, gemini = (skillward("config", client) for client in ("codex", "gemini"))
    passed = tomllib.loads(codex.stdout)["mcp_servers"]["skillward"]["env_vars"]
    assert {"DOCS_TOKEN", "SSH_AUTH_SOCK", "HTTPS_PROXY", "https_proxy", "NO_PROXY"} <= set(passed)
    assert json.loads(gemini.stdout)["mcpServers"]["skillward"]["env"]["DOCS_TOKEN"] == "${DOCS_TOKEN}"
    assert "skillward install" in gemini.stderr
    assert "hunter2" not in codex.stdout + gemini.stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--token-env", "TOKEN"], "needs --url"),
        (["--url", "localhost:8000"], "http"),
        (["--url", "https://me:hunter2@example.com/mcp"], "credential"),
        (["--url", URL, "--token-env", "hunter2"], "not its value"),
        (["--url", "http://example.com/mcp", "--token-env", "TOKEN"], "unencrypted"),
        (["--url", URL, "--env", "TOKEN"], "--env"),
    ],
)
def test_a_wrong_option_is_refused_without_repeating_a_secret(args, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        config("cursor", *args)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("args", [[], ["--url", URL]])
def test_importing_our_own_configuration_makes_no_loop(args, tmp_path):
    (tmp_path / "mcp.json").write_text(config("cursor", *args).stdout)
    sources, [sentence] = read_servers(tmp_path / "mcp.json")
    assert sources == {}
    assert "own gateway" in sentence


async def test_a_client_started_from_the_configuration_finds_an_approved_skill(tmp_path):
    write_skill(tmp_path, "refunds", description="Pays customers back.")
    skillward("add", "docs", tmp_path)
    skillward("list")
    skillward("approve", "--all", "docs", "--yes")
    found = entry("claude-code")
    async with Client(StdioServerParameters(command=found["command"], args=found["args"], env=found["env"])) as client:
        result = await client.call_tool("find_skills", {"query": "pay a customer"})
    assert [skill["id"] for skill in result.structured_content["skills"]] == ["docs:refunds"]


def test_stdout_is_the_file_and_stderr_says_where_it_goes(home):
    done = skillward("config", "vscode")
    assert list(json.loads(done.stdout)) == ["servers"]
    assert ".vscode/mcp.json" in done.stderr
    assert not home.exists()
