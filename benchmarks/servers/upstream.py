"""The other servers of the gateway suite: `upstream.py tools FOLDER PORT` and `upstream.py proxy URL PORT`."""

import sys
from pathlib import Path
from typing import Any

import uvicorn


def tools(folder: str) -> Any:
    from mcp.extensions.skills.server import Skills
    from mcp.server import MCPServer

    server = MCPServer("tools", extensions=[Skills(Path(folder))], log_level="ERROR")

    @server.tool()
    async def total(prices: list[int]) -> int:
        return sum(prices)

    return server.streamable_http_app(json_response=True)


def proxy(url: str) -> Any:
    from fastmcp import settings
    from fastmcp.server import create_proxy

    settings.check_for_updates, settings.show_server_banner = "off", False
    return create_proxy(url, skills=True).http_app(json_response=True)


if __name__ == "__main__":
    name, source, port = sys.argv[1:]
    app = {"tools": tools, "proxy": proxy}[name](source)
    uvicorn.run(app, port=int(port), log_level="error", access_log=False, timeout_graceful_shutdown=1)
