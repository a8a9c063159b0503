from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from skillward.limits import LIMITS
from skillward.sources.mcp.client import McpUpstream
from tests.support.misbehaving import Misbehaving


@pytest.fixture
def era():
    return "modern"


@pytest.fixture
def transport():
    return "http"


@pytest.fixture
def server(era, transport):
    with Misbehaving(era=era, sse=transport == "sse") as server:
        server.add("alpha", {"notes.md": "Notes.\n"})
        server.tool("echo", lambda arguments: arguments)
        yield server


@pytest.fixture
async def connect(server, transport):
    """Makes clients, with the limits given as keywords, and closes them after the test."""
    async with AsyncExitStack() as stack:

        def connect(source=None, **limits):
            upstream = McpUpstream(source or server.source(transport), limits=replace(LIMITS, **limits))
            stack.push_async_callback(upstream.close)
            return upstream

        yield connect


@pytest.fixture
def upstream(connect):
    return connect()
