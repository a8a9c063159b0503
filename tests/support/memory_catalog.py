"""A catalog in memory that behaves as the gateway's does, and notes each call."""

import anyio

from skillward.catalog.catalog import Activation, Catalog
from skillward.catalog.view import Offer, View
from skillward.errors import ToolRefused, UnknownSkill
from skillward.skill import frontmatter
from skillward.skill.entry import Entry, File, check_entry, digest_of, fingerprint
from skillward.skill.uri import file_uri
from tests.support.skills import skill_text

ECHO = {"name": "echo", "description": "Says it back.", "inputSchema": {"type": "object"}}


class MemoryCatalog(Catalog):
    calls_tools = True
    secret = b"k" * 32

    def __init__(self):
        self.skills, self.calls, self.hidden_from = {}, [], {}
        self.tool = None
        self._views, self._changed = {}, None

    def put(self, id, files=None, *, dynamic=False, text=None, approval="first", native=True, listed=True, **fields):
        """Add or replace the skill `[LABEL:]PATH`."""
        label, _, path = id.rpartition(":")
        root = f"skill://{id.replace(':', '/')}"
        files = {"SKILL.md": text or skill_text(path.rpartition("/")[2], **fields), **(files or {})}
        files = {name: data if isinstance(data, bytes) else data.encode() for name, data in files.items()}
        manifest = tuple(File(file_uri(root, name), digest_of(data), len(data)) for name, data in files.items())
        entry = Entry(f"{root}/SKILL.md", frontmatter.parse(files["SKILL.md"]), "dynamic" if dynamic else manifest)
        about = {"server": label or None, "approval": approval, "native": native, "listed": listed}
        self.skills[id] = Offer(id=id, entry=check_entry(entry), fingerprint=fingerprint(entry), **about), files
        self.touch()
        return self.skills[id][0]

    def drop(self, id):
        del self.skills[id]
        self.touch()

    def touch(self):
        self._views = {}
        if self._changed:
            self._changed.set()
            self._changed = None

    async def view(self, caller):
        if caller not in self._views:
            hidden = self.hidden_from.get(caller.name, ())
            self._views[caller] = View(offer for offer, _ in self.skills.values() if offer.id not in hidden)
        return self._views[caller]

    async def changed(self):
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    async def read(self, offer, path, caller):
        self.calls.append(("read", offer.id, path, caller.name))
        await anyio.lowlevel.checkpoint()
        if path not in (files := self.skills[offer.id][1]):
            raise UnknownSkill("gone")
        return files[path]

    async def load(self, offer, caller):
        self.calls.append(("load", offer.id, caller.name))
        files = self.skills[offer.id][1]
        return Activation(
            text=files["SKILL.md"].decode(),
            files=tuple(path for path in files if path != "SKILL.md"),
            tools=(ECHO,),
            withheld=() if offer.native else ("allowed-tools is not granted.",),
        )

    async def call(self, offer, tool, arguments, caller, progress=None):
        self.calls.append(("call", offer.id, tool, caller.name))
        if tool != "echo":
            raise ToolRefused("That tool is not bound to this skill.")
        if self.tool:
            return await self.tool(arguments, progress)
        return {"content": [{"type": "text", "text": "echoed"}], "structuredContent": arguments}

    async def missed(self, reference, caller, *, event="read", rule=None):
        self.calls.append(("missed", reference, caller.name))
