"""The gateway's reads on PostgreSQL, each with its durable audit record, against the SDK's ungated server."""

from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from math import ceil
from statistics import median

import psycopg

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError, Row
from benchmarks.calls import Load
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL, approved_home, gateway
from benchmarks.processes import OTHER_CORES, listening, off_the_server_core
from benchmarks.prose import LANGUAGES
from skillward.store.audit import verification
from skillward.store.database import Database
from skillward.store.move import move
from skillward.store.tokens import Tokens
from tests.support.postgres import PgBouncer, Postgres

_PEER, _POOLED = "mcp, no gate", "pooled"
_PEAK, _MARGIN = 25_000, 3  # The sizing in docs/deployment.md: requests a second, and a worker's rate over its load.


def run(bench: Bench) -> None:
    bench.remarks.append(
        "The gateway has one core, and checks a token and access rules. PostgreSQL has its default settings,"
        " with fsync, and shares the other cores with PgBouncer and wrk."
    )
    folder, home, seconds = bench.scratch / "skills", bench.scratch / "home", 1 if bench.quick else 2
    files = write_corpus(folder, 10 if bench.quick else 100, languages=LANGUAGES)
    mains = [file for file in files if file.path == "SKILL.md"]
    (rules := bench.scratch / "access.toml").write_text(f'[[allow]]\ngroups = ["team"]\nservers = ["{LABEL}"]')
    with ExitStack() as stack:
        with off_the_server_core():
            pooler = stack.enter_context(PgBouncer(postgres := stack.enter_context(Postgres())))
        upstream, _ = stack.enter_context(listening(partial(peers.command, OURS, folder), cores=OTHER_CORES))
        environment = approved_home(home, f"http://127.0.0.1:{upstream}/mcp")
        move(home, url := postgres.new_database())
        database = stack.enter_context(closing(Database(home, url)))
        token = Tokens(database).create("bench", role="agent", groups=("team",), lifetime=timedelta(1), actor="bench")

        calls, headers = [file.read(f"{LABEL}/") for file in mains], {"Authorization": f"Bearer {token}"}
        reads, turns = Load(calls, bench.scratch, headers), {}
        for name, address in ((OURS, url), (_POOLED, pooler.in_front_of(url))):
            options = "--access", str(rules), "--rate-limit", "1000000"
            port, _ = stack.enter_context(gateway(environment | {"SKILLWARD_DATABASE_URL": address}, *options))
            for call in calls:  # So that every file is held.
                call.over_http(port, headers)
            turns[name] = partial(reads.rate, port, seconds)
        sdk, _ = stack.enter_context(listening(partial(peers.command, "mcp", folder)))
        turns[_PEER] = partial(Load([file.read() for file in mains], bench.scratch).rate, sdk, seconds)
        samples = bench.interleave(turns, 5)

        with database.reading() as connection:
            records = verification.verify(connection).records
        if records < (answered := int(sum(samples[OURS] + samples[_POOLED]) * seconds)):
            raise BenchError(f"The audit has {records:,} records for at least {answered:,} reads.")
        with psycopg.connect(url) as connection:
            [(size,)] = connection.execute("SELECT pg_total_relation_size('audit')")

    title, pooled = "Approved, held 8 KB reads on PostgreSQL", samples.pop(_POOLED)
    bench.at_least(3, title, "requests/s", samples)
    bench.at_least(3, f"{title}, through PgBouncer", "requests/s", samples | {OURS: pooled})
    for what, unit, figure in (
        ("An audit record, with its indexes", "bytes", size / records),
        (f"Sizing for a peak of {_PEAK:,} requests a second", "workers", ceil(_PEAK * _MARGIN / median(samples[OURS]))),
    ):
        bench.record(Row(what, unit, {OURS: [figure]}, f"{figure:.0f} {unit}", "", True))
