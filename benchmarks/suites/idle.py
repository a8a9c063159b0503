"""What a gateway costs while nobody uses it, and how soon it then hears of a denial or an edit."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import Any

import psycopg

from benchmarks.bench import Bench, BenchError, Row
from benchmarks.calls import Call, tool
from benchmarks.corpus import write_corpus
from benchmarks.homes import LABEL, SKILLWARD, environment_of, gateway
from benchmarks.processes import started
from skillward import Host
from tests.support.misbehaving import Misbehaving
from tests.support.postgres import Postgres

_SETUPS = ("stdio, SQLite", "HTTP, SQLite", "HTTP, SQLite, guarded", "stdio, PostgreSQL", "HTTP, PostgreSQL, guarded")
_LISTEN = Call("subscriptions/listen", {"notifications": {"resourcesListChanged": True}})
_ROUNDS = 3
_REST_SECONDS = 3  # After this long without a request, everything rests again.


class _Gateway:
    """A running gateway with a home, folders and an MCP server of its own, and a client that listens for changes."""

    def __init__(self, stack: ExitStack, root: Path, setup: str, url: str | None, folders: int) -> None:
        self._root, self._url, self._headers = root, url, {}
        self.server = stack.enter_context(Misbehaving())
        for number in range(2 * _ROUNDS + 1):
            self.server.add(f"remote-{number}", body=f"Task {number}.\n")
        self.server.tool("total")
        token = asyncio.run(self._approve(folders, guarded="guarded" in setup))
        environment = environment_of(root / "home") | {"HOME": str(root)}
        environment |= {"SKILLWARD_DATABASE_URL": url} if url else {}
        options = []
        if token:
            (root / "access.toml").write_text('[[allow]]\ncallers = ["*"]\nskills = ["*"]\n')
            options, self._headers = ["--access", str(root / "access.toml")], {"Authorization": f"Bearer {token}"}
        self._port = 0
        self._replies: Queue[bytes] = Queue()
        self._notices: Queue[float] = Queue()
        if "HTTP" in setup:
            self._port, self.process = stack.enter_context(gateway(environment, *options))
            connection = HTTPConnection("127.0.0.1", self._port)
            connection.request("POST", "/mcp", _LISTEN.body(), _LISTEN.headers() | self._headers)
            lines: Any = connection.getresponse()
        else:
            self.process = stack.enter_context(started([*SKILLWARD, "gateway"], env=environment))
            self._send(_LISTEN.body(2))
            lines = self.process.stdout
        Thread(target=self._read, args=(lines,), daemon=True).start()

    def load(self, skill_id: str) -> float:
        """Milliseconds."""
        call, start = tool("load_skill", {"id": skill_id}, "handle"), time.monotonic()
        if self._port:
            call.over_http(self._port, self._headers)
        else:
            self._send(call.body())
            call.result(self._replies.get(timeout=60))
        return (time.monotonic() - start) * 1000

    def used(self) -> tuple[float, ...]:
        """So far: seconds of processor time, bytes written to disk, write transactions, and requests to the server."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        written = Path(f"/proc/{self.process.pid}/io").read_text().partition("\nwrite_bytes:")[2].split()[0]
        transactions = 0
        if self._url:  # Only a transaction that writes takes a number. The count is of the whole server.
            with closing(psycopg.connect(self._url)) as connection:
                [(transactions,)] = connection.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
        seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        return seconds, int(written), int(transactions), len(self.server.log)

    def denial_heard(self, number: int) -> float:
        return self._until_heard(partial(self._deny, number))

    def denial_obeyed(self, number: int) -> None:
        self._deny(_ROUNDS + number)
        with suppress(BenchError):
            self.load(f"{LABEL}:remote-{_ROUNDS + number}")
            raise AssertionError("The gateway delivered a skill that was denied.")

    def edit_heard(self, number: int, *, event: bool) -> float:
        """A write through a hard link in another folder gives no event, as one from another machine gives none."""
        file = self._root / "folder-0" / f"skill-{number:06}" / "notes.md"
        if not event:
            file = self._root / f"link-{number}"
        return self._until_heard(lambda: file.write_text("Edited.") and time.monotonic())

    async def _approve(self, folders: int, *, guarded: bool) -> str | None:
        async with Host(self._root / "home", database_url=self._url) as host:
            await host.add(LABEL, self.server.url)
            for number in range(folders):
                write_corpus(self._root / f"folder-{number}", 4)
                await host.add(f"folder-{number}", self._root / f"folder-{number}")
            for number in range(_ROUNDS):
                os.link(self._root / "folder-1" / f"skill-{number:06}" / "notes.md", self._root / f"link-{number}")
            await host.approve(*await host.list(), unattended=True)
            if not guarded:
                return None
            return host.tokens.create("bench", role="agent", groups=(), lifetime=timedelta(1), actor="bench")

    def _deny(self, number: int) -> float:
        """Returns when the denial was committed."""

        async def deny() -> float:
            async with Host(self._root / "home", database_url=self._url) as host:
                await host.deny(f"{LABEL}:remote-{number}")
                return time.monotonic()

        return asyncio.run(deny())

    def _until_heard(self, change: Callable[[], float]) -> float:
        """Milliseconds from a change, at any moment of a quiet time, to the client's notification."""
        time.sleep(random.uniform(0, 1.5))
        while not self._notices.empty():
            self._notices.get()
        changed = change()
        try:
            return max(self._notices.get(timeout=30) - changed, 0) * 1000
        except Empty:
            raise BenchError("The client was not told of a change.") from None

    def _send(self, line: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def _read(self, lines: Iterable[bytes]) -> None:
        with suppress(OSError, ValueError, HTTPException):  # The gateway was killed.
            for line in lines:
                if b"notifications/resources/list_changed" in line:
                    self._notices.put(time.monotonic())
                elif b"notifications/subscriptions/acknowledged" not in line:
                    self._replies.put(line)


def run(bench: Bench) -> None:
    folders, seconds, rounds = (2, 2, 1) if bench.quick else (50, 60, _ROUNDS)
    bench.columns = list(_SETUPS)
    bench.remarks.append(
        f"Each gateway has {folders} folders of four skills, one MCP server whose cache hint is 0, and a client that "
        f"listens for changes. A guarded one has a token and an access file. All are idle for the same {seconds} s. "
        "A delay is the median of its rounds, and the result is the worst round of all."
    )

    def worst(title: str, unit: str, samples: Iterable[list[float]], most: float | None = None) -> None:
        by_setup = dict(zip(_SETUPS, samples, strict=True))
        found = max(map(max, by_setup.values()))
        result, target = (
            f"at most {found:,.{2 if found % 1 and found < 9 else 0}f}",
            "" if most is None else f"{most:,}",
        )
        bench.record(Row(title, unit, by_setup, result, target, most is None or found <= most))

    with ExitStack() as stack, ThreadPoolExecutor(len(_SETUPS)) as pool:
        postgres = stack.enter_context(Postgres(autovacuum="off"))
        urls = [postgres.new_database() if "PostgreSQL" in setup else None for setup in _SETUPS]
        gateways = [_Gateway(stack, bench.scratch / str(n), _SETUPS[n], url, folders) for n, url in enumerate(urls)]
        spare = f"{LABEL}:remote-{2 * _ROUNDS}"
        for each in gateways:
            each.load(spare)
        time.sleep(2 * _REST_SECONDS)
        for file in bench.scratch.glob("*/home/*.db*"):
            file.read_bytes()  # The kernel stores the time of the first read after a write, and charges the reader.
        before = [each.used() for each in gateways]
        time.sleep(seconds)
        used = [
            [b - a for a, b in zip(then, each.used(), strict=True)] for then, each in zip(before, gateways, strict=True)
        ]
        worst("Processor time", "% of a core", ([100 * each[0] / seconds] for each in used), 1)
        worst("Written to disk", "bytes", ([each[1]] for each in used), 0)
        worst("Write transactions in PostgreSQL", "count", ([each[2]] for each in used), 0)
        worst("Requests to the MCP server", "a minute", ([60 * each[3] / seconds] for each in used), 5)
        worst("The first load afterwards", "ms", ([each.load(spare)] for each in gateways))

        def side_by_side(measure: Callable[[_Gateway, int], Any]) -> Iterable[list[float]]:
            time.sleep(_REST_SECONDS)
            return pool.map(lambda each: [measure(each, number) for number in range(rounds)], gateways)

        worst("From a denial to the notification", "ms", side_by_side(_Gateway.denial_heard), 1000)
        worst("From an edit to the notification", "ms", side_by_side(partial(_Gateway.edit_heard, event=True)), 1000)
        worst("The same, when it gives no event", "ms", side_by_side(partial(_Gateway.edit_heard, event=False)))
        list(side_by_side(_Gateway.denial_obeyed))
