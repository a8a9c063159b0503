"""Break each check in a private copy of the project, and see whether a test fails."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from tests.mutation.checks import CheckingCalls, EveryCheck, rewrite

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EQUIVALENT = tomllib.loads((HERE / "equivalent.toml").read_text("utf-8"))


class Target(NamedTuple):
    packages: tuple[str, ...]
    rewriter: type
    tests: list[str]


TARGETS = {
    "trust": Target(("trust",), EveryCheck, ["tests/trust"]),
    # The other gateway tests spend their time in child processes and a state machine.
    "callers": Target(
        ("host", "agents", "install"),
        CheckingCalls,
        ["tests/host", "tests/agents", "tests/install", "tests/gateway/test_routes.py"],
    ),
}


def prepare(copy, target):
    """Copy the project into the folder `copy`, with a probe at each check of `target`. Returns the mutants."""
    for folder in ("src", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("node_modules", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    package, mutants = copy / "src/skillward", []
    shutil.copy(HERE / "probe.py", package / "_probe.py")
    for path in sorted(path for name in target.packages for path in (package / name).rglob("*.py")):
        source, found = rewrite(path.read_text("utf-8"), path.relative_to(package).as_posix(), target.rewriter)
        if found:
            path.write_text(source, "utf-8")
        mutants += found
    return mutants


def verdicts(copy, names, tests, most=None):
    """Yield each mutant's name, "killed" or "survived", and the evidence. A mutant acts only in the tests' process."""
    (copy / "mutants.json").write_text(json.dumps([names, most]))
    reading, writing = os.pipe()
    # A broken check must not write to the real home.
    env = {"PYTHONPATH": f"{copy / 'src'}{os.pathsep}{copy}", "HOME": str(copy), "MUTATION_RESULTS": str(writing)}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "tests.mutation.forking", "-p", "no:xdist"]
    command += ["-p", "no:cacheprovider", f"--basetemp={copy / 'tmp'}", *tests]
    with open(copy / "log", "wb") as log, open(reading) as results:
        child = subprocess.Popen(command, cwd=copy, env=os.environ | env, pass_fds=[writing], stdout=log, stderr=log)
        os.close(writing)
        with child:
            yield from map(json.loads, results)
    if child.returncode:
        raise RuntimeError((copy / "log").read_text()[-3000:])
