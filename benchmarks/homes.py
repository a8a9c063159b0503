"""A Skillward home in which every skill of a source is approved, and a gateway on it."""

import asyncio
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.processes import Process, listening
from skillward import Host

LABEL = "docs"
SKILLWARD = [sys.executable, "-m", "skillward"]


def approved_home(home: Path, source: str | Path) -> dict[str, str]:
    """Returns the environment for commands on that home."""

    async def approve() -> None:
        async with Host(home) as host:
            await host.add(LABEL, source)
            await host.approve(*await host.list(), unattended=True)

    asyncio.run(approve())
    return environment_of(home)


def environment_of(home: Path) -> dict[str, str]:
    others = {name: value for name, value in os.environ.items() if not name.startswith("SKILLWARD_")}
    return others | {"SKILLWARD_HOME": str(home)}


def gateway(environment: dict[str, str], *options: str) -> AbstractContextManager[tuple[int, Process]]:
    return listening(lambda port: [*SKILLWARD, "gateway", "--http", str(port), *options], env=environment)
