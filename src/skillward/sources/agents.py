"""The coding agents that load skills from disk: where each one looks, and how to tell that it is here.

`sync` imports this module whenever an agent starts, so it imports only light modules. The environment is read on each
call. The table has the folders that an agent reads by default, and none that its settings or plugins add.
"""

import os
from typing import NamedTuple

from skillward.system import find_program

# The variables that move an agent's folders, and what each stands for when it is unset or empty.
_DEFAULTS = {
    "$CLAUDE_CONFIG_DIR": "~/.claude",
    "$CODEX_HOME": "~/.codex",
    "$COPILOT_HOME": "~/.copilot",
    "$GEMINI_CLI_HOME": "~",
    "$OPENCODE_CONFIG_DIR": "$XDG_CONFIG_HOME/opencode",
    "$XDG_CONFIG_HOME": "~/.config",
}


def user_path(pattern: str) -> str:
    """The absolute path for a pattern, which may begin with `~` or with one of the agents' variables."""
    first, *rest = pattern.split("/")
    if first in _DEFAULTS:
        pattern = os.path.join(os.environ.get(first[1:]) or user_path(_DEFAULTS[first]), *rest)
    return os.path.abspath(os.path.expanduser(pattern))


class Agent(NamedTuple):
    """One coding agent. Folders of a project are relative to its root, and are written with `/` on every system."""

    name: str
    """What `--agent` takes."""
    title: str
    project_folder: str
    """Where skills are installed in a project."""
    user_pattern: str
    """Where skills are installed for the user, as `user_path` takes it."""
    programs: tuple[str, ...]
    """The commands that start it."""
    user_settings: str
    """Its own folder in the user's home, as `user_path` takes it."""
    project_settings: tuple[str, ...] = ()
    """Files and folders in a project that only this agent uses."""
    other_project_folders: tuple[str, ...] = ()
    other_user_patterns: tuple[str, ...] = ()
    recursive: bool = True
    """Whether it finds skills deeper than one level. True where that is not known, so that an inventory misses none."""

    def user_folder(self) -> str:
        """The absolute folder where skills are installed for the user."""
        return user_path(self.user_pattern)

    def project_folders(self) -> list[str]:
        """Every folder of a project from which it loads skills, beginning with `project_folder`."""
        return [self.project_folder, *self.other_project_folders]

    def user_folders(self) -> list[str]:
        """Every absolute folder from which it loads skills in any project, beginning with `user_folder()`."""
        return list(dict.fromkeys(map(user_path, (self.user_pattern, *self.other_user_patterns))))

    def is_present(self, project: str) -> bool:
        """Whether its settings are in the user's home or in `project`, or its program is on the path."""
        return (
            os.path.isdir(user_path(self.user_settings))
            or any(os.path.exists(os.path.join(project, path)) for path in self.project_settings)
            or any(map(find_program, self.programs))
        )


def _with_own_folder(name: str, title: str, folder: str, *programs: str) -> Agent:
    """An agent that keeps its settings and `skills` in a folder of the same name in a project and in the home."""
    return Agent(name, title, f"{folder}/skills", f"~/{folder}/skills", programs, f"~/{folder}", (folder,))


_TABLE = (
    Agent(
        "claude-code",
        "Claude Code",
        ".claude/skills",
        "$CLAUDE_CONFIG_DIR/skills",
        programs=("claude",),
        user_settings="$CLAUDE_CONFIG_DIR",
        project_settings=(".claude",),
        recursive=False,
    ),
    Agent(
        "codex",
        "Codex",
        ".agents/skills",
        "~/.agents/skills",
        programs=("codex",),
        user_settings="$CODEX_HOME",
        project_settings=(".codex",),
        other_project_folders=(".codex/skills",),
        other_user_patterns=("$CODEX_HOME/skills", "/etc/codex/skills"),
    ),
    Agent(
        "cursor",
        "Cursor",
        ".agents/skills",
        "~/.cursor/skills",
        programs=("cursor", "cursor-agent"),
        user_settings="~/.cursor",
        project_settings=(".cursor",),
        other_project_folders=(".cursor/skills", ".claude/skills", ".codex/skills"),
        other_user_patterns=("~/.agents/skills", "~/.claude/skills", "~/.codex/skills"),
    ),
    Agent(
        "copilot",
        "GitHub Copilot",
        ".agents/skills",
        "$COPILOT_HOME/skills",
        programs=("copilot",),
        user_settings="$COPILOT_HOME",
        project_settings=(".github/copilot-instructions.md", ".github/skills"),
        other_project_folders=(".github/skills", ".claude/skills"),
        other_user_patterns=("~/.agents/skills", "~/.claude/skills"),
    ),
    Agent(
        "gemini",
        "Gemini CLI",
        ".agents/skills",
        "$GEMINI_CLI_HOME/.gemini/skills",
        programs=("gemini",),
        user_settings="$GEMINI_CLI_HOME/.gemini",
        project_settings=(".gemini",),
        other_project_folders=(".gemini/skills",),
        other_user_patterns=("$GEMINI_CLI_HOME/.agents/skills",),
        recursive=False,
    ),
    Agent(
        "opencode",
        "OpenCode",
        ".agents/skills",
        "$XDG_CONFIG_HOME/opencode/skills",
        programs=("opencode",),
        user_settings="$XDG_CONFIG_HOME/opencode",
        project_settings=(".opencode", "opencode.json", "opencode.jsonc"),
        other_project_folders=(".opencode/skills", ".opencode/skill", ".claude/skills"),
        other_user_patterns=(
            "$XDG_CONFIG_HOME/opencode/skill",
            "$OPENCODE_CONFIG_DIR/skills",
            "$OPENCODE_CONFIG_DIR/skill",
            "~/.opencode/skills",
            "~/.opencode/skill",
            "~/.agents/skills",
            "~/.claude/skills",
        ),
    ),
    Agent(
        "windsurf",
        "Windsurf",
        ".windsurf/skills",
        "~/.codeium/windsurf/skills",
        programs=("windsurf",),
        user_settings="~/.codeium/windsurf",
        project_settings=(".windsurf",),
    ),
    _with_own_folder("kiro", "Kiro", ".kiro", "kiro", "kiro-cli"),
    Agent(
        "goose",
        "Goose",
        ".goose/skills",
        "$XDG_CONFIG_HOME/goose/skills",
        programs=(),  # A widely used tool for database migrations is also called `goose`.
        user_settings="$XDG_CONFIG_HOME/goose",
        project_settings=(".goose", ".goosehints"),
        other_project_folders=(".agents/skills", ".claude/skills"),
        other_user_patterns=("$XDG_CONFIG_HOME/agents/skills", "~/.agents/skills", "~/.claude/skills"),
    ),
    Agent("amp", "Amp", ".agents/skills", "$XDG_CONFIG_HOME/agents/skills", ("amp",), "$XDG_CONFIG_HOME/amp"),
    _with_own_folder("augment", "Augment", ".augment", "auggie"),
    _with_own_folder("junie", "Junie", ".junie", "junie"),
    _with_own_folder("openhands", "OpenHands", ".openhands", "openhands"),
    _with_own_folder("qwen-code", "Qwen Code", ".qwen", "qwen"),
    _with_own_folder("roo", "Roo Code", ".roo"),
    _with_own_folder("trae", "Trae", ".trae"),
)
AGENTS: dict[str, Agent] = {agent.name: agent for agent in _TABLE}
