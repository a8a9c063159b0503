"""The client that the conformance suite runs: `driver.py [--careless] URL`. It prints each step that it completes.

A careless driver reads ahead and verifies nothing, which shows that the suite can tell.
"""

import os
import sys

import anyio

import skillward

FORMS = "references/FORMS.md"


async def host(url):
    async with skillward.Host(home="skillward") as host:  # The suite runs in a temporary folder.
        await host.add("mock", url)
        skills = await host.list()
        await host.approve(*skills)
        print("step: approved")
        if os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("no-prefetch"):
            return
        try:
            loaded = await host.load(skills[0].id)
        except skillward.VerificationFailed as error:
            print(f"step: refused {error.rule}")
            return
        # The suite learns that a bad SKILL.md was accepted only from this read.
        await host.read(loaded, FORMS)
        print("step: read")


async def careless(url):
    from mcp import Client
    from mcp.extensions.skills.client import SkillsClientExtension

    async with Client(url, extensions=[SkillsClientExtension()]) as client:
        [skill] = (await client.extension(SkillsClientExtension).list_skills()).skills
        for file in skill.resources:
            await client.read_resource(file.uri)


if __name__ == "__main__":
    anyio.run(careless if "--careless" in sys.argv else host, sys.argv[-1])
