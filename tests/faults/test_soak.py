"""`serve` and a gateway over it, under edits, decisions and reconnects, keep their memory and descriptors."""

import asyncio
import json
import os
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import pytest
from mcp import Client, MCPError

from skillward import Host
from skillward.errors import SkillwardError
from skillward.limits import KIB
from tests.faults.scale import scaled
from tests.support.endpoints import request
from tests.support.misbehaving import Misbehaving
from tests.support.skills import write_skill

SECONDS = int(os.environ.get("SKILLWARD_SOAK_SECONDS", scaled(5, 600)))
SKILLS = 20
ROUND_SECONDS = 0.25
# At its real size the cache of bodies would take hours to fill with edits, and would pass for a leak until then.
OPTIONS = {"limits": {"body_cache_bytes": 64 * KIB}, "caps": {"CPU": SECONDS + 60}}
GROWTH_KIB = scaled(8192, 4096)  # The quick form ends while the processes still warm up.


def sample(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    descriptors = len(list(Path(f"/proc/{process.pid}/fd").iterdir()))
    return {"KiB": int(status["VmRSS"].split()[0]), "descriptors": descriptors, "threads": int(status["Threads"])}


def hang_up_on(url, method, *, cut=0, **params):
    """A client that sends a request, or all but `cut` bytes of one, and goes away."""
    headers, message = request(method, **params)
    body, address = json.dumps(message), urlsplit(url)
    headers |= {"host": address.netloc, "content-length": len(body)}
    text = "POST /mcp HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n" + body
    with socket.create_connection((address.hostname, address.port), timeout=30) as link:
        link.sendall(text[: len(text) - cut].encode())
        if not cut:
            assert link.recv(4096).startswith(b"HTTP/1.1 200")


async def visit(url, mode, skill_ids, done):
    async with Client(url, mode=mode) as client:
        await client.call_tool("find_skills", {"query": f"one thing {done.total()}"})
        for skill_id in skill_ids:
            loaded = await client.call_tool("load_skill", {"id": skill_id})
            done["refusals" if loaded.is_error else "loads"] += 1
            with suppress(MCPError):
                await client.read_resource(f"skill://{skill_id.replace(':', '/')}/notes.md")
                done["reads"] += 1
            if not loaded.is_error and loaded.structured_content["tools"]:
                arguments = {"handle": loaded.structured_content["handle"], "tool": "echo", "arguments": {}}
                done["calls"] += not (await client.call_tool("call_skill_tool", arguments)).is_error
    hang_up_on(url, "subscriptions/listen", notifications={"resourcesListChanged": True})
    hang_up_on(url, "skills/list", cut=5)
    done["connections"] += 3


@pytest.mark.timeout(SECONDS + 180)
async def test_memory_and_descriptors_stay_flat(forks, tmp_path):
    for number in range(SKILLS):
        write_skill(tmp_path, f"skills/s{number}", {"notes.md": "first"})
    with ExitStack() as stack:
        flaky = stack.enter_context(Misbehaving(era="handshake"))
        flaky.add("tooled", {"notes.md": "first"}, body="Call echo.\n")
        flaky.tool("echo")
        processes, urls = {}, {}
        for name, arguments in {"serve": [tmp_path / "skills"], "gateway": []}.items():
            processes[name], urls[name] = stack.enter_context(forks.serving(name, *arguments, **OPTIONS))
        done, samples = Counter(), {name: [] for name in processes}
        async with Host() as host:
            sources = {"web": urls["serve"], "disk": tmp_path / "skills", "child": flaky.command, "far": flaky.url}
            for label, source in sources.items():
                await host.add(label, source)
            await host.approve(*await host.list())
            deadline = time.monotonic() + SECONDS
            for turn in count():
                pause = asyncio.create_task(asyncio.sleep(ROUND_SECONDS))
                write_skill(tmp_path, f"skills/s{turn % SKILLS}", {"notes.md": f"edit {turn}\n" * 100})
                with suppress(SkillwardError):  # An edit or an outage may overtake the approval.
                    await host.deny(f"web:s{(turn + 1) % SKILLS}")
                    stopped = [skill for skill in await host.list() if skill.status != "approved"]
                    await host.approve(*stopped, bulk=False)  # A bulk approval would not take the denied one.
                    done["approvals"] += 1
                if turn % 8 == 7:
                    flaky.stop()
                    flaky.start()
                    flaky.log.clear()
                    done["outages"] += 1
                names, mode = [f"s{(turn - back) % SKILLS}" for back in (0, 10)], ("auto", "legacy")[turn % 2]
                await visit(urls["serve"], mode, names, done)
                ids = [f"{label}:{name}" for label in ("web", "disk") for name in names]
                await visit(urls["gateway"], mode, [*ids, "child:tooled", "far:tooled"], done)
                await pause
                for name, process in processes.items():
                    samples[name].append(sample(process))
                if time.monotonic() > deadline and turn >= 15:
                    break
            chain = host.verify_audit()
        print(f"\nsoak: {turn + 1} edits, {dict(done)}, {chain.records} records")
        assert all(done[what] for what in ("loads", "reads", "calls", "approvals", "outages"))
        quarters = {
            (name, unit): [
                median(row[unit] for row in rows[len(rows) * n // 4 : len(rows) * (n + 1) // 4]) for n in range(4)
            ]
            for name, rows in samples.items()
            for unit in rows[0]
        }
        print(*(f"{name} {unit} by quarter: {medians}" for (name, unit), medians in quarters.items()), sep="\n")
    for (name, unit), (_, warm, _, last) in quarters.items():
        assert last - warm <= (GROWTH_KIB if unit == "KiB" else 8), (name, unit)
