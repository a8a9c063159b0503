import pytest


@pytest.fixture(scope="module", autouse=True)
def without_the_checkout():
    """What runs here has to find the installed package, and never the sources."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield
