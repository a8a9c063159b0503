from functools import partial

import pytest

from tests.agents.frameworks import FRAMEWORKS
from tests.support.hosts import host, server  # noqa: F401


@pytest.fixture(params=FRAMEWORKS)
def agent(request, host):  # noqa: F811
    """Makes an agent over `host`, in each framework."""
    return partial(request.param, host)
