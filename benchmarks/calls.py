"""2026-07-28 requests, sent singly or as load. Every reply is checked, so a quick wrong answer never counts."""

import random
import subprocess
from collections.abc import Callable, Sequence
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from benchmarks.bench import BenchError
from benchmarks.peers import program
from benchmarks.processes import OTHER_CORES

if TYPE_CHECKING:
    from benchmarks.corpus import Sample

CONNECTIONS = 32
_SCRIPT = Path(__file__).with_suffix(".lua")
_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/skills": {}}},
    "io.modelcontextprotocol/clientInfo": {"name": "benchmark", "version": "1"},
}


class Call(NamedTuple):
    method: str
    params: dict[str, Any]
    proof: str = ""
    """Plain ASCII that the right reply contains and a wrong one does not."""
    size: int = 0
    """The least length of the right reply."""

    def body(self, id: int = 1) -> bytes:
        params = self.params | {"_meta": _META}
        return msgspec.json.encode({"jsonrpc": "2.0", "id": id, "method": self.method, "params": params})

    def headers(self) -> dict[str, str]:
        name = self.params.get("name") or (self.method == "resources/read" and self.params["uri"])
        return {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": self.method,
        } | ({"Mcp-Name": name} if name else {})

    def result(self, reply: bytes) -> Any:
        result = msgspec.json.decode(reply).get("result") if reply.startswith(b"{") else None
        if result is None or result.get("isError") or self.proof.encode() not in reply or len(reply) < self.size:
            raise BenchError(f"{self.method} got a wrong reply: {reply[:300]!r}")
        return result

    def over_http(self, port: int, headers: dict[str, str] | None = None) -> Any:
        with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
            connection.request("POST", "/mcp", self.body(), self.headers() | (headers or {}))
            return self.result(connection.getresponse().read())

    def over_stdio(self, process: subprocess.Popen[bytes]) -> Any:
        assert process.stdin
        assert process.stdout
        process.stdin.write(self.body() + b"\n")
        process.stdin.flush()
        return self.result(process.stdout.readline())


def tool(name: str, arguments: dict[str, object], proof: str, size: int = 0) -> Call:
    return Call("tools/call", {"name": name, "arguments": arguments}, proof, size)


def latency_ms(port: int, calls: Sequence[Call]) -> float:
    """The median of `calls`, sent one after another on one connection."""
    times = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        for call in calls:
            body, headers, start = call.body(), call.headers(), perf_counter()
            connection.request("POST", "/mcp", body, headers)
            reply = connection.getresponse().read()
            times.append(perf_counter() - start)
            call.result(reply)
    return median(times) * 1000


def list_all(send: Callable[[Call], Any], files: "list[Sample]") -> float:
    """Walk the listing, check it against the files on disk, and return the time at which its last page came."""
    pages = [send(Call("skills/list", {}))]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(send(Call("skills/list", {"cursor": cursor})))
    end = perf_counter()
    listed = [file["digest"] for page in pages for skill in page["skills"] for file in skill["resources"]]
    if sorted(listed) != sorted(file.digest for file in files):
        raise BenchError(f"a listing of {len(listed):,} files does not match the {len(files):,} on disk")
    return end


class Load:
    """`calls`, sent round and round by wrk to a server on loopback. `headers` go with each."""

    def __init__(self, calls: Sequence[Call], scratch: Path, headers: dict[str, str] | None = None) -> None:
        self._first, self._headers, self._count = calls[0], headers or {}, len(calls)
        self._file = scratch / f"load-{id(self)}"
        with self._file.open("wb") as file:
            for number, call in enumerate(calls, 1):
                body = call.body(number)
                fields = {"Content-Length": len(body), **call.headers(), **self._headers}
                head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
                file.write(f"{call.proof}\0{call.size}\0{head}\r\n".encode() + body + b"\0")

    def rate(self, port: int, seconds: int, connections: int = CONNECTIONS) -> float:
        """Right replies a second. One wrong reply fails the run."""
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"-s{_SCRIPT}"]
        script = [str(self._file), str(random.randrange(self._count))]
        words = ["taskset", "-c", OTHER_CORES, program("wrk"), *options, f"http://127.0.0.1:{port}", "--", *script]
        output = subprocess.run(words, capture_output=True, text=True, errors="replace")
        figures = output.stdout.partition("CHECKED ")[2].split(maxsplit=3)
        if output.returncode or len(figures) < 3 or int(figures[1]):
            raise BenchError(f"{self._first.method} failed under load:\n{output.stdout}{output.stderr}")
        # This waits behind the requests that wrk left, which would otherwise run in the next contender's turn.
        self._first.over_http(port, self._headers)
        return int(figures[0]) / float(figures[2])
