"""The negative checks. Each fault is really provoked, against real servers on a local copy of one skill."""

import asyncio
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from skillward.check.pilot.steps import Steps, refusal, require
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.skill import frontmatter
from skillward.skill.uri import SKILL_FILE
from skillward.sources.kinds import open_upstream

PYTHON = (sys.executable, "-P", "-m")  # -P: a module in the working folder must not stand in for ours.
_PROBE = "skillward-pilot-probe"
_EDIT_SECONDS = 15


async def run_negative_checks(steps: Steps, scratch: Path, name: str, files: Mapping[str, bytes]) -> None:
    folder = scratch / "copy" / name
    for path, data in files.items():
        if ":" not in path and not path.lower().endswith("/skill.md"):  # Neither a drive nor a second skill.
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
    async with BaseHost(scratch / "negative", actor="pilot", project=scratch / "project") as host:
        copy = _Copy(host, folder, scratch / "project")
        if await steps.run("The local copy loads", copy.start(), negative=True):
            for title, check in (
                ("An unknown URI", copy.unknown_uri),
                ("The same URI on a second server", copy.second_server),
                ("Bytes that differ from their digest", copy.tampered_bytes),
                ("A local skill of the same name", copy.local_skill),
                ("A changed file", copy.changed_file),
                ("An ungranted allowed-tools request", copy.ungranted_tools),
            ):
                await steps.run(title, check(), negative=True)


class _Copy:
    def __init__(self, host: BaseHost, folder: Path, project: Path) -> None:
        self._host, self._folder, self._project = host, folder, project
        self._id, self._twin = f"copy:{folder.name}", f"second:{folder.name}"

    async def start(self) -> str:
        await self._host.add("copy", [*PYTHON, "skillward", "serve", str(self._folder.parent)])
        await self._host.add("second", [*PYTHON, "skillward.check.pilot.tampering", str(self._folder.parent)])
        for error in (await self._host.refresh()).values():
            raise error
        await refusal(self._host.load(self._id), "pending")
        await self._host.approve(await self._host.skill(self._id), unattended=True)
        await self._host.load(self._id)
        return "Refused before its approval, and loaded after it."

    async def unknown_uri(self) -> str:
        uri = f"skill://{_PROBE}/{SKILL_FILE}"
        upstream = open_upstream(self._host.server("copy").source)
        try:
            await refusal(upstream.get(uri), "unknown")
        finally:
            await upstream.close()
        await refusal(self._host.load(f"copy:{uri}"), "unknown")
        return f"The server answered -32602 for {uri}, and nothing was loaded."

    async def second_server(self) -> str:
        first, second = await self._host.skill(self._id), await self._host.skill(self._twin)
        require((first.uri, first.fingerprint) == (second.uri, second.fingerprint), "The two copies differ.")
        await refusal(self._host.load(self._twin), "pending")
        return f"A second server offered {second.uri} with the same fingerprint. It stayed pending, and was refused."

    async def tampered_bytes(self) -> str:
        await self._host.approve(await self._host.skill(self._twin), unattended=True)
        await refusal(self._host.load(self._twin), "digest-mismatch")
        return f"A server altered one bit of an approved {SKILL_FILE}. The load was refused: digest-mismatch."

    async def local_skill(self) -> str:
        local = self._project / ".agents" / "skills" / self._folder.name
        local.mkdir(parents=True)
        text = frontmatter.render({"name": local.name, "description": "A local namesake."}) + _PROBE
        (local / SKILL_FILE).write_bytes(text.encode())
        collisions = self._host.collisions([await self._host.skill(self._id)])
        require(str(local) in collisions.get(self._id, ()), "The collision was not reported.")
        require(_PROBE not in (await self._host.load(self._id)).text, "The local skill was loaded instead.")
        return "The collision was reported, and the load gave the server's skill under its origin tag."

    async def changed_file(self) -> str:
        original = (self._folder / SKILL_FILE).read_bytes()
        for content in (original + b"\nOne more line.\n", original):
            await self._edit(content)
            await refusal(self._host.load(self._id), "changed")
        return f"One line was added to {SKILL_FILE}. The approval lapsed, and did not return with the old content."

    async def ungranted_tools(self) -> str:
        data = (self._folder / SKILL_FILE).read_bytes()
        fields = frontmatter.parse(data) | {"allowed-tools": f"Bash({_PROBE})"}
        skill = await self._edit((frontmatter.render(fields) + frontmatter.split(data.decode()).body).encode())
        require("allowed-tools" in skill.ungranted, "The request was not noticed.")
        await self._host.approve(skill, unattended=True)
        require(_PROBE not in (await self._host.load(self._id)).text, "The request reached the model.")
        return "The skill asked for a shell tool, and was approved without the grant. It loaded without that field."

    async def _edit(self, content: bytes) -> Skill:
        """Replace `SKILL.md`, and wait until the server lists the new version."""
        before, deadline = await self._host.skill(self._id), time.monotonic() + _EDIT_SECONDS
        staged = self._folder.parent.parent / "staged"
        staged.write_bytes(content)
        staged.replace(self._folder / SKILL_FILE)
        while True:
            await self._host.refresh("copy")
            if (skill := await self._host.skill(self._id)).fingerprint != before.fingerprint:
                return skill
            require(time.monotonic() < deadline, "The server did not list the edit.")
            await asyncio.sleep(0.05)
