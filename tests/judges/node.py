"""Run the judges that need Node, with a home of their own and none of our environment."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.support.processes import require

HERE = Path(__file__).parent
PROGRAMS = HERE / "node_modules" / ".bin"


def node(*args, home, **env):
    # package.json brings Node 24 on Linux x64. Elsewhere it has to be installed.
    program = require(PROGRAMS / "node" if (PROGRAMS / "node").exists() else "node")
    env |= {"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1", "NO_UPDATE_NOTIFIER": "1"}
    command = [program, "--require", HERE / "loopback.cjs", *args]
    return subprocess.run(
        command, cwd=home, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=120
    )


def inspector(url, *args):
    with TemporaryDirectory() as home:
        options = ["--cli", url, "--stored-auth-only", *args]
        return node(require(PROGRAMS / "mcp-inspector"), *options, home=home, MCP_INSPECTOR_SECRET_STORE="memory")


class Verdict(NamedTuple):
    counts: dict[str, int]
    """The checks by status. Notes are no checks."""
    output: str
    """What the suite and the driver printed."""
    code: int


def conformance(*args):
    with TemporaryDirectory() as home:
        done = node(require(PROGRAMS / "conformance"), *args, "--output-dir", "results", home=home)
        results = Path(home, "results")
        checks = [check for file in results.glob("*/checks.json") for check in json.loads(file.read_bytes())]
        driver = "".join(file.read_text("utf-8") for file in results.glob("*/std*.txt"))
    counts = Counter(check["status"] for check in checks if check["status"] != "INFO")
    return Verdict(dict(counts), done.stdout + done.stderr + driver, done.returncode)
