"""Run `skillward` commands as forks of a warm process, under caps on memory and processor time.

forks.run("list", code=5, limits={"request_seconds": 1}, caps={"FSIZE": 4096}).stderr
with forks.start("list", mark="skillward.host.refresh.record_observation") as command: ...
"""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from skillward.limits import MIB
from tests.support.processes import eventually, free_port

CAPS = {"DATA": 1536 * MIB, "CPU": 30}


class Command:
    def __init__(self, events, stdout, stderr):
        self._events, self._stdout, self._stderr = events, stdout, stderr
        self.pid, self.code, self.marks = int(events.readline()), None, []

    def event(self):
        """Wait for the next "in" or "out" of the marked function. None once the command has ended."""
        word, _, code = self._events.readline().decode().strip().partition(" ")
        if word == "exit":
            self.code = int(code)
            return None
        self.marks.append(word)
        return word

    def skip_events(self):
        """Take those that have already happened, so that `event` waits for a new one."""
        while self.code is None and select.select([self._events], [], [], 0)[0]:
            self.event()

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def wait(self):
        while self.code is None:
            self.event()
        self.output, errors = (os.pread(file.fileno(), 256 * MIB, 0) for file in (self._stdout, self._stderr))
        self.stdout, self.stderr = self.output.decode(errors="replace"), errors.decode()
        # A message may quote a server's traceback within its line.
        assert not re.search(r"(?m)^[ +|]*(Exception Group )?Traceback", self.stderr), self.stderr[-6000:]
        assert "Exception ignored" not in self.stderr, self.stderr
        return self.code


class Forks:
    def __init__(self, link):
        self._link = link

    @contextmanager
    def start(
        self, *args, stdin=None, stdout=None, mark=None, caps=(), limits=(), env=(), user=None, seconds=60, **own
    ):
        """`stdin` and `stdout` are descriptors. Waiting over `seconds` for the command raises `TimeoutError`.

        `cwd` and `whole_env` take the place of ours. With `kill_at`, it dies by SIGKILL at that event of `mark`.
        """
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ours.settimeout(seconds)
            job = {"args": list(map(str, args)), "env": {**own.get("whole_env", os.environ), **dict(env)}}
            job |= {"cwd": str(own.get("cwd", os.getcwd())), "mark": mark, "kill_at": own.get("kill_at")}
            job |= {"caps": CAPS | dict(caps), "limits": dict(limits), "user": user}
            streams = [stdin or files[0].fileno(), stdout or files[1].fileno(), files[2].fileno(), theirs.fileno()]
            socket.send_fds(self._link, [json.dumps(job).encode()], streams)
            command = Command(stack.enter_context(ours.makefile("rb", 0)), *files[1:])
            try:
                yield command
            finally:
                if command.code is None:
                    command.signal(signal.SIGKILL)

    def run(self, *args, code=0, **options):
        """`code` is the exit code to assert, or several."""
        with self.start(*args, **options) as command:
            assert command.wait() in (code if isinstance(code, tuple) else [code]), command.stderr[-2000:]
        return command

    @contextmanager
    def serving(self, *args, **options):
        """Yield the command and its MCP URL, and end it in good order."""
        port = free_port()
        with self.start(*args, "--http", port, **options) as command:
            with socket.socket() as probe:
                eventually(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
            yield command, f"http://127.0.0.1:{port}/mcp"
            command.signal(signal.SIGTERM)
            assert command.wait() == 0, command.stderr

    def statuses(self, **options):
        return {row["id"]: row["status"] for row in json.loads(self.run("list", "--json", **options).stdout)}

    def admit(self, label, *source, **options):
        """Add a server, and approve all that it has."""
        for args in (("add", label, *source), ("list", label), ("approve", "--all", label, "--yes")):
            self.run(*args, **options)


@contextmanager
def forking():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", Path(__file__).with_name("forkserver.py"), str(theirs.fileno())]
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Its buffers would count against the cap on memory.
    with subprocess.Popen(command, pass_fds=[theirs.fileno()], env=env, stdout=subprocess.DEVNULL), ours:
        theirs.close()
        yield Forks(ours)


def descendants(pid):
    """The processes below `pid`, at this moment."""
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, task.read_text().split())
    return children + [below for child in children for below in descendants(child)]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
