"""A gateway on the reviewer's home: its site index, a machine that joins it, and the commands that look after a team.

The site is then a source itself, and so are an archive and a folder of the same skills.
"""

import tarfile
from time import perf_counter

import httpx2

from benchmarks.bench import BenchError
from benchmarks.homes import LABEL, gateway
from benchmarks.scale.column import Column, Plain, User

_INDEX = "/.well-known/agent-skills/index.json"


def measure(column: Column, reviewer: User, skill: Plain) -> None:
    with gateway(reviewer.environment) as (port, _), httpx2.Client(timeout=300, trust_env=False) as client:
        for title in ("The site index, from the gateway's start", "The site index, again"):
            start, answer = perf_counter(), client.get(f"http://127.0.0.1:{port}{_INDEX}")
            column.add(title, (perf_counter() - start) * 1000)
            if f'"{skill.name}"' not in answer.text:
                raise BenchError(f"the site index answered {answer.status_code}, without {skill.name}")
        _source(column, "site", f"site+http://127.0.0.1:{port}", skill)
    with tarfile.open(archive := column.scratch / "skills.tar.gz", "w:gz", compresslevel=1) as packed:
        packed.add(column.folder, "skills", filter=lambda member: None if member.name.endswith("/.git") else member)
    _source(column, "archive", str(archive), skill)
    _source(column, "folder", str(column.folder), skill)

    token = reviewer.output("token", "create", "laptop").strip()
    with gateway(reviewer.environment) as (port, _):
        laptop = User(column, "laptop", TOKEN=token)
        laptop.time("`join`", "Joined", "join", f"http://127.0.0.1:{port}/mcp", "--token-env", "TOKEN")
        laptop.time("Joined: `install` of one skill", "Installed", "install", skill.id, "--agent", "codex")
        laptop.time("Joined: `load`", skill.name, "load", skill.id)
        laptop.run("", "sync")
        laptop.time("Joined: `sync`, with nothing to do", "", "sync", flat=True)
        reviewer.time("`machines`", "laptop", "machines", flat=True)
        laptop.time("`leave`", "has left", "leave")
    (policy := column.scratch / "policy.toml").write_text("inspected = true\n", encoding="utf-8")
    reviewer.time("`policy FILE`", "", "policy", str(policy), flat=True)


def _source(column: Column, kind: str, address: str, skill: Plain) -> None:
    user, skill_id = User(column, kind), f"{LABEL}:{skill.name}"
    user.run("Added", "add", LABEL, address)
    user.time(f"{kind}: `show`, first", skill.name, "show", skill_id)
    user.time(f"{kind}: `approve`", "Approved", "approve", skill_id, "--yes", flat=True)
    user.time(f"{kind}: `load`", skill.name, "load", skill_id, flat=True)
