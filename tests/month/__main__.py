"""The long form of the month: three real repositories, release 0.1.0, a wheel of today, and real coding agents.

It needs this repository's history, PostgreSQL, the agents of `make test-clients`, and a network namespace.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.clients.machine import new_namespace
from tests.clients.model import start_loopback
from tests.month.agents import Agents
from tests.month.month import Month
from tests.month.programs import Installed
from tests.month.story import LATER_DAYS, Story
from tests.support.postgres import Postgres

RELEASE = "5a30d54"
ROOT = Path(__file__).parents[2]


def install(folder, package, constraints):
    """Into an environment of its own, where nothing of this checkout can be imported."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python, uv = folder / "bin/python", shutil.which("uv")
    words = [uv, "pip", "install", "--compile-bytecode"] if uv else [sys.executable, "-m", "pip"]
    words += ["--python", python, *([] if uv else ["install"])]
    subprocess.run([*words, "--quiet", "--constraint", constraints, f"{package}[postgres]"], env=env, check=True)


def prepare(folder, wheel):
    (source := folder / "released-source").mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    install(folder / "released", source, source / "constraints.txt")
    if not wheel:
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    install(folder / "today", wheel.absolute() if wheel else next(folder.glob("*.whl")), ROOT / "constraints.txt")


def label_of(repository):
    named = repository.parent if repository.name in ("repo", ".git") else repository
    return re.sub("[^a-z0-9]+", "-", named.stem.lower()).strip("-")


def play(folder, options):
    start_loopback()
    os.environ.pop("PYTHONPATH", None)
    released = Installed(folder / "released/bin/skillward", is_released=True)
    today, start = Installed(folder / "today/bin/skillward"), time.monotonic()
    originals = {label_of(each.resolve()): each.resolve() for each in options.repositories}
    (played := folder / "month").mkdir()
    how = {"commits": options.earlier_days + LATER_DAYS, "seed": options.seed}
    with Postgres() as postgres, Month(played, postgres.new_database(), released, originals, **how) as month:
        Story(month, today, Agents(month.oracle, today.program).converse).play(options.earlier_days)
    print(f"The month passed, in {time.monotonic() - start:.0f} s.\n\n| Measure | Count |\n|---|--:|")
    for title, count in sorted(month.oracle.counts.items()):
        print(f"| {title[0].upper()}{title[1:]} | {count:,} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.month", description=__doc__)
    parser.add_argument("repositories", type=Path, nargs=3, metavar="REPOSITORY", help="a clone or a git directory")
    parser.add_argument("--wheel", type=Path, help="the wheel to upgrade to; by default one is built")
    parser.add_argument("--earlier-days", type=int, default=LATER_DAYS, help="how many come before the upgrade")
    parser.add_argument("--seed", type=int, default=0, help="for the kills")
    parser.add_argument("--prepared", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepared:
        return play(options.prepared, options)
    folder = Path(tempfile.mkdtemp(prefix="skillward-month-"))
    print(f"Playing in {folder}, which is kept if anything fails.", flush=True)
    prepare(folder, options.wheel)
    code = subprocess.call([*new_namespace(), sys.executable, "-m", "tests.month", *sys.argv[1:], "--prepared", folder])
    return code or shutil.rmtree(folder)


if __name__ == "__main__":
    sys.exit(main())
