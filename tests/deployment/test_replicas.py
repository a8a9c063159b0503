"""Two gateway replicas on one PostgreSQL, behind the manual's nginx configuration, through faults and under load."""

import asyncio
import os
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from http.client import HTTPException
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from skillward import Host
from skillward.store.tokens import Tokens
from tests.deployment.clients import exchange, handle_in, rpc, status, tool
from tests.support.hosts import approved
from tests.support.nginx import running_example
from tests.support.processes import SKILLWARD, eventually, free_port, listening, require

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
AGENTS, MOST_REQUESTS = 6, 20_000
APPROVED = ("steady", "doomed", "edited", "hidden")
ROUTES = [(name, route) for route in ("read", "load") for name in (*APPROVED, "pending")]
ROUTES += [("steady", "handle"), ("doomed", "handle")]


class Attempt(NamedTuple):
    agent: str
    skill: str
    started: float
    status: int | None
    content: tuple[str, ...]
    """The marks of skill content in the reply."""


class Load:
    def __init__(self, port, tls):
        self.port, self.tls, self.attempts, self.stop = port, tls, [], threading.Event()

    def agent(self, name, token):
        handles = {skill: handle_in(self._send(name, token, skill, "load")) for skill in ("steady", "doomed")}
        for skill, route in islice(cycle(ROUTES), MOST_REQUESTS):
            if self.stop.is_set():
                return
            self._send(name, token, skill, route, handles.get(skill))

    def _send(self, name, token, skill, route, handle=None):
        started = time.monotonic()
        try:
            if route == "read":
                reply = rpc(self.port, token, "resources/read", tls=self.tls, uri=f"skill://docs/{skill}/SKILL.md")
            elif route == "load":
                reply = tool(self.port, token, "load_skill", tls=self.tls, id=f"docs:{skill}")
            else:
                reply = tool(self.port, token, "read_skill_file", tls=self.tls, handle=handle, path="SKILL.md")
        except (OSError, HTTPException):
            reply = None, ""
        self.attempts.append(Attempt(name, skill, started, reply[0], tuple(set(re.findall(r"MARK-[\w-]+", reply[1])))))
        if reply[0] != 200:
            self.stop.wait(0.02)
        return reply

    def goes_on(self, count=150):
        """Wait for that many deliveries, to every agent, of requests that start from now."""
        now = time.monotonic()

        def enough():
            agents = Counter(attempt.agent for attempt in self.attempts if attempt.content and attempt.started > now)
            return len(agents) == AGENTS and agents.total() >= count

        eventually(enough, 60)


def mint(host, name):
    tokens = Tokens(host._state.store.database)
    return tokens.create(name, role="agent", groups=("fleet",), lifetime=timedelta(hours=1), actor="admin")


async def test_no_fault_delivers_an_unapproved_byte_or_loses_a_record(postgres, postgres_url, server, tmp_path):
    for name in (*APPROVED, "pending"):
        server.add(name, body=f"MARK-{name}\n")
    rules = '[[allow]]\ngroups = ["fleet"]\nservers = ["docs"]\n[[deny]]\ncallers = ["*"]\nskills = ["docs:hidden"]'
    (tmp_path / "access.toml").write_text(rules)
    options = ["--stateless", "--public-url", "https://skills.example.com/mcp", "--access", tmp_path / "access.toml"]

    def replica(port):
        environment = os.environ | {"SKILLWARD_HOME": str(tmp_path / str(port)), "SKILLWARD_DATABASE_URL": postgres_url}
        return listening([*SKILLWARD, "gateway", "--http", port, "--sign-in", *options], port, env=environment)

    async with Host(tmp_path / "reviewer", database_url=postgres_url) as host:
        await host.add("docs", server.url)
        await host.approve(*[skill for skill in await host.list() if skill.name in APPROVED])
        tokens = {name: mint(host, name) for name in (f"agent-{number}" for number in range(AGENTS))}
        with ExitStack() as stack:
            ports = free_port(), free_port()
            victim, _ = (stack.enter_context(replica(port)) for port in ports)
            eventually(lambda: all(status(port) == 200 for port in ports))
            load = Load(*stack.enter_context(running_example(MANUAL, tmp_path, {8001: ports[0], 8002: ports[1]})))
            assert exchange(load.port, "/metrics", tls=load.tls)[0] == 404
            pool = stack.enter_context(ThreadPoolExecutor(AGENTS))
            stack.callback(load.stop.set)
            agents = [pool.submit(load.agent, name, token) for name, token in tokens.items()]
            load.goes_on()
            for port in ports:
                assert re.search(r'method="tools/call"} [1-9]', exchange(port, "/metrics")[1])

            victim.kill()
            load.goes_on()

            postgres.stop(crash=True)
            try:
                lost = time.monotonic()
                eventually(lambda: status(ports[1]) == 503)
                assert status(ports[1], "/healthz") == 200
                eventually(lambda: sum(attempt.started > lost for attempt in load.attempts) > 60)
                during = [attempt for attempt in load.attempts if attempt.started > lost]
            finally:
                postgres.start()
            load.goes_on()

            stack.enter_context(replica(ports[0]))
            server.add("edited", body="MARK-unreviewed\n")
            eventually(lambda: re.search(r'method="tools/call"} [1-9]', exchange(ports[0], "/metrics")[1]))
            await host.deny("docs:doomed")
            denied = time.monotonic()
            load.goes_on()
            load.stop.set()
            for agent in agents:
                agent.result()

            assert [rpc(port, tokens["agent-0"], "skills/list")[0] for port in ports] == [200, 200]
            Tokens(host._state.store.database).revoke("agent-0", actor="admin")
            await asyncio.sleep(1)
            assert [rpc(port, tokens["agent-0"], "skills/list")[0] for port in ports] == [401, 401]
        records = list(host.audit())
        assert host.verify_audit().records == len(records)

    deliveries = [attempt for attempt in load.attempts if attempt.content]
    assert {(a.skill, *a.content) for a in deliveries} == {(name, f"MARK-{name}") for name in APPROVED[:3]}
    assert not any(attempt.content for attempt in during)
    after = [attempt for attempt in load.attempts if attempt.skill == "doomed" and attempt.started > denied]
    assert after
    assert not any(attempt.content for attempt in after)

    received = Counter((attempt.agent, f"skill://{attempt.skill}/SKILL.md") for attempt in deliveries)
    recorded = Counter((record["actor"], record["uri"]) for record in records if record["outcome"] == "delivered")
    assert not received - recorded
    assert (recorded - received).total() <= 2 * AGENTS  # Each of two faults may cut each agent's reply off.
    assert {"access-denied", "pending", "denied"} <= {record["rule"] for record in records}


async def test_a_postgresql_backup_restores_decisions_tokens_and_the_chain(postgres, postgres_url, server, tmp_path):
    restored = postgres.new_database()
    async with Host(tmp_path / "old", database_url=postgres_url) as host:
        await host.add("docs", server.url)
        await approved(host)
        token, head = mint(host, "bot"), host.verify_audit().head
    commands = "\n".join(re.findall(r"^\$ (pg_.*)", MANUAL.with_name("teams.md").read_text("utf-8"), re.MULTILINE))
    environment = os.environ | {"SKILLWARD_DATABASE_URL": postgres_url, "RESTORED_URL": restored}
    require("pg_dump")
    await asyncio.to_thread(subprocess.run, ["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    async with Host(tmp_path / "new", database_url=restored) as host:
        assert "See [notes]" in (await host.load("docs:refunds")).text
        assert host.verify_audit(head).head != head
        assert Tokens(host._state.store.database).by_hash(Tokens.hash_of(token))
