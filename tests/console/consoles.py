"""A console in this process, on a real socket, and a client that uses its forms as a browser would."""

import asyncio
import html
import re
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import timedelta

import httpx2

from skillward.console.run import ConsoleServer
from skillward.server.address import Address
from tests.support.hosts import ID

LOCAL = Address("127.0.0.1", 0)
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c6360606060000000050001a5f645400000000049454e44ae426082"
)


class Running:
    def __init__(self, host, server, links):
        self.host, self.links, self.state = host, links, server.console.state
        self.port, self.url = server.address.port, f"http://127.0.0.1:{server.address.port}"
        self.sessions = server.console._sessions._open.values()
        self.state.patience = 60  # On a busy machine, a server that answers must not count as down.
        self.tokens = host.tokens
        self.clients = []

    def token(self, role, name=None, lifetime=timedelta(days=1)):
        return self.tokens.create(name or f"the-{role}", role=role, groups=(), lifetime=lifetime, actor="test")

    def client(self, **headers):
        self.clients.append(Client(base_url=self.url, headers=headers, follow_redirects=True, trust_env=False))
        return self.clients[-1]

    async def local_user(self):
        client = self.client()
        return client.enter(await client.get(self.links[-1]))

    async def holder_of(self, token, **headers):
        client = self.client(**headers)
        return client.enter(await client.post("/sign-in", data={"token": token}))


class Client(httpx2.AsyncClient):
    base = csrf = ""

    def enter(self, answer):
        self.welcome = answer
        if answer.status_code == 200:
            self.base, self.csrf = answer.url.path.rstrip("/"), fields(answer, "csrf")[0]
        return self

    async def page(self, path, **query):
        return await self.get(self.base + path, params=query)

    async def submit(self, path, **form):
        return await self.post(self.base + path, data={"csrf": self.csrf, **form})

    async def version(self, skill_id=ID):
        return fields(await self.page("/skill", id=skill_id), "skill")[0]

    async def decide(self, action, skill_id=ID, **form):
        return await self.submit("/decide", action=action, skill=await self.version(skill_id), **form)


def fields(answer, name):
    return re.findall(f'name="{name}" value="([^"]*)"', answer.text)


def link(answer, text):
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>\s*(?:<span>)?{text}', answer.text)[1])


def form_of(answer):
    """The hidden fields, which a browser would send with any button."""
    form = defaultdict(list)
    for name, value in re.findall('type="hidden" name="([^"]+)" value="([^"]*)"', answer.text):
        form[name].append(html.unescape(value))
    return form


def words(answer):
    """What a person reads on the page."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", answer.text)).split())


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(host, address=LOCAL, *, links=True):
    """Whatever `address` the console is told that it has, it listens on loopback."""
    offered = []
    with LOCAL.bind() as listener:
        server = ConsoleServer(host, address, listener, announce=offered.append if links else None)
        console, serving = Running(host, server, offered), asyncio.create_task(server.until_stopped())
        try:
            await until(lambda: server.started or serving.done())
            yield console
        finally:
            for client in console.clients:
                await client.aclose()
            server.should_exit = True
            await serving
