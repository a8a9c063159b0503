"""Real processes for tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

SKILLWARD = [sys.executable, "-m", "skillward"]


def skillward(*args, code=0, text=True, **options):
    """Run the command without a terminal, and assert its exit code and that it printed no traceback."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([*SKILLWARD, *map(str, args)], capture_output=True, text=text, timeout=120, **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def require(program):
    """The path of an outside program. A missing one skips the test, except in CI."""
    found = shutil.which(program)
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """Wait for a state of another process, which no event of ours announces."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


@contextmanager
def listening(command, port, **options):
    """Run `command` until the block ends, entering once it accepts connections on the loopback `port`."""

    def accepts():
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options) as process:
        try:
            eventually(accepts, 90)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            finally:
                process.kill()


@contextmanager
def serving(*args, **options):
    """Run `skillward ARGS --http PORT` and yield its MCP URL."""
    port = free_port()
    with listening([*SKILLWARD, *args, "--http", port], port, **options):
        yield f"http://127.0.0.1:{port}/mcp"
