import pytest


@pytest.fixture(autouse=True)
def home():
    """The admission rules do no I/O, so their tests get no home folder."""
