import pytest

from skillward import Host, Limits
from tests.console.consoles import running, until
from tests.support.hosts import server  # noqa: F401
from tests.support.postgres import database_url, postgres, postgres_url  # noqa: F401


@pytest.fixture
def console_database():
    """SQLite, unless a module overrides this with `database_url`."""


@pytest.fixture
async def host(server, tmp_path, home, console_database):  # noqa: F811
    """Knows `server` as `docs`, and does not refresh it in the background after the first time."""
    server.tool("unrelated")  # Or the connection would open with no tools declared.
    limits = Limits(fresh_min_seconds=600, fresh_max_seconds=600)
    async with Host(home, database_url=console_database, actor="local-user", limits=limits, project=tmp_path) as host:
        await host.add("docs", server.url)
        yield host


@pytest.fixture
async def console(host):
    async with running(host) as console:
        await until(lambda: host.server("docs").contact.refreshed)
        yield console


@pytest.fixture
async def reviewer(console):
    return await console.local_user()
