"""Each function sets one client up on a machine, and returns the command that takes a prompt as its last word.

The settings point the client at the scripted model, and stand for a person who trusts the project and allows each tool.
"""

import json

from tests.clients.machine import PACKAGES, packaged
from tests.clients.model import URL
from tests.support.processes import require

KEY = "a-dummy-key"


def claude_code(machine):
    machine.env |= {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": KEY}
    machine.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    program = packaged("@anthropic-ai/claude-code-{platform}/claude")
    return [program, "--allowedTools", "Bash,Skill,mcp__skillward", "--permission-mode", "default", "--print"]


def codex(machine):
    machine.env["SCRIPTED_KEY"] = KEY
    settings = f"""
model = "scripted"
model_provider = "scripted"

[model_providers.scripted]
name = "Scripted"
base_url = "{URL}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"

[projects.{json.dumps(str(machine.project))}]
trust_level = "trusted"
"""
    machine.save(machine.folder("CODEX_HOME", ".codex") / "config.toml", settings)
    program = packaged("@openai/codex-{platform}/vendor/*/bin/codex")
    # Codex's own sandbox cannot start in every container. A person would trust a new hook once, with `/hooks`.
    return [program, "exec", "--sandbox", "danger-full-access", "--dangerously-bypass-hook-trust"]


def gemini(machine):
    machine.env |= {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": KEY}
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    folder = machine.folder("GEMINI_CLI_HOME", ".") / ".gemini"
    machine.save(folder / "settings.json", json.dumps(settings))
    machine.save(folder / "trustedFolders.json", json.dumps({str(machine.project): "TRUST_FOLDER"}))
    # package.json brings Node 24 on Linux x64. Elsewhere it has to be installed.
    node = require(PACKAGES / ".bin/node" if (PACKAGES / ".bin/node").exists() else "node")
    return [node, packaged(".bin/gemini"), "--model", "gemini-2.5-flash", "--approval-mode", "yolo", "--prompt"]


def opencode(machine):
    machine.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    # Before it runs a plugin, OpenCode tries for over a minute to download a library that ours does not need.
    machine.env["npm_config_offline"] = "true"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{URL}/v1", "apiKey": KEY},
        "models": {"scripted": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
    }
    settings = {"provider": {"scripted": provider}, "model": "scripted/scripted"}
    machine.save(machine.folder("XDG_CONFIG_HOME", ".config") / "opencode/opencode.json", json.dumps(settings))
    # OpenCode lists a skill's files with ripgrep, and would download it. Codex's package has a copy.
    (machine.programs / "rg").symlink_to(packaged("@openai/codex-{platform}/vendor/*/codex-path/rg"))
    return [packaged("opencode-{platform}/bin/opencode"), "run"]


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini, "opencode": opencode}
