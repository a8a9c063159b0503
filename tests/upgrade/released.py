"""Restore a home that Skillward 0.1.0 wrote, from the fixtures that `make_fixtures` saved.

Only the addresses of the sources are changed, to those that the test has built. The audit is left as it was written.
"""

import json
import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg

from skillward import Host
from tests.support.hosts import ALWAYS_STALE
from tests.support.processes import skillward
from tests.upgrade.accounts import environment_of
from tests.upgrade.sources import LINKED, fake_key

FIXTURES = Path(__file__).with_name("fixtures")
PROJECT = Path("/srv/skillward-example/project")
FORMAT = "0001"
_AUDIT = ("id", "lane", "seq", "time", "actor", "event", "server", "uri", "fingerprint", "outcome", "rule", "hash")


class State(NamedTuple):
    status: str
    fingerprint: str
    grants: list[str]

    @classmethod
    def of(cls, skill):
        return cls(skill.status, skill.fingerprint, list(skill.grants))


class Home:
    """A home on SQLite, or on PostgreSQL if it has a `database_url`."""

    def __init__(self, folder, database_url, sources):
        self.folder, self.database_url, self.sources = folder, database_url, sources

    def host(self, **options):
        """Asks the source again before every delivery."""
        options = {"actor": "reviewer@example", "project": self.sources.project, "limits": ALWAYS_STALE} | options
        return Host(self.folder, database_url=self.database_url, **options)

    def environment(self, user="reviewer"):
        environment = {**os.environ, "SKILLWARD_HOME": str(self.folder)}
        environment |= {"SKILLWARD_DATABASE_URL": self.database_url} if self.database_url else {}
        return environment_of(user, self.sources.project.with_name("python"), environment)

    def run(self, *args, user="reviewer", code=0):
        return skillward(*args, code=code, cwd=self.sources.project, env=self.environment(user))

    def json(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    @contextmanager
    def connection(self):
        """One transaction, without Skillward."""
        url, file = self.database_url, self.folder / "skillward.db"
        with closing(psycopg.connect(url) if url else sqlite3.connect(file, timeout=30)) as connection:
            yield connection
            connection.commit()

    def query(self, statement):
        with self.connection() as connection:
            return connection.execute(statement).fetchall()

    def format(self):
        return self.query("SELECT version_num FROM alembic_version")[0][0]

    def tables(self):
        """Every row, by the name of its table."""
        names = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if self.database_url:
            names = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        with self.connection() as connection:
            return {
                name: sorted(connection.execute(f'SELECT * FROM "{name}"').fetchall(), key=repr)
                for (name,) in connection.execute(names).fetchall()
            }

    def row_counts(self):
        return {name: len(rows) for name, rows in self.tables().items()}


class ReleasedHome(Home):
    """Until something opens it, it is in the released format. `facts` are what the released version said about it."""

    def __init__(self, folder, database_url, sources):
        super().__init__(folder, database_url, sources)
        name = "postgresql" if database_url else "sqlite"
        self.facts = json.loads((FIXTURES / f"{name}.json").read_text())
        self.skills = {skill_id: State(*state) for skill_id, state in self.facts["skills"].items()}
        folder.mkdir(mode=0o700)
        _write_files(folder, self.facts["cache"])
        self._restore((FIXTURES / f"{name}.sql").read_text(encoding="utf-8"))
        rows = self.query(f"SELECT detail, {', '.join(_AUDIT)} FROM audit ORDER BY id")
        self.records = [dict(zip(_AUDIT, row, strict=True), detail=json.loads(detail)) for detail, *row in rows]

    def ids(self, status, *labels):
        """The skills that had this status, of the servers with these labels or of all."""
        chosen = [skill_id for skill_id, state in self.skills.items() if state.status == status]
        return [skill_id for skill_id in chosen if not labels or skill_id.partition(":")[0] in labels]

    async def assert_whole(self, host):
        """Without a refresh, `host` knows the servers, skills, decisions and records that the released version did."""
        assert {server.label: server.source.address for server in host.servers()} == self.sources.addresses
        listed = {skill.id: State.of(skill) for skill in await host.list(refresh=False)}
        # A skill behind a link had two ids. It may now be listed once, but neither id may lose its decision.
        assert without_links(listed) == without_links(self.skills)
        for status in ("approved", "denied"):
            for skill_id in self.ids(status, *LINKED):
                skill = await host.skill(skill_id)
                assert (skill.status, list(skill.grants)) == (status, self.skills[skill_id].grants), skill_id
        self.assert_audit_intact(host)

    def assert_audit_intact(self, host):
        records = list(host.audit())
        assert host.verify_audit(self.facts["chain"]["head"]).records == len(records)
        old = [{key: record[key] for key in (*_AUDIT, "detail")} for record in records[: len(self.records)]]
        assert old == self.records

    def _restore(self, dump):
        with self.connection() as connection:
            if self.database_url:
                connection.execute(dump)
            else:
                connection.execute("PRAGMA journal_mode=WAL")
                connection.executescript(dump)
        update = "UPDATE servers SET source = ? WHERE label = ?".replace("?", "%s" if self.database_url else "?")
        with self.connection() as connection:
            for label, source in connection.execute("SELECT label, source FROM servers").fetchall():
                connection.execute(update, (_repointed(source, self.facts["addresses"], self.sources), label))


def without_links(by_id):
    return {skill_id: value for skill_id, value in by_id.items() if skill_id.partition(":")[0] not in LINKED}


def restore_project(sources):
    """Put the released lockfile, access rules and vendored copies beside the sources."""
    saved = json.loads((FIXTURES / "project.json").read_text())
    files = {path: _repointed(text, saved["addresses"], sources) for path, text in saved["files"].items()}
    _write_files(sources.project, files)


def _repointed(text, addresses, sources):
    """The addresses are quoted, and replaced in one pass, since a new port may equal the other server's old one."""
    moves = {addresses[label]: sources.addresses[label] for label in ("crm", "wiki")}
    return '"'.join(moves.get(part, part) for part in text.split('"')).replace(str(PROJECT), str(sources.project))


def _write_files(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(fake_key() if text is None else text.encode())
        if text and text.startswith("#!") and not path.startswith("cache/"):
            (folder / path).chmod(0o755)
