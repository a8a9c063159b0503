"""Which modules a command imports, as Python itself reports it."""

import json
import subprocess
import sys
from tempfile import TemporaryFile


def imported_by(*args, messages=(), **options):
    """The modules that `skillward ARGS…` imports, and its output. Of JSON-RPC `messages`, each waits for its reply."""
    command, output = [sys.executable, "-v", "-m", "skillward", *map(str, args)], ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, stderr=log, **pipes, **options) as process:
            for message in messages:
                print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
                while "id" in message:
                    output += (line := process.stdout.readline())
                    if "id" in json.loads(line):
                        break
            output += process.communicate()[0]
        log.seek(0)
        lines = log.read().splitlines()
    assert process.returncode == 0, [line for line in lines if not line.startswith(("#", "import "))]
    return {line.split("'")[1] for line in lines if line.startswith("import '")}, output
