"""One scriptable MCP server for tests. It speaks plain JSON-RPC, and behaves until a test tells it not to.

    with Misbehaving(era="handshake") as server:
        uri = server.add("acme/refunds", {"notes.md": "text"}, description="Refunds an order.")
        server.tool("echo", lambda arguments: arguments)
        server.url, server.command, server.source(), server.source("stdio")

It runs in threads of the test process. `command` starts a child that relays its stdio to those threads, so all
that follows holds for both transports, and for other processes. Attributes are constructor keywords too, and may
be changed at any time.

What it serves
    skills        {skill path: {file path: text or bytes}}; `add` fills it, and entries follow it
    tools         {name: definition}; `tool` fills it. A client that connects while it is empty sees none declared
    era           "modern" (2026-07-28) or "handshake"
    form          "extension", "index", "both" or "none"
    unlisted      skill paths that only `skills/get` answers
    dynamic       skill paths whose `resources` is "dynamic"
    ttl_ms, instructions, page_size
    token         the bearer token that HTTP requests need
    sse           answer HTTP requests with an event stream

How it misbehaves
    entries[path] = lambda entry: ...          change a skill's entry in place, or return another value
    tampered[uri] = b"..."                     serve these bytes, whatever the entry says
    replies[method] = lambda request, result:  change the result (None where it would be an error) in place, or
                                               return another, or return `Raw(...)`, or raise `RpcError(...)`
    hang(method)                               answer nothing until `release()`
    stop(), start()                            cut every connection and forget sessions; return on the same port
    notify("resources" or "tools")             announce a change

What it saw
    log           every `Request`, oldest first
    seen(method)  those of one method
    reads         the URIs of `resources/read`
"""

import base64
import hashlib
import json
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from skillward.skill import frontmatter
from skillward.source import Source
from tests.support.misbehaving_wire import RELAY, Connection, Listener, Raw, Request
from tests.support.skills import skill_text

__all__ = ["HANDSHAKE", "INDEX", "MODERN", "Misbehaving", "Raw", "Request", "RpcError"]

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
INDEX = "skill://index.json"
_INFO = {"name": "misbehaving", "version": "1.0"}
_META = "io.modelcontextprotocol/"


class RpcError(Exception):
    def __init__(self, code=-32603, message="Internal error", data=None):
        self.error = {"code": code, "message": message} | ({} if data is None else {"data": data})


def _bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def _uri(path, name="SKILL.md"):
    return f"skill://{quote(path)}/{quote(name)}"


