import pytest

from skillward.sources.agents import AGENTS

VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME")


@pytest.fixture(autouse=True)
def empty_machine(tmp_path, monkeypatch):
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def present(tmp_path):
    return [name for name, agent in AGENTS.items() if agent.is_present(str(tmp_path / "project"))]


@pytest.mark.parametrize(
    ("folder", "agents"),
    [
        ("home/.claude", ["claude-code"]),
        ("home/.config/opencode", ["opencode"]),
        ("project/.cursor", ["cursor"]),
        ("project/.github/skills", ["copilot"]),
        ("project/.github/workflows", []),
        ("project/.agents/skills", []),
        ("home/.agents/skills", []),
        ("bin/codex", []),
    ],
)
def test_only_an_agents_own_folder_shows_that_it_is_present(tmp_path, folder, agents):
    (tmp_path / folder).mkdir(parents=True)
    assert present(tmp_path) == agents


@pytest.mark.parametrize(("mode", "agents"), [(0o755, ["codex"]), (0o644, [])])
def test_a_program_on_the_path_shows_that_an_agent_is_present(tmp_path, mode, agents):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/codex").touch(mode)
    assert present(tmp_path) == agents


@pytest.mark.parametrize(
    ("agent", "variable", "default", "moved"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", "home/.claude/skills", "moved/skills"),
        ("codex", "CODEX_HOME", "home/.agents/skills", "home/.agents/skills"),
        ("copilot", "COPILOT_HOME", "home/.copilot/skills", "moved/skills"),
        ("gemini", "GEMINI_CLI_HOME", "home/.gemini/skills", "moved/.gemini/skills"),
        ("opencode", "XDG_CONFIG_HOME", "home/.config/opencode/skills", "moved/opencode/skills"),
    ],
)
def test_the_users_folder_follows_a_variable_unless_it_is_empty(tmp_path, monkeypatch, agent, variable, default, moved):
    monkeypatch.setenv(variable, "")
    assert AGENTS[agent].user_folder() == str(tmp_path / default)
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    assert AGENTS[agent].user_folder() == str(tmp_path / moved)
