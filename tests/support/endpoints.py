"""Our server over any catalog, in this process: on a real socket, or called as an ASGI application."""

import json
from contextlib import asynccontextmanager

import anyio
import uvicorn

from skillward.server.address import Address
from skillward.server.endpoint import Endpoint
from skillward.server.runtime.connection import Connection

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
LOCAL = Address("127.0.0.1", 0)


@asynccontextmanager
async def http_url(catalog, endpoint=Endpoint):
    """Serve `catalog` on loopback until the block ends, and yield its MCP URL."""
    app = endpoint(catalog, name="test", address=LOCAL)
    server = uvicorn.Server(uvicorn.Config(app, http=Connection, lifespan="off", ws="none", log_config=None))
    with LOCAL.bind() as listener:
        async with app.running(), anyio.create_task_group() as group:
            group.start_soon(server.serve, [listener])
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                server.should_exit = True


def request(method, **params):
    """The headers and message of a well-formed 2026-07-28 request."""
    headers = {
        "host": "127.0.0.1:8000",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": method,
    }
    if method in ("resources/read", "tools/call", "prompts/get"):
        headers["mcp-name"] = params.get("uri") or params.get("name", "")
    return headers, {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"_meta": dict(META), **params}}


async def post(app, headers, message, *, path="/mcp", method="POST"):
    """The status and body, parsed if it is JSON. `message` may be bytes, or a tuple of pieces."""
    pieces = list(message) if isinstance(message, tuple) else [message]
    pairs = headers.items() if isinstance(headers, dict) else headers
    raw = [(name.encode(), value.encode()) for name, value in pairs]
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": raw}
    sent = []

    async def receive():
        if not pieces:
            await anyio.sleep_forever()
        piece = pieces.pop(0)
        body = piece if isinstance(piece, bytes) else json.dumps(piece).encode()
        return {"type": "http.request", "body": body, "more_body": bool(pieces)}

    async def send(event):
        sent.append(event)

    await app(scope, receive, send)
    body = b"".join(event.get("body", b"") for event in sent)
    is_json = dict(sent[0]["headers"]).get(b"content-type") == b"application/json"
    return sent[0]["status"], json.loads(body) if is_json else body.decode()