@dataclass(eq=False)
class Misbehaving:
    skills: dict = field(default_factory=dict)
    tools: dict = field(default_factory=dict)
    era: str = "modern"
    form: str = "extension"
    unlisted: set = field(default_factory=set)
    dynamic: set = field(default_factory=set)
    ttl_ms: int | None = 0
    instructions: str | None = None
    page_size: int = 1000
    token: str | None = None
    sse: bool = False
    entries: dict = field(default_factory=dict)
    tampered: dict = field(default_factory=dict)
    replies: dict = field(default_factory=dict)
    log: list = field(default_factory=list)
    port: int = 0

    def __post_init__(self):
        self._handlers, self._hung, self._listeners = {}, {}, {}
        self._sessions, self._sockets, self._http = set(), set(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._http = Listener(("127.0.0.1", self.port), Connection)
        self._http.script, self.port = self, self._http.server_address[1]
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if http := self._http:
            self._http = None
            http.shutdown()
            http.server_close()
        for link in list(self._sockets):
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        self._sessions.clear()
        self.release()
        self._announce(None)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    @property
    def command(self):
        return (sys.executable, "-IS", "-c", f"exec({RELAY!r})", str(self.port))

    def source(self, transport="http", **fields):
        if transport == "stdio":
            return Source(kind="stdio", command=self.command, **fields)
        return Source(kind="http", location=self.url, **fields)

    def add(self, path, files=None, **fields):
        """Add or replace a skill, with `fields` as for `skill_text`. Returns its URI."""
        self.skills[path] = {"SKILL.md": skill_text(path.rpartition("/")[2], **fields), **(files or {})}
        return _uri(path)

    def tool(self, name, handler=lambda arguments: "done", **definition):
        """Add or replace a tool. `handler(arguments)` returns text, structured content, or a result with `content`."""
        self.tools[name] = {"name": name, "description": f"Runs {name}.", "inputSchema": {"type": "object"}}
        self.tools[name] |= definition
        self._handlers[name] = handler
        return self.tools[name]

    def hang(self, method):
        self._hung.setdefault(method, threading.Event())

    def release(self):
        while self._hung:
            self._hung.popitem()[1].set()

    def notify(self, what="resources"):
        """Returns how many clients were listening."""
        return self._announce(f"notifications/{what}/list_changed")

    def seen(self, method):
        return [request for request in self.log if request.method == method]

    @property
    def reads(self):
        return [request.params["uri"] for request in self.seen("resources/read")]

    def entry(self, path):
        """The skill's entry as it is served now."""
        files = self._files(path)
        resources = [
            {"uri": _uri(path, name), "digest": "sha256:" + hashlib.sha256(data).hexdigest(), "size": len(data)}
            for name, data in files.items()
        ]
        entry = {"uri": _uri(path), "frontmatter": {}, "resources": "dynamic" if path in self.dynamic else resources}
        with suppress(frontmatter.FrontmatterError, KeyError):
            entry["frontmatter"] = frontmatter.parse(files["SKILL.md"])
        edited = self.entries[path](entry) if path in self.entries else None
        return entry if edited is None else edited

    def _files(self, path):
        return {name: _bytes(content) for name, content in self.skills[path].items()}

    def _announce(self, method):
        listeners = list(self._listeners.items())
        for inbox, meta in listeners:
            inbox.put(method and {"method": method, "params": meta})
        return len(listeners)

    def _listen(self, inbox, send, meta, opening):
        """Pass announcements on, until the server stops or the client has gone."""
        self._listeners[inbox] = meta
        try:
            opening()
            while message := inbox.get():
                send(message)
        finally:
            del self._listeners[inbox]

    def _answer(self, request, inbox):
        """The reply to one message: a dict, a `Raw`, or None."""
        self.log.append(request)
        if hung := self._hung.get(request.method):
            hung.wait()
        if request.id is None or not request.method:
            return None
        script = self.replies.get(request.method)
        if request.method == "subscriptions/listen" and self.era == "modern" and not script:
            meta = {"_meta": {_META + "subscriptionId": request.id}}
            params = {**meta, "notifications": request.params["notifications"]}
            acknowledged = {"method": "notifications/subscriptions/acknowledged", "params": params}
            self._listen(inbox, request.send, meta, lambda: request.send(acknowledged))
            return Raw(cut=True)
        try:
            result = self._result(request.method, request.params)
            if self.era == "modern":
                hints = {} if request.method == "tools/call" else {"ttlMs": self.ttl_ms, "cacheScope": "public"}
                result = {"resultType": "complete", **({} if self.ttl_ms is None else hints), **result}
            reply = {"id": request.id, "result": result}
        except RpcError as error:
            reply = {"id": request.id, "error": error.error}
        try:
            other = script(request, reply.get("result")) if script else None
        except RpcError as error:
            return {"id": request.id, "error": error.error}
        return reply if other is None else other if isinstance(other, Raw) else {"id": request.id, "result": other}

    def _result(self, method, params):
        extension, uri = self.form in ("extension", "both"), params.get("uri", "")
        listed = [path for path in self.skills if path not in self.unlisted] if method.endswith("/list") else []
        match method:
            case "server/discover" if self.era == "modern":
                return {"supportedVersions": [MODERN], "_meta": {_META + "serverInfo": _INFO}, **self._declaration()}
            case "initialize" if self.era == "handshake":
                return {"protocolVersion": HANDSHAKE, "serverInfo": _INFO, **self._declaration()}
            case "ping":
                return {}
            case "skills/list" if extension:
                return self._page("skills", listed, params, self.entry)
            case "skills/get" if extension:
                if (path := unquote(uri[8:]).removesuffix("/SKILL.md")) in self.skills and uri == _uri(path):
                    return {"skill": self.entry(path)}
            case "resources/list":
                return self._page("resources", listed, params, lambda path: {"uri": _uri(path), "name": path})
            case "resources/read":
                if (data := self._content(uri)) is not None:
                    try:
                        return {"contents": [{"uri": uri, "text": data.decode()}]}
                    except UnicodeDecodeError:
                        return {"contents": [{"uri": uri, "blob": base64.b64encode(data).decode()}]}
            case "resources/directory/read" if extension:
                if children := self._children(uri):
                    return self._page("resources", children, params)
            case "tools/list":
                return self._page("tools", json.loads(json.dumps(list(self.tools.values()))), params)
            case "tools/call":
                if params["name"] in self.tools:
                    return self._call(params["name"], params.get("arguments", {}))
            case _:
                raise RpcError(-32601, "Method not found")
        raise RpcError(-32602, "Not found", {"uri": uri})

    def _declaration(self):
        capabilities = {"resources": {"listChanged": True}} | ({"tools": {"listChanged": True}} if self.tools else {})
        if self.form in ("extension", "both"):
            capabilities["extensions"] = {_META + "skills": {"directoryRead": True}}
        return {"capabilities": capabilities} | ({"instructions": self.instructions} if self.instructions else {})

    def _page(self, key, items, params, build=lambda item: item):
        start = int(cursor) if (cursor := params.get("cursor", "")).isdecimal() else 0
        end = start + self.page_size
        return {key: list(map(build, items[start:end]))} | ({"nextCursor": str(end)} if end < len(items) else {})

    def _content(self, uri):
        if uri in self.tampered:
            return _bytes(self.tampered[uri])
        if uri == INDEX and self.form in ("index", "both"):
            entries = [self.entry(path) for path in self.skills if path not in self.unlisted]
            items = [
                {key: entry["frontmatter"].get(key) for key in ("name", "description")}
                | {"type": "skill-md", "url": entry["uri"]}
                for entry in entries
            ]
            schema = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"
            return json.dumps({"$schema": schema, "skills": items}).encode()
        parts = unquote(uri.removeprefix("skill://")).split("/")
        for cut in range(1, len(parts)):
            content = self.skills.get("/".join(parts[:cut]), {}).get("/".join(parts[cut:]))
            if content is not None:
                return _bytes(content)
        return None

    def _children(self, uri):
        files = [_uri(path, name) for path, files in self.skills.items() for name in files]
        below = [file.removeprefix(uri + "/").partition("/") for file in files if file.startswith(uri + "/")]
        return [
            {"uri": f"{uri}/{name}", "name": unquote(name)} | ({"mimeType": "inode/directory"} if slash else {})
            for name, slash in sorted({(name, slash) for name, slash, _ in below})
        ]

    def _call(self, name, arguments):
        value = self._handlers.get(name, lambda arguments: "done")(arguments)
        if isinstance(value, str):
            return {"content": [{"type": "text", "text": value}]}
        if "content" in value:
            return value
        return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}
