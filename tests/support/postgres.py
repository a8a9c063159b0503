"""A real, throwaway PostgreSQL on loopback. Import the fixtures into a `conftest.py`.

postgres        one server for the whole session; a test that stops it must start it again
postgres_url    a new, empty database on it, whose URL holds `PASSWORD`
database_url    None for SQLite, then such a URL: the test runs on both
"""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.processes import eventually, free_port, listening, require

PASSWORD = "not-for-any-message"
# Neither PostgreSQL nor PgBouncer will run as root.
_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def _programs():
    """Debian keeps the server's programs off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return (found[-1] if found else Path(require("initdb")).resolve()).parent


class Postgres:
    """`settings` are the server's, as in `Postgres(max_connections=300)`."""

    def __init__(self, **settings):
        self.port = free_port()
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **settings}
        self._numbers, self._process = itertools.count(), None

    def __enter__(self):
        self._bin = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="skillward-postgres-"))  # Only its owner can enter pytest's.
        try:
            (self._folder / "password").write_text(PASSWORD)
            for path in (self._folder, self._folder / "password") if _USER else ():
                os.chown(path, _USER["user"], _USER["group"])
            options = "-D data -U skillward --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync".split()  # noqa: SIM905
            assert self._run("initdb", *options).wait() == 0, self.log
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def url(self, database="postgres"):
        return f"postgresql://skillward:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        def accepts():
            assert self._process.poll() is None, self.log
            with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=5):
                return True

        self._process = self._run("postgres", "-D", "data", *(f"--{k}={v}" for k, v in self._settings.items()))
        eventually(accepts, 90)

    def stop(self, *, crash=False):
        """Cut every connection. After a `crash`, the next start has to replay the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(90)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def frozen(self):
        """The server answers nothing, while its sockets stay open and the kernel acknowledges what is sent."""
        with psycopg.connect(self.url()) as connection:
            query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            pids = [self._process.pid, *(pid for (pid,) in connection.execute(query))]
        try:
            _signal(pids, signal.SIGSTOP)
            yield
        finally:
            _signal(pids, signal.SIGCONT)

    def _run(self, program, *arguments):
        with open(self._folder / "log", "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen([self._bin / program, *arguments], cwd=self._folder, **streams, **_USER)


class PgBouncer:
    """In transaction mode, and otherwise as it comes. `settings` are its own."""

    def __init__(self, postgres, **settings):
        self.port, self._postgres = free_port(), postgres
        self._settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        self._settings |= {"pool_mode": "transaction", "auth_type": "scram-sha-256", "auth_file": "users", **settings}

    def __enter__(self):
        program = shutil.which("pgbouncer", path="/usr/sbin") or require("pgbouncer")
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skillward-pgbouncer-")))
            lines = ["[databases]", f"* = host=127.0.0.1 port={self._postgres.port}", "[pgbouncer]"]
            (folder / "ini").write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in self._settings.items()), ""]))
            (folder / "users").write_text(f'"skillward" "{PASSWORD}"\n')
            for path in (folder, *folder.iterdir()) if _USER else ():
                os.chown(path, _USER["user"], _USER["group"])
            stack.enter_context(listening([program, "--quiet", "ini"], self.port, cwd=folder, **_USER))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def in_front_of(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
