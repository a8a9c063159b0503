import pytest

from tests.support.postgres import database_url, postgres, postgres_url  # noqa: F401
from tests.upgrade.released import ReleasedHome, restore_project
from tests.upgrade.sources import running_sources


@pytest.fixture
def sources(tmp_path):
    """As the released version last saw them."""
    with running_sources(tmp_path / "project") as sources:
        sources.change()
        restore_project(sources)
        yield sources


@pytest.fixture
def released(home, database_url, sources):  # noqa: F811
    return ReleasedHome(home, database_url, sources)


@pytest.fixture
async def host(released):
    """It has opened the released home, and has asked no source yet."""
    async with released.host() as host:
        yield host
