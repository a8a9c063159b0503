"""A joined machine's `sync` with nothing to do: how many one core of the gateway answers, and how long one takes."""

import re
import subprocess
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection
from shutil import copytree
from statistics import median

from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.calls import CONNECTIONS
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL, SKILLWARD, approved_home, environment_of, gateway
from benchmarks.peers import program
from benchmarks.processes import OTHER_CORES, off_the_server_core
from skillward.store.database import Database
from skillward.store.move import move
from skillward.store.tokens import Tokens
from tests.support.postgres import Postgres

_SYNCS_A_SECOND = 5_000
_STATE = "/mcp/team/state"
_COUNT_304 = """
threads, wrong = {}, 0
function setup(thread) table.insert(threads, thread) end
function response(status) if status ~= 304 then wrong = wrong + 1 end end
function done(all) print(("CHECKED %d %d %f"):format(all.requests, threads[1]:get("wrong"), all.duration / 1e6)) end
"""


def run(bench: Bench) -> None:
    count, seconds = (10, 1) if bench.quick else (1000, 2)
    bench.remarks.append(
        f"The gateway has one core and {count:,} approved skills, and checks a token and access rules."
    )
    write_corpus(folder := bench.scratch / "skills", count)
    (rules := bench.scratch / "access.toml").write_text(f'[[allow]]\ncallers = ["*"]\nservers = ["{LABEL}"]')
    (script := bench.scratch / "count.lua").write_text(_COUNT_304)
    environment = approved_home(home := bench.scratch / "home", folder)
    with closing(Database(home)) as database:
        token = Tokens(database).create("bench", role="agent", groups=(), lifetime=timedelta(1), actor="bench")

    def rate(port: int, connection: str) -> float:
        headers = {"Authorization": f"Bearer {token}", "Connection": connection}
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
            client.request("GET", _STATE, headers=headers)
            headers["If-None-Match"] = client.getresponse().headers["ETag"]
        options = [
            "-t1",
            f"-c{CONNECTIONS}",
            f"-d{seconds}s",
            f"-s{script}",
            *(f"-H{k}: {v}" for k, v in headers.items()),
        ]
        words = ["taskset", "-c", OTHER_CORES, program("wrk"), *options, f"http://127.0.0.1:{port}{_STATE}"]
        output = subprocess.run(words, capture_output=True, text=True).stdout
        if not (found := re.search(r"CHECKED (\d+) 0 (\S+)", output)):
            raise BenchError(f"Not every answer was 304:\n{output}")
        return int(found[1]) / float(found[2])

    with ExitStack() as stack:
        with off_the_server_core():
            url = stack.enter_context(Postgres()).new_database()
        move(moved := copytree(home, bench.scratch / "moved"), url)
        homes = {"SQLite": environment, "PostgreSQL": environment_of(moved) | {"SKILLWARD_DATABASE_URL": url}}
        options = "--access", str(rules), "--rate-limit", "1000000"
        ports = {name: stack.enter_context(gateway(each, *options))[0] for name, each in homes.items()}
        ways = {"on open connections, as from a proxy": "keep-alive", "each on a new connection": "close"}
        turns = {f"{name}, {way}": partial(rate, port, ways[way]) for name, port in ports.items() for way in ways}
        for title, rates in bench.interleave(turns).items():
            figure, target = median(rates), f"{_SYNCS_A_SECOND:,}"
            bench.record(
                Row(
                    f"Syncs answered on {title}",
                    "requests/s",
                    {OURS: rates},
                    f"{figure:,.0f}",
                    target,
                    figure >= _SYNCS_A_SECOND,
                )
            )
        _time_commands(bench, f"http://127.0.0.1:{ports['PostgreSQL']}/mcp", token)


def _time_commands(bench: Bench, url: str, token: str) -> None:
    (user := bench.scratch / "laptop").mkdir()
    environment = environment_of(user / "skillward") | {"HOME": str(user), "TOKEN": token}

    def timed(*words: str) -> float:
        start = time.perf_counter()
        done = subprocess.run([*SKILLWARD, *words], env=environment, cwd=user, capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"{words[0]} failed: {done.stderr}")
        return (time.perf_counter() - start) * 1000

    steps = {"`join`": [timed("join", url, "--token-env", "TOKEN")]}
    steps["`install` of every skill"] = [timed("install", LABEL, "--skill", "*", "--agent", "codex", "--global")]
    skill = next(each.name for each in (user / ".agents/skills").iterdir())
    steps["`load`"] = [timed("load", f"{LABEL}:{skill}") for _ in range(3)]
    timed("uninstall", "--global", *(each.name for each in sorted((user / ".agents/skills").iterdir())[20:]), skill)
    steps["`sync` with nothing to do, up to 20 skills"] = [timed("sync") for _ in range(6)][1:]
    for title, times in steps.items():
        bench.record(Row(f"{title}, on a joined machine", "ms", {OURS: times}, f"{median(times):,.0f} ms", "", True))
