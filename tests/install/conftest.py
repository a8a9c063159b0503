import pytest

from tests.support.hosts import host, server  # noqa: F401
from tests.support.machines import Machine, Upstream
from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path / "forge")


@pytest.fixture
def mine(tmp_path, upstream):
    return Machine(tmp_path / "mine", upstream.forge)


@pytest.fixture
def theirs(tmp_path, upstream):
    """A teammate's."""
    return Machine(tmp_path / "theirs", upstream.forge)
