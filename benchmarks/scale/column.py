"""One catalog that the stages measure, and commands run as a user of their own."""

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.growth import Cost, cost
from benchmarks.homes import SKILLWARD, environment_of


class Column(NamedTuple):
    add: Callable[..., None]
    """`Growth.add`, for this column."""
    folder: Path
    """The skills, which are only read."""
    scratch: Path
    rounds: int
    """For commands that take well under a second."""


class Plain(NamedTuple):
    """An approved skill that asks for no grant, and whose name no other has."""

    id: str
    name: str
    description: str
    folder: str
    """In the source."""


class User:
    """Has a `HOME`, a Skillward home and a project, all new."""

    def __init__(self, column: Column, name: str, **variables: str) -> None:
        self._add, root = column.add, column.scratch / name
        self.home, self.project = root / "skillward", root / "project"
        self.project.mkdir(parents=True)
        inherited = environment_of(self.home).items()
        places = ("_HOME", "_CONFIG_DIR")  # Of agents' folders, which would be the real user's.
        self.environment = {key: value for key, value in inherited if not key.endswith(places)}
        self.environment |= {"HOME": str(root), "SKILLWARD_HOME": str(self.home), **variables}

    def run(self, proof: str, *words: str, exits: Sequence[int] = (0,), typed: str | None = None) -> Cost:
        return cost([*SKILLWARD, *words], proof, self.environment, exits=exits, cwd=self.project, typed=typed)

    def time(self, title: str, proof: str, *words: str, flat: bool = False, **options: Any) -> None:
        self._add(title, self.run(proof, *words, **options), flat=flat)

    def output(self, *words: str) -> str:
        return subprocess.check_output([*SKILLWARD, *words], env=self.environment, stderr=subprocess.DEVNULL, text=True)

    def listed(self) -> list[dict[str, Any]]:
        return json.loads(self.output("list", "--json"))
