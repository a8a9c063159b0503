"""Starting and ending other programs. On Windows each goes through a `.cmd` file, as `npx` does."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from skillward.limits import LIMITS
from skillward.programs import batch_line, start
from skillward.sources.mcp.redaction import Secrets
from skillward.sources.mcp.stdio import run_child
from skillward.sources.parsing import parse_source
from skillward.system import find_program, is_terminal

# It holds a connection for as long as it lives, so the connection's end is the event to wait for.
GRANDCHILD = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(1)"
CHILD = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GRANDCHILD!r}, sys.argv[1]])"
PARENT = """
import os, sys
from skillward.programs import start, watchdog
with watchdog() as running:
    process, group = start(sys.argv[1:], os.environ)
    running(process.pid)
    print(flush=True)
    process.wait()
"""


def program(folder, code):
    folder.mkdir(exist_ok=True)
    (folder / "tool.py").write_text(code)
    if os.name == "nt":
        (folder / "tool.cmd").write_text(f'@"{sys.executable}" "%~dp0tool.py" %*\n')
        return [str(folder / "tool")]
    return [sys.executable, str(folder / "tool.py")]


@pytest.mark.parametrize("how", ["ended", "orphaned"])
def test_what_a_program_started_ends_with_it(tmp_path, how):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        command = [*program(tmp_path / "bin", CHILD), str(listener.getsockname()[1])]
        if how == "ended":
            process, group = start(command, os.environ, stdin=subprocess.DEVNULL)
        else:
            process = subprocess.Popen([sys.executable, "-c", PARENT, *command], stdout=subprocess.PIPE)
            process.stdout.readline()
        with process, listener.accept()[0] as connection, suppress(ConnectionResetError):
            group.end() if how == "ended" else process.kill()
            connection.settimeout(120)
            assert connection.recv(1) == b""


def test_a_program_gets_each_argument_as_given(tmp_path):
    words = ["pkg@^1.2", "http://127.0.0.1/?a=1&b=2", "two words", "a|b>c", "", "C:\\a b\\", '{"a": "b & c"}', "é"]
    command = [*program(tmp_path / "my bin", "import json, sys; print(json.dumps(sys.argv[1:]))"), *words]
    process, _group = start(command, os.environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert json.loads(process.communicate()[0]) == words


def test_a_line_for_cmd_keeps_its_operators_inside_quotation_marks():
    assert batch_line(["a.cmd", "-y", "x@^1", 'a"&b', "c:\\d e\\", ""]) == r'a.cmd -y "x@^1" "a""&b" "c:\d e\\" ""'
    with pytest.raises(OSError, match="line break"):
        batch_line(["a.cmd", "one\ntwo"])


def test_a_program_in_the_working_folder_is_not_taken_for_one_on_the_path(project, tmp_path, monkeypatch):
    for name in ("tool", "tool.exe", "tool.cmd"):
        (project / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_program("tool") is None
    assert find_program(os.path.join(os.curdir, "tool"))


def test_the_null_device_is_no_terminal():
    with open(os.devnull) as nothing:
        assert not is_terminal(nothing)


async def test_a_stdio_server_is_heard_and_then_ends_with_what_it_started(tmp_path):
    code = f"""print('{{"jsonrpc": "2.0", "method": "hello"}}', flush=True)\n{CHILD}"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        source = parse_source(command=[*program(tmp_path / "bin", code), str(listener.getsockname()[1])])
        async with run_child(source, LIMITS, Secrets(), pytest.fail) as child:
            assert (await child.receive()).message.method == "hello"
            connection = listener.accept()[0]
        with connection, suppress(ConnectionResetError):
            connection.settimeout(120)
            assert connection.recv(1) == b""
