"""The settings that make a coding agent run a command when it starts. Nothing here reads or writes a file."""

import json
import shlex
from typing import NamedTuple

from skillward.sources.agents import user_path

# The file for a project, and the one for the user.
_FILES = {
    "claude-code": (".claude/settings.json", "$CLAUDE_CONFIG_DIR/settings.json"),
    "codex": (".codex/hooks.json", "$CODEX_HOME/hooks.json"),
    "copilot": (".github/hooks/skillward.json", "$COPILOT_HOME/hooks/skillward.json"),
    "cursor": (".cursor/hooks.json", "~/.cursor/hooks.json"),
    "gemini": (".gemini/settings.json", "$GEMINI_CLI_HOME/.gemini/settings.json"),
    "opencode": (".opencode/plugins/skillward.js", "$XDG_CONFIG_HOME/opencode/plugins/skillward.js"),
}

# Claude Code reads every skill before it runs its hooks, and would serve a removed one from memory all session long.
_RELOAD_SKILLS = {"hookSpecificOutput": {"hookEventName": "SessionStart", "reloadSkills": True}}

_OPENCODE_PLUGIN = """\
export const Skillward = async ({ $, directory }) => {
  await $`${COMMAND}`.cwd(directory).quiet().nothrow()
  return {}
}
"""


class Hook(NamedTuple):
    file: str
    """Where it goes: a path relative to the project, or an absolute one for the user."""
    text: str
    """What to save there. If the file exists and is JSON, this is to be merged into it."""


def startup_hook(agent: str, command: list[str], *, user: bool) -> Hook | None:
    """The hook that makes `agent` run `command` at its start, in one project or in all. None if it has no such hook."""
    if agent not in _FILES:
        return None
    project_file, user_file = _FILES[agent]
    return Hook(user_path(user_file) if user else project_file, _text(agent, command))


def _text(agent: str, command: list[str]) -> str:
    if agent == "opencode":
        return _OPENCODE_PLUGIN.replace("COMMAND", json.dumps(command))
    line = shlex.join(command)
    if agent == "claude-code":
        line = f"echo {shlex.quote(json.dumps(_RELOAD_SKILLS))}; {line} >&2"
    settings: dict[str, object]
    if agent == "cursor":
        settings = {"version": 1, "hooks": {"sessionStart": [{"command": line}]}}
    elif agent == "copilot":
        powershell = " ".join(["&", *("'" + word.replace("'", "''") + "'" for word in command)])
        handler = {"type": "command", "bash": line, "powershell": powershell}
        settings = {"version": 1, "hooks": {"sessionStart": [handler]}}
    else:
        settings = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": line}]}]}}
    return json.dumps(settings, indent=2) + "\n"
