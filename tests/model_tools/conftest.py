from tests.support.hosts import host, server  # noqa: F401
