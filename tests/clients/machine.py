"""An engineer's machine: a new home and a project, with commands that get none of our environment and no network."""

import json
import os
import platform
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import pytest

import skillward
from tests.clients import model
from tests.support.processes import SKILLWARD, require

PACKAGES = Path(__file__).parent / "node_modules"
PROMPT = "When is high water?"
SECONDS = 240
"""How long one command may take on a loaded machine. On an idle one the slowest takes a few seconds."""


@cache
def new_namespace():
    """The words that start a command in a new network namespace, which has only loopback."""
    for options in (["--net"], ["--net", "--map-root-user"]):
        words = [require("unshare"), *options]
        done = subprocess.run([*words, "true"], capture_output=True, text=True)
        if done.returncode == 0:
            return words
    refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return refuse(f"a network namespace needs root or unprivileged user namespaces: {done.stderr}")


def packaged(pattern):
    """A program from npm. No install script runs, so native programs are taken from their platform's package."""
    pattern = pattern.format(platform="linux-arm64" if platform.machine() == "aarch64" else "linux-x64")
    return require(next(PACKAGES.glob(pattern), PACKAGES / pattern))


def merged(settings, addition):
    if isinstance(settings, dict):
        return settings | {key: merged(settings.get(key), value) for key, value in addition.items()}
    return addition


class Session(NamedTuple):
    requests: list[str]
    """The text of each request that the client sent to the model."""
    output: str


class Machine:
    def __init__(self, root):
        self.root, self.home, self.project, self.programs = root, root / "home", root / "project", root / "bin"
        for folder in (self.home, self.project, self.programs, root / "tmp"):
            folder.mkdir(parents=True)
        for program in ("git", "bash"):
            (self.programs / program).symlink_to(require(program))
        (self.programs / "python3").symlink_to(os.path.realpath(sys.executable))
        (self.programs / "skillward").write_text(f'#!/bin/sh\nexec {shlex.join(SKILLWARD)} "$@"\n', "utf-8")
        (self.programs / "skillward").chmod(0o755)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "PATH": f"{self.programs}:/usr/bin:/bin",
            "SHELL": str(self.programs / "bash"),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONPATH": str(Path(skillward.__file__).parents[1]),
        }
        self.git("config", "--global", "user.name", "An Engineer")
        self.git("config", "--global", "user.email", "engineer@example.test")
        self.git("init", "--quiet")

    def folder(self, variable, default):
        """The folder that an environment variable names, or else `default` in the home."""
        return self.home / self.env.get(variable, default)

    def namespace(self):
        return new_namespace()

    def run(self, *command, code=0):
        """Run a command in the project, assert its exit code, and return all that it printed."""
        words = [*self.namespace(), *map(str, command)]
        options = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL, "start_new_session": True}
        # A pipe would stay open for as long as any process that a client leaves behind.
        with TemporaryFile() as log:
            with subprocess.Popen(words, stdout=log, stderr=log, **options) as process:
                try:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(SECONDS)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            log.seek(0)
            output = log.read().decode(errors="replace")
        assert process.returncode == code, f"{command} exited with {process.returncode}:\n{output}"
        return output

    def git(self, *args):
        return self.run("git", *args)

    def skillward(self, *args, code=0):
        output = self.run("skillward", *args, code=code)
        assert "Traceback" not in output, output
        return output

    def save(self, path, text):
        """Write a file, or merge into it if it is JSON and exists. A relative path is in the project."""
        file = self.project / path
        if file.suffix == ".json" and file.exists():
            text = json.dumps(merged(json.loads(file.read_bytes()), json.loads(text)))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")

    def converse(self, command, prompt=PROMPT):
        """Run a client to its end against the scripted model."""
        log = self.root / "conversation.json"
        output = self.run(sys.executable, "-I", model.__file__, log, *command, prompt)
        requests = ["\n".join(model.strings(request)) for request in json.loads(log.read_bytes())]
        assert requests, f"the client offered the model no shell:\n{output}"
        return Session(requests, output)
