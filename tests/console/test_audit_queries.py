"""Searching and summing the audit, on SQLite and PostgreSQL."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, timedelta

import pytest
import sqlalchemy as sa

from skillward.store.audit import chain as audit, query as audit_query, tally as audit_tally
from skillward.store.audit.query import Filter
from skillward.store.database import Database

LONG = "skill://" + random.Random(1).randbytes(2000).hex()  # Too long for PostgreSQL to index, and incompressible.
URIS = ["skill://a/SKILL.md", f"{LONG}/a/SKILL.md", f"{LONG}/b/SKILL.md"]
KINDS = [("load", "delivered"), ("read", "delivered"), ("load", "refused"), ("deny", "denied")]


@pytest.fixture
def database(home, database_url):
    with closing(Database(home, database_url)) as database:
        yield database


@pytest.fixture
def records(database, monkeypatch):
    """Ten in every six hours from 1 March, under a clock that is sometimes five minutes slow."""
    chance = random.Random(0)
    for step in range(40):
        moment = datetime(2026, 3, 1) + timedelta(hours=6 * (step // 2), minutes=-5 * (step % 2))
        monkeypatch.setattr(audit, "now", lambda moment=moment: f"{moment.isoformat()}.000Z")
        with database.writing() as connection:
            audit.append(connection, [record(chance) for _ in range(5)])
    with database.reading() as connection:
        return list(audit.read(connection))


def record(chance):
    event, outcome = chance.choice(KINDS)
    server, actor, uri, fingerprint = (chance.choice(among) for among in ("xy", "pqr", URIS, "12"))
    return audit.Record(actor=actor, event=event, outcome=outcome, server=server, uri=uri, fingerprint=fingerprint)


def count_all(database):
    while audit_tally.AuditTally(database).advance():
        pass


@pytest.mark.parametrize("seconds", [0, 60], ids=["out-of-time", "in-time"])
def test_pages_and_exports_hold_each_match_once(database, records, monkeypatch, seconds):
    for name, value in {"_SEARCH_SECONDS": seconds, "_WINDOW": 30, "_BATCH": 16}.items():
        monkeypatch.setattr(audit_query, name, value)
    chance, days = random.Random(2), [date(2026, 2, 28) + timedelta(day) for day in range(7)]
    for _ in range(60):
        model = chance.choice(records)
        exact = {name: model[name] for name in ("event", "outcome", "server", "actor", "uri") if chance.random() < 0.3}
        since, until = (chance.choice(days) if chance.random() < 0.4 else None for _ in "12")
        chosen = Filter(**exact, since=since, until=until)
        within = (r for r in records if str(since or "") <= r["time"][:10] <= str(until or "9"))
        expected = [r for r in within if exact.items() <= r.items()]
        found, before = audit_query.AuditSearch(database).page(chosen, size=7)
        while before:
            more, before = audit_query.AuditSearch(database).page(chosen, before=before, size=7)
            found += more
        assert found == expected[::-1], chosen
        assert [r for batch in audit_query.AuditSearch(database).batches(chosen) for r in batch] == expected, chosen


def test_a_search_that_runs_out_of_time_says_where_it_stopped(database, records, monkeypatch):
    monkeypatch.setattr(audit_query, "_SEARCH_SECONDS", -1)
    monkeypatch.setattr(audit_query, "_WINDOW", 30)
    assert audit_query.AuditSearch(database).page(Filter(actor="nobody")) == ([], records[-30]["id"])


@pytest.mark.parametrize("chosen", [Filter(uri=URIS[1]), Filter(event="deny"), Filter(event="load", outcome="refused")])
def test_sqlite_uses_an_index(home, chosen):
    def explain(connection, cursor, statement, parameters, *_):
        if "ORDER BY" in statement:
            plans.extend(row[-1] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    plans = []
    with closing(Database(home)) as database:
        with database.reading() as connection:
            sa.event.listen(connection.engine, "before_cursor_execute", explain)
        audit_query.AuditSearch(database).page(chosen)
    assert ["USING INDEX ix_audit" in plan for plan in plans] == [True]


def test_several_counters_count_each_record_once(database, records, monkeypatch):
    monkeypatch.setattr(audit_tally, "_STEP", 7)
    assert audit_tally.AuditTally(database).size() == (200, 200)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_all, [database] * 3))
    assert audit_tally.AuditTally(database).size() == (200, 0)
    loads = [r for r in records if (r["event"], r["outcome"], r["server"]) == ("load", "delivered", "x")]
    hours = audit_tally.AuditTally(database).by_hour(since="2026", until="2027", server="x")
    assert {hour: count for hour, count, _ in hours if count} == Counter(r["time"][:13] for r in loads)
    assert sum(refusals for *_, refusals in hours) == sum(
        (r["outcome"], r["server"]) == ("refused", "x") for r in records
    )
    loaders = audit_tally.AuditTally(database).loaders(server="x", uri=URIS[1], most=50)
    theirs = [r for r in loads if r["uri"] == URIS[1]]
    assert {loader[:2]: loader.loads for loader in loaders if loader.loads} == Counter(
        (r["actor"], r["fingerprint"]) for r in theirs
    )
    assert loaders[0].latest == max(
        r["time"] for r in records if (r["outcome"], r["server"], r["uri"]) == ("delivered", "x", URIS[1])
    )


def test_a_record_that_commits_after_a_later_one_is_still_counted(home, postgres_url):
    refusal = [audit.Record(actor="p", event="load", outcome="refused")]
    with closing(Database(home, postgres_url)) as database:
        with database.writing() as first:
            audit.append(first, refusal)
        with database.reading() as slow:  # Not `writing`, which would keep the counter waiting.
            slow.begin()
            audit.append(slow, refusal)
            with database.writing() as quick:
                audit.append(quick, refusal)
            count_all(database)
            slow.commit()
        count_all(database)
        assert sum(refusals for *_, refusals in audit_tally.AuditTally(database).by_hour(since="2", until="3")) == 3
