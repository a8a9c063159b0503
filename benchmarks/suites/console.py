"""The console's pages at 10,000 skills and a million audit records, each against 200 ms."""

import asyncio
import os
import random
import re
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from unittest.mock import patch

import httpx2

from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.corpus import write_corpus
from benchmarks.processes import listening, started
from skillward import Host
from skillward.host.skills import Skill
from skillward.store.audit import chain as audit

SKILLWARD = [sys.executable, "-m", "skillward"]
TARGET_MS = 200
DAYS, CALLERS, GROUP = 30, 200, 1000


def run(bench: Bench) -> None:
    skills, records, rounds = (100, 5000, 2) if bench.quick else (10_000, 1_000_000, 15)
    home, folder, served = (bench.scratch / name for name in ("home", "skills", "served"))
    write_corpus(folder, skills)
    write_corpus(served, 2 * rounds)
    bench.remarks.append(
        f"{skills:,} skills of one folder, half of them approved, {2 * rounds} of an MCP server, and over {records:,} "
        f"audit records in SQLite. Each figure is the median of {rounds} requests, from sending one to its last byte."
    )
    with listening(lambda port: [*SKILLWARD, "serve", str(served), "--http", str(port)]) as (port, _):
        asyncio.run(_fill(home, folder, f"http://127.0.0.1:{port}/mcp", records))
        _measure(bench, home, folder, skills, rounds)


def _measure(bench: Bench, home: Path, folder: Path, skills: int, rounds: int) -> None:
    command = [*SKILLWARD, "console", "--http", "0"]
    environment = {**os.environ, "SKILLWARD_HOME": str(home), "SKILLWARD_DATABASE_URL": ""}
    with started(command, env=environment) as process, httpx2.Client(timeout=120, trust_env=False) as client:
        assert process.stdout
        welcome = client.get(process.stdout.readline().decode().strip(), follow_redirects=True)
        client.base_url, csrf, start = welcome.url, _field(welcome.text, "csrf"), time.perf_counter()
        while "still being counted" in client.get("audit").text:
            time.sleep(1)
        bench.remarks.append(f"The first start counted them in the background in {time.perf_counter() - start:.0f} s.")

        def page(path: str, expected: str, form: dict[str, str] | None = None) -> float:
            start = time.perf_counter()
            answer = client.post(path, data={"csrf": csrf, **form}) if form else client.get(path)
            took = (time.perf_counter() - start) * 1000
            if expected not in answer.text + answer.headers.get("location", "") or answer.is_error:
                raise BenchError(f"{path} answered {answer.status_code}, without {expected!r}")
            return took

        def decide(action: str, server: str = "docs") -> float:
            form = {"action": action, "skill": _field(client.get(f"?server={server}").text, "skill"), "from": "queue"}
            return page("decide", "/s/", form)

        def after_a_decision() -> float:
            decide("deny")
            return page("", "Denied docs:")

        unseen, last = iter(range(skills // 2, skills)), f"skill-{skills - 1:06}"
        remote = iter(range(rounds))
        day = (datetime.now(UTC) - timedelta(DAYS // 2)).date()
        measures: dict[str, Callable[[], float]] = {
            "Queue": lambda: page("", "Approve selected"),
            "Queue, last page of all": lambda: page("?status=all&page=9999", "exec granted"),
            "Queue, search": lambda: page(f"?q={last}", f"Select docs:{last}"),
            "Skill, opened for the first time": lambda: page(f"skill?id=docs:skill-{next(unseen):06}", "End of skill"),
            "Skill, rendered": lambda: page("skill?id=docs:skill-000001&view=rendered", 'class="markdown"'),
            "Skill with the most loads": lambda: page("skill?id=docs:skill-000000", "this version"),
            "Changed skill": lambda: page("skill?id=docs:skill-000002", "A new last line."),
            "Skill of the MCP server": lambda: page(f"skill?id=web:skill-{next(remote):06}", "End of skill"),
            "Approval, of the MCP server's skill": lambda: decide("approve", "web"),
            "Approval, of the folder's skill": lambda: decide("approve"),
            "Denial": lambda: decide("deny"),
            "Queue, just after a decision": after_a_decision,
            "Servers": lambda: page("servers", "skills/list"),
            "Audit": lambda: page("audit", "Further back"),
            "Audit of one skill": lambda: page("audit?uri=skill://skill-000003/SKILL.md", "skill-000003</a>"),
            "Audit of a rare event": lambda: page("audit?event=add", str(folder)),
            "Audit of refusals": lambda: page("audit?outcome=refused", "not-granted"),
            "Audit of one caller": lambda: page("audit?actor=agent-7", "agent-7</a>"),
            "Audit of a caller with no record": lambda: page("audit?actor=nobody", '"empty"'),
            "Audit of past days": lambda: page(f"audit?since={day - timedelta(7)}&until={day}", '<td class="time"'),
            "Workbench": lambda: page("workbench", "line 1", {"action": "validate", "first": '{"skills": [{}]}'}),
        }
        for title, measure in measures.items():
            took = [measure() for _ in range(rounds)]
            result = f"slowest {max(took):.0f} ms"
            bench.record(Row(title, "ms", {OURS: took}, result, f"{TARGET_MS} ms", median(took) <= TARGET_MS))


def _field(page: str, name: str) -> str:
    if not (found := re.search(f'name="{name}" value="([^"]+)"', page)):
        raise BenchError(f"the page has no {name} field")
    return found[1]


async def _fill(home: Path, folder: Path, url: str, count: int) -> None:
    chance, begun = random.Random(0), datetime.now(UTC) - timedelta(DAYS)

    def stamp(done: int) -> str:
        return (begun + timedelta(DAYS * done / count)).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    async with Host(home, actor="bench") as host:
        with patch.object(audit, "now", lambda: stamp(0)):
            await host.add("docs", folder)
            skills = await host.list()
            approved = await host.approve(*skills[: len(skills) // 2], grants=["exec"])
            await host.inspect(approved[2].id)
            await host.add("web", url)
            await host.refresh("web")
        for done in range(0, count, GROUP):
            # A third of all deliveries are of one skill.
            group = [
                _delivery(chance.choice([approved[0], *chance.choices(approved, k=2)]), chance) for _ in range(GROUP)
            ]
            with patch.object(audit, "now", lambda done=done: stamp(done)), host._state.store.database.writing() as db:
                audit.append(db, group)
    with open(folder / approved[2].name / "SKILL.md", "a", encoding="utf-8") as file:
        file.write("A new last line.\n")


def _delivery(skill: Skill, chance: random.Random) -> audit.Record:
    refused = chance.random() < 0.01
    return audit.Record(
        actor=f"agent-{chance.randrange(CALLERS)}",
        event=chance.choice(["load", "read"]),
        outcome="refused" if refused else "delivered",
        rule="not-granted" if refused else "",
        server=skill.server,
        uri=skill.uri,
        fingerprint=skill.fingerprint,
        detail={"path": "SKILL.md", "size": 8192, "digest": skill.entry.files[0].digest},
    )
