import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=2500)
settings.load_profile("quick")


def pytest_configure():
    """A background job or `nohup` ignores signals that tests send. Children inherit that, but not a handler."""
    for number in (getattr(signal, name) for name in ("SIGINT", "SIGHUP", "SIGQUIT") if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test, and every process that it starts, gets a Skillward home of its own."""
    path = tmp_path_factory.mktemp("state") / "home"
    monkeypatch.setenv("SKILLWARD_HOME", str(path))
    for name in ("SKILLWARD_DATABASE_URL", "SKILLWARD_SEARCH", "SKILLWARD_TEAM_URL"):
        monkeypatch.delenv(name, raising=False)
    return path
