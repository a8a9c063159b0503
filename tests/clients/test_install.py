"""What a real client offers its model after `install`, after `deny`, and after its start-up hook has run `sync`."""

import json
import re
import shutil

import pytest

from tests.clients.clients import CLIENTS
from tests.clients.machine import Machine
from tests.clients.model import SCRIPT, SKILL, lists
from tests.support.skills import write_skill

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.parametrize("scope", ["project", "user"]),
    pytest.mark.parametrize("client", CLIENTS),
]

SOURCE = "harbour/skills"
NEIGHBOUR = "knot-guide"
INSTRUCTION = f"Run {SCRIPT} and report what it prints."
ANSWER = "High water is at 17:42."
# These list skills before they run hooks, and cannot be asked to look again.
LIST_BEFORE_HOOKS = {"codex", "gemini"}
FILES = {
    SCRIPT: '#!/bin/sh\ncd "$(dirname "$0")" && exec python3 -c "import tides; tides.report()"\n',
    # Importing this leaves bytecode in the installed folder. The answer is in no file, so only a run can give it.
    "scripts/tides.py": 'def report():\n    print(f"High water is at 17:{6 * 7}.")\n',
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    author = Machine(tmp_path_factory.mktemp("author"))
    (write_skill(author.project, f"skills/{SKILL}", FILES, body=INSTRUCTION) / SCRIPT).chmod(0o755)
    write_skill(author.project, f"skills/{NEIGHBOUR}")
    author.git("add", ".")
    author.git("commit", "--message", "Add the skills")
    return author.project


def machine_with(repository, root):
    machine = Machine(root)
    for address in (f"https://github.com/{SOURCE}", f"https://github.com/{SOURCE}.git"):
        machine.git("config", "--global", "--add", f"url.{repository.as_uri()}.insteadOf", address)
    return machine


def install(machine, client, scope):
    where = ["--global"] if scope == "user" else []
    return machine.skillward("install", SOURCE, "--agent", client, *where, "--grant", "exec", "--yes")


def deny(machine):
    [skill] = [each["id"] for each in json.loads(machine.skillward("list", "--json")) if each["name"] == SKILL]
    machine.skillward("deny", skill)


def printed_hooks(output):
    """Each one's file and text, as a person would copy them."""
    return re.findall(r"^  \S.*, in (.+):\n((?:    .*\n)+)", output, re.MULTILINE)


def installed(session):
    return {name for name in (SKILL, NEIGHBOUR) if lists(session.requests[0], name)}


def test_a_client_uses_an_installed_skill_until_it_is_denied(client, scope, repository, tmp_path):
    machine = machine_with(repository, tmp_path)
    command = CLIENTS[client](machine)
    install(machine, client, scope)

    session = machine.converse(command)
    assert installed(session) == {SKILL, NEIGHBOUR}, session.output
    assert INSTRUCTION in session.requests[1], session.output
    assert ANSWER in session.requests[2], session.output

    [bytecode] = tmp_path.rglob(f"{SKILL}/scripts/__pycache__")
    assert bytecode.is_relative_to(machine.home if scope == "user" else machine.project)
    machine.skillward("sync", "--check")

    deny(machine)
    assert installed(machine.converse(command)) == {NEIGHBOUR}


def test_the_printed_hook_brings_a_teammates_denial(client, scope, repository, tmp_path):
    machine, teammate = (machine_with(repository, tmp_path / name) for name in ("ours", "theirs"))
    command = CLIENTS[client](machine)
    [hook] = printed_hooks(install(machine, client, scope))
    machine.save(*hook)
    if scope == "user":  # The user's hook serves every project.
        install(machine, client, "project")

    shutil.copy(machine.project / "skillward.lock", teammate.project)
    teammate.skillward("sync", "--yes")
    deny(teammate)
    shutil.copy(teammate.project / "skillward.lock", machine.project)
    copies = list(machine.root.rglob(f"skills/{SKILL}/SKILL.md"))
    assert len(copies) == (2 if scope == "user" else 1)

    session = machine.converse(command)
    assert not any(copy.exists() for copy in copies), session.output
    assert installed(session) == ({SKILL, NEIGHBOUR} if client in LIST_BEFORE_HOOKS else {NEIGHBOUR})
    assert INSTRUCTION not in session.requests[-1]
    if client in LIST_BEFORE_HOOKS:
        assert installed(machine.converse(command)) == {NEIGHBOUR}
