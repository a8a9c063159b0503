import pytest

from tests.faults.forks import forking
from tests.support.hosts import server  # noqa: F401


@pytest.fixture(scope="session")
def forks():
    with forking() as forks:
        yield forks


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
