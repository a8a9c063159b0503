import pytest

from tests.faults.conftest import forks  # noqa: F401
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.teams import Company


@pytest.fixture
def company(tmp_path, forks):  # noqa: F811
    with Company(tmp_path, forks) as company:
        yield company


@pytest.fixture
def running(company):
    """With every skill approved, and its gateway up."""
    company.approve_all()
    with company.gateway("--sign-in"):
        yield company
