"""Have Skillward 0.1.0 populate a home on SQLite and one on PostgreSQL, and save both in `fixtures/`.

    python -m tests.upgrade.make_fixtures PATH/TO/RELEASED/bin/skillward

That program needs its `postgres` extra. The audit chain covers every address, so the homes are written under a made-up
root, which this script creates and removes. It needs the right to do so.

The saved tokens open only these example homes. They last ten years, the longest that a token can, and the fixtures
then have to be made again.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.processes import require
from tests.upgrade.accounts import environment_of
from tests.upgrade.released import FIXTURES, FORMAT, PROJECT
from tests.upgrade.sources import LINKED, fake_key, running_sources

ROOT = PROJECT.parent
ACCESS_RULES = """\
[[allow]]
groups = ["support"]
servers = ["docs", "crm", "work"]

[[allow]]
groups = ["support"]
skills = ["linked:.agents/skills/one", "checkout:.agents/skills/*"]

[[allow]]
groups = ["contractors"]
servers = ["team", "linked", "checkout"]

[[deny]]
callers = ["support-bot"]
skills = ["docs:deploy", "crm:re*"]

[[deny]]
groups = ["contractors"]
skills = ["linked:.agents/skills/one", "checkout:.agents/*/one"]
"""
TOKENS = {
    "support-bot": ["--group", "support"],
    "contractor-bot": ["--group", "contractors"],
    "former-bot": ["--group", "support"],
    "inspector": ["--role", "auditor"],
}


class Released:
    """The released program, with a home of its own."""

    def __init__(self, program, database_url):
        self.program, self.home = program, ROOT / "home"
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(ROOT), "SKILLWARD_HOME": str(self.home)}
        self._environment |= {"SKILLWARD_DATABASE_URL": database_url} if database_url else {}

    def __call__(self, *args, user="reviewer", code=0, program=None):
        environment = environment_of(user, ROOT / "python", self._environment)
        options = {"cwd": PROJECT, "env": environment, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([program or self.program, *args], stdin=subprocess.DEVNULL, **options)
        assert done.returncode == code, f"{args} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def json(self, *args):
        return json.loads(self(*args, "--json"))


def decide(run):
    """Only the skills that are shown, loaded or vendored get their files into the cache."""

    def approve(*args):
        run("approve", *args, "--yes")

    run("list")
    run("show", "docs:pricing", user="colleague")
    for skill_id in ("docs:drafts", "docs:keyed", "work:billing", "team:oncall", "crm:faq", "wiki:style"):
        run("show", skill_id)
    run("show", "crm:skill://hidden/SKILL.md")
    approve("docs:refunds", "--reason", "Checked with the café's owner.")
    approve("docs:unread", "docs:pricing", "docs:retired", "docs:suite", "team:release", "team:oncall", "wiki:style")
    approve("docs:deploy", "--grant", "allowed-tools", "--grant", "exec")
    approve("docs:littered", "--grant", "exec")
    approve("docs:keyed", "work:billing", "--grant", "allowed-tools")
    approve("crm:orders", "crm:reports", "crm:faq", "crm:legacy", "crm:hidden")
    approve("crm:returns", "--tools", "refund")
    for label in LINKED:
        paths = (".agents/skills/one", ".agents/skills/both", "skills/both")
        approve(*(f"{label}:{path}" for path in paths), "--grant", "allowed-tools")
        run("deny", f"{label}:.agents/skills/bad")
    run("deny", "docs:phishing", "docs:scam", "docs:suite/inner", "team:backdoor", "crm:spam", "--reason", "Unsafe.")


def use(run):
    for target in ("docs:refunds", "docs:deploy scripts/run.sh", "crm:orders", "crm:orders notes.md", "crm:reports"):
        run("load", *target.split(), user="agent")
    run("load", "docs:phishing", user="agent", code=3)
    call_a_tool(run)
    run("vendor", "docs:refunds", "docs:littered", "--to", "vendored")


def call_a_tool(run):
    """No command calls a tool, so this uses the interpreter beside the program. It also sums up, as a console does."""
    script = (
        "import asyncio, skillward.store.audit_tally\n"
        "async def main():\n"
        "    async with skillward.Host() as host:\n"
        "        await host.call(await host.load('crm:orders'), 'lookup', {})\n"
        "        skillward.store.audit_tally.advance(host.state.store.database)\n"
        "asyncio.run(main())\n"
    )
    run("-c", script, user="agent", program=run.program.with_name("python"))


def populate(run, sources):
    """Returns what the released version said about the finished home, and the files that it wrote."""
    for label, address in sources.addresses.items():
        run("add", label, address)
    decide(run)
    use(run)
    secrets = {name: run("token", "create", name, "--expires", "3650d", *more).strip() for name, more in TOKENS.items()}
    run("token", "revoke", "former-bot")
    sources.change()
    skills = run.json("list")
    run("lock")
    (PROJECT / "access.toml").write_text(ACCESS_RULES)
    access = {name: run.json("access", name, "--access", "access.toml") for name in TOKENS}
    return {
        "addresses": {server["label"]: server["address"] for server in run.json("servers")},
        "skills": {skill["id"]: [skill[key] for key in ("status", "fingerprint", "grants")] for skill in skills},
        "tokens": run.json("token", "list"),
        "secrets": secrets,
        "access": {name: [row["id"] for row in rows if row["gets"]] for name, rows in access.items()},
        "chain": run.json("audit", "--verify"),
        "cache": read_files(run.home, "cache/**/*"),
    }


def read_files(folder, *patterns):
    """By path. The fake key is None, and is made again when the home is restored."""
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {path: None if data == fake_key() else data.decode() for path, data in contents.items()}


def dump(home, database_url):
    if not database_url:
        with closing(sqlite3.connect(home / "skillward.db")) as database:
            return "\n".join(database.iterdump()) + "\n"
    command = [require("pg_dump"), "--no-owner", "--no-privileges", "--rows-per-insert=1000", database_url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    # Comments, settings and psql's own commands differ between versions of PostgreSQL, and restore nothing.
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "SET ", "\\")))


def save(name, sections):
    """JSON with one entry to a line, which is both small and fit for a diff."""

    def entries(section):
        if isinstance(section, list):
            return "[\n" + ",\n".join(map(json.dumps, section)) + "\n]"
        return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in section.items()) + "\n}"

    text = ",\n".join(f"{json.dumps(key)}: {entries(section)}" for key, section in sections.items())
    (FIXTURES / name).write_text(f"{{\n{text}\n}}\n")


def make(program, name, database_url):
    ROOT.mkdir()  # Fails if it exists, so that only what this script made is removed.
    try:
        with running_sources(PROJECT) as sources:
            run = Released(program, database_url)
            facts = populate(run, sources)
        text = dump(run.home, database_url)
        assert f"('{FORMAT}')" in text, f"{program} does not write the database format {FORMAT}."
        (FIXTURES / f"{name}.sql").write_text(text, encoding="utf-8")
        save(f"{name}.json", facts)
        if not database_url:  # These files do not depend on the database.
            files = read_files(PROJECT, "skillward.lock", "access.toml", "vendored/**/*")
            save("project.json", {"addresses": facts["addresses"], "files": files})
    finally:
        shutil.rmtree(ROOT)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = Path(sys.argv[1]).absolute()
    make(program, "sqlite", None)
    with Postgres() as postgres:
        make(program, "postgresql", postgres.new_database())


if __name__ == "__main__":
    main()
