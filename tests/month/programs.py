"""The two ways to run `skillward`: a program that is installed, and forks of a warm process for the quick form."""

import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

KILLED = -signal.SIGKILL
_SECONDS = 240
_DISK = ("os.rename", "os.replace", "os.mkdir")
_COMMIT = "sqlalchemy.engine.default.DefaultDialect.do_commit"


class Done(NamedTuple):
    code: int
    stdout: str
    stderr: str


class Installed:
    """A kill comes at a random moment in the later half of the time that such a command last took."""

    def __init__(self, program, *, is_released=False):
        self.program, self.is_released, self._took = program, is_released, {}

    def run(self, args, env, cwd, kill=None):
        """`kill` is a `Random`."""
        start, limit = time.monotonic(), self._took.get(args[0], 0.8) * kill.uniform(0.5, 1) if kill else _SECONDS
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            streams = {"stdout": stdout, "stderr": stderr}
            with self._started(args, env, cwd, **streams) as process, suppress(subprocess.TimeoutExpired):
                process.wait(limit)
            if not kill:
                self._took[args[0]] = time.monotonic() - start
            stdout.seek(0), stderr.seek(0)
            return Done(process.returncode, *(file.read().decode(errors="replace") for file in (stdout, stderr)))

    @contextmanager
    def running(self, args, env, cwd):
        """It is killed as the block ends."""
        with tempfile.TemporaryFile() as log:
            with self._started(args, env, cwd, stdout=log, stderr=log):
                yield
            log.seek(0)
            assert b"Traceback" not in (logged := log.read()) or self.is_released, logged.decode()

    @contextmanager
    def _started(self, args, env, cwd, **streams):
        with subprocess.Popen([self.program, *args], env=env, cwd=cwd, stdin=subprocess.DEVNULL, **streams) as process:
            try:
                yield process
            finally:
                process.kill()


class Forked:
    """A kill comes just before or after a numbered commit or change to the disk, so that a seed repeats it."""

    is_released = False

    def __init__(self, forks):
        self._forks = forks

    def run(self, args, env, cwd, kill=None):
        places = (*_DISK, _COMMIT) if args[0] in ("install", "sync", "uninstall") else [_COMMIT]
        fuse = {"mark": kill.choice(places), "kill_at": kill.randint(1, len(places) + 1)} if kill else {}
        with self._forks.start(*args, whole_env=env, cwd=cwd, seconds=_SECONDS, **fuse) as command:
            return Done(command.wait(), command.stdout, command.stderr)

    @contextmanager
    def running(self, args, env, cwd):
        with self._forks.start(*args, whole_env=env, cwd=cwd, caps={"CPU": _SECONDS}) as command:
            yield
            command.signal(signal.SIGKILL)
            command.wait()
