"""Other projects' servers over a folder of skills: the official SDK's `Skills(path)`, and FastMCP.

    with peer("sdk", folder) as source: ...             # over HTTP; `source.location` is the URL
    with peer("fastmcp", folder, "stdio") as source: ...

As a script: `peers.py sdk|fastmcp FOLDER [--http PORT] [--handshake]`. Each server has one tool, `add(a, b)`.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import chain


@contextmanager
def peer(name, folder, transport="http", *, era="modern"):
    """Yield the `Source` of a peer. Over stdio, it is the client that starts it."""
    # Imported here, so that the script runs from any folder.
    from skillward.source import Source
    from tests.support.processes import free_port, listening

    command = (sys.executable, __file__, name, str(folder), *(["--handshake"] if era == "handshake" else []))
    if transport == "stdio":
        yield Source(kind="stdio", command=command)
        return
    port = free_port()
    with listening([*command, "--http", port], port, stdout=subprocess.DEVNULL):
        yield Source(kind="http", location=f"http://127.0.0.1:{port}/mcp")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def sdk(folder):
    from mcp.extensions.skills.server import Skills
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("sdk", extensions=[Skills(folder)], log_level="ERROR")
    server.tool()(add)
    return server.run, server.streamable_http_app


def fastmcp(folder):
    import fastmcp
    from fastmcp.skills.provider import SkillsDirectoryProvider

    fastmcp.settings.check_for_updates = "off"
    server = fastmcp.FastMCP("fastmcp")
    server.add_provider(SkillsDirectoryProvider(folder))
    server.tool(add)
    return lambda: server.run(show_banner=False, log_level="ERROR"), server.http_app


def without_discovery(app):
    """`app` as a client sees an older server, which makes it fall back to the handshake."""
    from starlette.responses import PlainTextResponse

    async def older(scope, receive, send):
        refused = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (PlainTextResponse("Bad Request", 400) if refused else app)(scope, receive, send)

    return older


def refuse_discovery_lines():
    """The same on stdio, where `server/discover` comes before all else, and again if the server is slow to start."""
    lines, (reader, writer) = open(os.dup(0), "rb"), os.pipe()  # noqa: SIM115
    while (request := json.loads(line := lines.readline()))["method"] == "server/discover":
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
    os.dup2(reader, 0)

    def pass_on():
        with open(writer, "wb", buffering=0) as server:
            server.writelines(chain([line], lines))

    threading.Thread(target=pass_on, daemon=True).start()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=["sdk", "fastmcp"])
    parser.add_argument("folder")
    parser.add_argument("--http", type=int, metavar="PORT")
    parser.add_argument("--handshake", action="store_true")
    options = parser.parse_args()
    run_stdio, make_app = {"sdk": sdk, "fastmcp": fastmcp}[options.name](options.folder)
    if options.http:
        import uvicorn

        app = without_discovery(make_app()) if options.handshake else make_app()
        uvicorn.run(app, port=options.http, log_level="critical", timeout_graceful_shutdown=1)
    else:
        if options.handshake:
            refuse_discovery_lines()
        run_stdio()
