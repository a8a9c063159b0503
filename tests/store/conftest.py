from contextlib import closing

import pytest

from skillward import Host
from skillward.store.store import Store
from tests.support.hosts import server  # noqa: F401
from tests.support.postgres import database_url, postgres, postgres_url  # noqa: F401


@pytest.fixture
def store(home, database_url):  # noqa: F811
    store = Store(home, database_url)
    with closing(store.database):
        yield store


@pytest.fixture
async def host(home, database_url, server):  # noqa: F811
    async with Host(home, database_url=database_url, actor="reviewer") as host:
        await host.add("docs", server.url)
        yield host


@pytest.fixture
async def replica(host, database_url):  # noqa: F811
    """Shares nothing with `host` but the database."""
    async with Host(host.home / "other" if database_url else host.home, database_url=database_url) as replica:
        yield replica
