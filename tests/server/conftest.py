import pytest

from skillward.server.endpoint import Endpoint
from tests.support.endpoints import LOCAL, post, request
from tests.support.memory_catalog import MemoryCatalog


@pytest.fixture
def catalog():
    catalog = MemoryCatalog()
    files = {"references/guide.md": "# Guide\n", "assets/logo.png": b"\x89PNG\r\n\x1a\n\xff"}
    catalog.put("docs:acme/refunds", files, description="Handles refunds of orders.")
    return catalog


@pytest.fixture
async def app(catalog):
    app = Endpoint(catalog, name="test", address=LOCAL)
    async with app.running():
        yield app


@pytest.fixture
def rpc(app):
    """Send a 2026-07-28 request, and get its result or its error."""

    async def rpc(method, **params):
        status, reply = await post(app, *request(method, **params))
        assert status == 200, reply
        return reply.get("result") or reply["error"]

    return rpc
