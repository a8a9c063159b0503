"""The hooks as text. `make test-clients` runs them in real clients."""

import json
import subprocess
import sys

import pytest

from skillward.install.hooks import startup_hook

WORDS = ["two words", "it's", '"$HOME"', "`false`; *", "back\\slash"]
COMMAND = [sys.executable, "-c", "import sys; sys.exit(ascii(sys.argv[1:]))", *WORDS]


def handler(agent):
    hooks = json.loads(startup_hook(agent, COMMAND, user=False).text)["hooks"]
    return hooks["sessionStart"][0] if "sessionStart" in hooks else hooks["SessionStart"][0]["hooks"][0]


@pytest.mark.parametrize("agent", ["claude-code", "codex", "copilot", "cursor", "gemini"])
def test_a_shell_gets_each_word_as_given_and_passes_on_a_failure(agent):
    line = handler(agent)["bash" if agent == "copilot" else "command"]
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"{WORDS!a}\n")


def test_a_quotation_mark_is_doubled_for_powershell():
    assert " 'two words' 'it''s' " in handler("copilot")["powershell"]


def test_a_hook_goes_into_the_project_or_the_users_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    assert startup_hook("claude-code", COMMAND, user=False).file == ".claude/settings.json"
    assert startup_hook("claude-code", COMMAND, user=True).file == str(tmp_path / "settings.json")


def test_an_agent_without_a_known_hook_gets_none():
    assert startup_hook("windsurf", COMMAND, user=False) is None
