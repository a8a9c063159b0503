"""Each path imports only what it uses. Imports are most of a command's time, and of a gateway's memory."""

import subprocess
import sys

import pydantic
import pytest

from tests.support.hosts import server  # noqa: F401
from tests.support.imports import imported_by
from tests.support.processes import skillward
from tests.support.skills import write_skill

SDK = {"mcp", "pydantic", "httpx2", "uvicorn"}
FILES = {"skillward.sources.files.scan", "anyio", "yaml", "ctypes"}
HTTP = {"skillward.server.endpoint", "skillward.server.auth.authenticator", "skillward.server.metrics"}
SELDOM = {"alembic", "numpy", "jsonschema", "jsonschema_rs", "rich", "jinja2", "jwt", "prometheus_client", "psycopg"}
SELDOM |= {"sqlalchemy.orm", "sqlalchemy.dialects.postgresql", "skillward.agents.run", "skillward.console.app"}


@pytest.fixture
def skills(tmp_path):
    """A folder whose one skill is approved as `docs:notes`."""
    folder = write_skill(tmp_path / "skills", "notes").parent
    skillward("add", "docs", folder, "--on-change", "keep")
    skillward("list")
    skillward("approve", "docs:notes", "--yes")
    return folder


def first_exchange(*args, skill):
    """The modules that a server on stdio has imported by the time that an editor has loaded a skill."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "editor", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {"id": 3, "method": "prompts/list"},
        {"id": 4, "method": "tools/call", "params": {"name": "load_skill", "arguments": {"id": skill}}},
    ]
    imported, replies = imported_by(*args, messages=messages)
    assert "Follow the steps." in replies
    return imported


def test_commands_that_ask_no_source_import_nothing_that_reads_one(skills):
    for words in (["servers"], ["audit"], ["load", "docs:notes"], ["deny", "docs:notes"]):
        assert not imported_by(*words)[0] & (SDK | FILES | SELDOM), words


def test_installing_from_a_folder_imports_no_client(skills, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (project := tmp_path / "project").mkdir()
    other = write_skill(tmp_path / "others", "other", body="Another.").parent
    imported, _ = imported_by("install", other, "--agent", "codex", "--yes", cwd=project)
    assert (project / ".agents/skills/other/SKILL.md").exists()
    assert not imported & (SDK | SELDOM)


def test_servers_on_stdio_import_neither_http_nor_search(skills):
    assert not first_exchange("gateway", skill="docs:notes") & (HTTP | SELDOM | {"skillward.sources.mcp.client"})
    assert not first_exchange("serve", skills, skill="notes") & (HTTP | SELDOM | {"sqlalchemy", "skillward.host"})


def test_a_command_that_meets_an_mcp_server_imports_no_server_of_ours(server):  # noqa: F811
    skillward("add", "docs", server.url)
    skillward("list")
    skillward("approve", "docs:refunds", "--yes")
    imported, _ = imported_by("load", "docs:refunds")
    assert "mcp" in imported
    assert not imported & (SELDOM | {"skillward.server", "skillward.sources.files.scan"})


@pytest.mark.parametrize("owned", [True, False])
def test_only_our_own_process_defers_the_sdks_models_and_no_later_model_is_touched(owned):
    code = f"""
from skillward import startup
if {owned}:
    startup.own_process()
startup.prepare_sdk()
import mcp_types, pydantic
print(mcp_types.Tool.model_config.get("defer_build", False), pydantic.BaseModel.model_config)
"""
    deferred = owned and not pydantic.VERSION.startswith(("2.12.", "2.13."))
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{deferred} {{}}\n"
