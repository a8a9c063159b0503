"""A Python peer over a folder of skills: `peer.py empty|mcp|fastmcp|agentskills FOLDER [PORT]`."""

import sys
from pathlib import Path
from typing import Any


def empty(_: Path) -> Any:
    from mcp.server import MCPServer

    return MCPServer("empty", log_level="ERROR")


def mcp(folder: Path) -> Any:
    from mcp.extensions.skills.server import Skills
    from mcp.server import MCPServer

    return MCPServer("mcp", extensions=[Skills(folder)], log_level="ERROR")


def fastmcp(folder: Path) -> Any:
    from fastmcp import FastMCP, settings
    from fastmcp.skills.provider import SkillsDirectoryProvider

    settings.check_for_updates, settings.show_server_banner = "off", False
    return FastMCP("fastmcp", providers=[SkillsDirectoryProvider(folder)])


def agentskills(folder: Path) -> Any:
    import asyncio

    from agentskills_core import Skill
    from agentskills_fs import LocalFileSystemSkillProvider
    from agentskills_mcp_server import create_mcp_server

    provider = LocalFileSystemSkillProvider(folder)
    skills = [Skill(path.name, provider) for path in sorted(folder.iterdir())]
    return asyncio.run(create_mcp_server(skills, max_skills=len(skills), max_total_bytes=2**32))


if __name__ == "__main__":
    name, folder, *port = sys.argv[1:]
    server = {make.__name__: make for make in (empty, mcp, fastmcp, agentskills)}[name](Path(folder))
    if port:
        import uvicorn

        app = (server.http_app if name == "fastmcp" else server.streamable_http_app)(json_response=True)
        uvicorn.run(app, port=int(port[0]), log_level="error", access_log=False, timeout_graceful_shutdown=1)
    else:
        server.run(transport="stdio")
