"""The servers that Skillward is compared with, installed on first use into `.cache/`, and the commands that start them.

Each is set up for speed as its own manual allows: uvloop, httptools, JSON responses and no access log.
"""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.bench import CACHE, OURS, BenchError, note

PYTHON_PACKAGES = [
    "mcp==2.4.1",
    "fastmcp==4.2.12",
    "agentskills-mcp-server[fs]==0.7.0",
    "uvloop",
    "httptools",
    "pyyaml",
]
NODE_PACKAGES = ["@modelcontextprotocol/server@2.6.0", "@modelcontextprotocol/node@2.1.2"]
INSTALLER_PACKAGES = ["skills@1.7.4", f"node-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}@24.23.0"]
SERVERS = (OURS, "mcp", "fastmcp", "agentskills", "typescript")

_SCRIPTS = Path(__file__).parent / "servers"


def command(server: str, folder: Path, port: int | None = None) -> list[str]:
    """The command that serves the skills in `folder` on a loopback port, or else on stdio."""
    where = [str(port)] if port else []
    if server == OURS:
        return [sys.executable, "-m", "skillward", "serve", str(folder), *(["--http", *where] if port else [])]
    if server == "typescript":
        # Node looks for packages beside the script.
        return [program("node"), str(shutil.copy(_SCRIPTS / "peer.mjs", node_folder())), str(folder), *where]
    # The empty server is a floor for our own start, so it has our interpreter.
    return [sys.executable if server == "empty" else python(), str(_SCRIPTS / "peer.py"), server, str(folder), *where]


def versions() -> str:
    found = [subprocess.check_output([name, "--version"], text=True).strip() for name in (python(), program("node"))]
    return f"Peers: {', '.join(PYTHON_PACKAGES[:3])} on {found[0]}; {NODE_PACKAGES[0]} on Node {found[1]}."


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchError(f"{name} is not installed; install it with the system's package manager")


@cache
def python() -> str:
    """The interpreter of the environment that holds the Python peers."""

    def install(folder: Path) -> None:
        _run([_recent_python(), "-m", "venv", str(folder)])
        _run([str(folder / "bin/python"), "-m", "pip", "install", "--quiet", *PYTHON_PACKAGES])

    return str(_installed("python", PYTHON_PACKAGES, install) / "bin/python")


@cache
def node_folder() -> Path:
    return _from_npm("node", NODE_PACKAGES)


def installer() -> list[str]:
    """The command that `npx skills` ends up running, on the Node that it needs."""
    programs = _from_npm("installer", INSTALLER_PACKAGES) / "node_modules" / ".bin"
    return [str(programs / "node"), str(programs / "skills")]


def _from_npm(name: str, packages: list[str]) -> Path:
    def install(folder: Path) -> None:
        _run([program("npm"), "install", "--silent", "--ignore-scripts", "--prefix", str(folder), *packages])

    return _installed(name, packages, install)


def _installed(name: str, packages: list[str], install: Callable[[Path], None]) -> Path:
    folder = CACHE / "peers" / name
    stamp = folder / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != packages:
        note(f"Installing {' '.join(packages)}")
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        stamp.write_text("\n".join(packages))
    return folder


def _run(words: list[str]) -> None:
    if subprocess.run(words, stdout=sys.stderr).returncode:
        raise BenchError(f"this failed: {' '.join(words)}")


def _recent_python() -> str:
    """Python 3.12 or later, which one peer needs: this one, one on the path, or one that pyenv or uv installed."""
    managed = [Path(os.environ.get("PYENV_ROOT", "~/.pyenv"), "versions"), Path("~/.local/share/uv/python")]
    candidates = [sys.executable, *(shutil.which(f"python3.{minor}") for minor in range(12, 20))]
    candidates += [str(path) for folder in managed for path in sorted(folder.expanduser().glob("*/bin/python3"))]
    probe = "import sys, ensurepip; sys.exit(sys.version_info < (3, 12))"
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-c", probe], capture_output=True).returncode == 0:
            return candidate
    raise BenchError("one peer needs Python 3.12 or later; put a python3.12 or newer on the path")
