"""The real coding agents of `tests/clients` on the month's laptops. The month has only loopback."""

import shutil

from tests.clients import machine
from tests.clients.clients import CLIENTS
from tests.clients.model import GATEWAY_PROMPT, SKILL_VARIABLE
from tests.clients.test_gateway import connect
from tests.clients.test_install import printed_hooks
from tests.month.forge import name_of
from tests.month.oracle import require, sentences

_USED_BY = {"maria": ("claude-code", "codex"), "omar": ("gemini", "opencode"), "lena": ("claude-code", "codex")}


class _Desk(machine.Machine):
    """A laptop's project, as the clients' settings expect it."""

    def __init__(self, laptop, project, program):
        self.root, self.home, self.project = laptop.user.parent, laptop.user, project
        self.programs = self.root / "bin"
        (self.programs / "bash").symlink_to(shutil.which("bash"))
        (self.programs / "skillward").symlink_to(program)
        self.env = laptop.env | {"PATH": f"{self.programs}:/usr/bin:/bin", "SHELL": str(self.programs / "bash")}
        self.env["DO_NOT_TRACK"] = "1"

    def namespace(self):
        return []  # The scripted model refuses to start outside one, and the team's gateway is in ours.


class Agents:
    """Each agent loads a skill from its folder, with the start-up hook in place. One also asks a local gateway."""

    def __init__(self, oracle, program):
        self._oracle, self._program, self._desks = oracle, program, {}

    def converse(self, laptop, project, skill_id):
        if laptop.name not in self._desks:
            self._set_up(laptop, laptop.projects[project])
        desk, commands = self._desks[laptop.name]
        desk.env[SKILL_VARIABLE] = name_of(skill_id)
        for command, prompt in [*((each, machine.PROMPT) for each in commands), (commands[0], GATEWAY_PROMPT)]:
            text = "\n".join(desk.converse(command, prompt).requests)
            self._oracle.check_context(text, self._oracle.denied)
            self._oracle.check_disk(laptop)
            if skill_id not in self._oracle.denied:
                expected = sentences(self._oracle.approved[skill_id][-1])
                arrived = sum(each in text for each in expected)
                require(arrived > len(expected) / 2, f"{command[0]} did not give its model {skill_id}: {prompt}")
            self._oracle.counts["sessions of real agents"] += 1

    def _set_up(self, laptop, project):
        desk, clients = _Desk(laptop, project, self._program), _USED_BY[laptop.name]
        self._desks[laptop.name] = desk, [CLIENTS[client](desk) for client in clients]
        for hook in printed_hooks(desk.skillward("sync", "--hooks")):
            desk.save(*hook)
        connect(desk, clients[0])
