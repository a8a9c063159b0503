"""One service as an MCP server: its tools, and the skill that tells a model how to use them."""

import sys

from mcp.server import MCPServer
from processes import serve
from resort import PROVIDERS, SKILLS

from skillward import Publisher


def provider(name: str) -> MCPServer:
    # Both kinds of advisor read skills natively. The fallback tools would only lengthen the stock path's tool list.
    server = MCPServer(name, extensions=[Publisher(SKILLS / name, tools=False)], log_level="WARNING")
    for function in PROVIDERS[name]:
        server.tool()(function)
    return server


if __name__ == "__main__":
    serve(lambda url: provider(sys.argv[1]).streamable_http_app())
