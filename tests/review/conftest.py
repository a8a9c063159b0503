from tests.faults.conftest import forks  # noqa: F401
from tests.support.hosts import host, server  # noqa: F401
from tests.support.postgres import database_url, postgres, postgres_url  # noqa: F401
