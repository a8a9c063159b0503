import os
from importlib.metadata import version

from skillward.cli.main import COMMANDS
from tests.support.imports import imported_by
from tests.support.processes import skillward


def test_version():
    assert skillward("--version").stdout == f"skillward {version('skillward')}\n"


def completions(*words):
    shell = {"_SKILLWARD_COMPLETE": "bash_complete", "COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
    return [line.partition(",")[2] for line in skillward(env=os.environ | shell).stdout.splitlines()]


def test_the_shell_completes_every_command_and_a_choice():
    assert completions("skillward", "") == [name for section in COMMANDS.values() for name in section]
    assert completions("skillward", "approve", "--grant", "e") == ["exec"]


def test_help_imports_nothing_slow():
    imported, _ = imported_by("--help")
    assert "click" in imported
    assert not imported & {"mcp", "sqlalchemy", "yaml", "msgspec", "asyncio"}
