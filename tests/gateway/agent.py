"""An agent's host and a gateway's routes over it, in a process of their own.

Each line of its input is a JSON array: the name of a method of `Agent`, and its arguments. It answers each with a line
that has the `result`, or the rule of the `refusal`.
"""

import asyncio
import json
import sys

import msgspec

from skillward import Host, Limits, SkillwardError
from skillward.catalog.catalog import ANYONE
from skillward.host.gateway import ApprovedCatalog
from skillward.server.resources import Resources
from skillward.server.tools import Tools


class Agent:
    host = None

    async def open(self, home):
        await self.close()
        self.host = Host(home, actor="agent", limits=Limits(fresh_min_seconds=0, fresh_max_seconds=0))
        catalog = ApprovedCatalog(self.host)
        self.resources, self.tools = Resources(catalog), Tools(catalog, name="gateway")

    async def close(self):
        if self.host:
            await self.host.__aexit__()
            self.host = None

    async def refresh(self, label):
        return list(await self.host.refresh(label))

    async def load(self, skill_id):
        return (await self.host.load(skill_id)).text

    async def read(self, skill_id, path):
        return (await self.host.read(skill_id, path)).decode()

    async def read_resource(self, uri):
        return msgspec.to_builtins(await self.resources.read(uri, ANYONE))["contents"][0]["text"]

    async def list_skills(self):
        return (await self.resources.list_skills(None, ANYONE))["skills"]

    async def tool(self, name, arguments):
        result = await self.tools.call(name, arguments, ANYONE)
        if result.get("isError"):
            raise SkillwardError(result["content"][0]["text"], rule="tool-refused")
        return result["content"][0]["text"]


async def main():
    agent = Agent()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        try:
            answer = {"result": await getattr(agent, name)(*arguments)}
        except SkillwardError as error:
            answer = {"refusal": f"{error.rule}: {error}"}
        print(msgspec.json.encode(answer).decode(), flush=True)
    await agent.close()


if __name__ == "__main__":
    asyncio.run(main())
