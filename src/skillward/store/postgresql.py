"""What is particular to PostgreSQL: its URL, its locks, and noticing that it has gone.

Two advisory locks give the guarantees of SQLite's one. Whoever writes anything but audit records holds the first.
Recorders share the second, and a decision takes it alone just before it commits: so recorders never wait for each
other, and no delivery is recorded after the denial that forbids it.

Nothing outlasts a transaction: no lock, setting or prepared statement. So a pooler may give each to another session.
"""

import re
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg import generators
from sqlalchemy.exc import ArgumentError

from skillward.errors import UsageError
from skillward.limits import LIMITS

_STALL_SECONDS = 3  # How long a process that freezes while it holds the second lock can hold up the rest.
_WRITERS, _RECORDERS = 0x536B696C, 0x536B696D
_PREPARING = "prepare_threshold"
# The URL's own parameters win over these.
_PARAMETERS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
    "application_name": "skillward",
}


def _locking(function: str, lock: int, idle_seconds: int) -> str:
    """Settings last for the transaction, so that they hold behind a connection pooler too."""
    return (
        f"SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true),"
        " CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END,"
        f" {function}({lock})"
    )


WRITE = _locking("pg_advisory_xact_lock", _WRITERS, 60)
# Each later statement has a snapshot of its own, so it sees all that was committed before the lock was won.
_BEGIN_RECORDING = "BEGIN ISOLATION LEVEL READ COMMITTED;" + _locking(
    "pg_advisory_xact_lock_shared", _RECORDERS, _STALL_SECONDS
)
STOP_RECORDERS = _locking("pg_advisory_xact_lock", _RECORDERS, _STALL_SECONDS)


class Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. Keepalives miss one that hangs while its kernel, or a proxy, still answers."""

    patience: float | None = None
    answers: Sequence[Any] = ()
    """Within `Recording.transaction`, the first row or None of each query that it was asked."""

    def commit_with(self, query: str, values: Sequence[object]) -> float | None:
        """Run a last query and commit in one round trip. Returns the number that it answers with, if any."""
        row = psycopg.ClientCursor(self).execute(f"{query}; COMMIT", values).fetchone()
        return row[0] if row else None

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._impatiently(gen), *args, **options)

    def _impatiently(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg sends in what the socket is ready for, or nothing ten times a second."""
        patience, heard = self.patience or LIMITS.database_silence_seconds, time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() > heard + patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer for {patience:g} s")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class Recording:
    """Transactions for audit records. Each delivery waits for one, so they take as few round trips as they can."""

    def __init__(self, engine: sa.Engine) -> None:
        self._options = engine.dialect.create_connect_args(engine.url)[1]
        self._spare: list[Connection] = []
        self._lock, self._closed = threading.Lock(), False

    @contextmanager
    def transaction(self, queries: Sequence[str]) -> Iterator[Connection]:
        driver = self._begin(";".join([_BEGIN_RECORDING, *queries]))
        with self._using(driver):
            yield driver
            driver.commit()

    def send(self, query: str, values: Sequence[object]) -> Callable[[], float | None] | None:
        """Start a transaction of one statement without waiting, if a connection is open.

        The function that is returned waits for the commit, and gives what `commit_with` would.
        """
        if not (driver := self._take_spare()):
            return None
        try:
            text = psycopg.ClientCursor(driver).mogrify(query, values)
            driver.pgconn.send_query(f"{_BEGIN_RECORDING}; {text}; COMMIT".encode())
        except psycopg.Error:
            driver.close()
            return None

        def answer() -> float | None:
            with self._using(driver):
                results = driver.wait(generators.execute(driver.pgconn))
                for result in results:
                    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
                        raise psycopg.errors.error_from_result(result)
                return float(results[-2].get_value(0, 0)) if results[-2].ntuples else None

        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._spare:
                self._spare.pop().close()

    def _begin(self, statements: str) -> Connection:
        spare = self._take_spare()
        driver = spare or _connect({**self._options, "autocommit": True})
        try:
            cursor = driver.execute(statements, prepare=False)
            cursor.nextset()
            driver.answers = [cursor.fetchone() for _ in iter(cursor.nextset, None)]
        except BaseException as error:
            driver.close()
            if spare and isinstance(error, psycopg.OperationalError):  # A restart may have cut it. Nothing was written.
                return self._begin(statements)
            raise
        return driver

    def _take_spare(self) -> Connection | None:
        with self._lock:
            return self._spare.pop() if self._spare else None

    @contextmanager
    def _using(self, driver: Connection) -> Iterator[None]:
        """Keep the connection for the next transaction, unless this one fails."""
        try:
            yield
        except BaseException:
            driver.close()
            raise
        with self._lock:
            if self._closed:
                driver.close()
            else:
                self._spare.append(driver)


def open_engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text.strip())
        # With a second @, part of the password would be taken for the host, and messages name the host.
        if url.get_backend_name() not in ("postgres", "postgresql") or text.count("@") > 1:
            raise ValueError
        _check_options(url)
        url = url.set(drivername="postgresql+psycopg", query={**_PARAMETERS, **url.query, "client_encoding": "utf8"})
        # The ping replaces a connection that a restart has cut before a request meets it.
        engine = sa.create_engine(url, pool_pre_ping=True, max_overflow=-1, isolation_level="READ COMMITTED")
    except (ArgumentError, ValueError):
        form = "postgresql://USER:PASSWORD@HOST/DATABASE, with any other @ written as %40"
        raise UsageError(f"The database URL must look like {form}.") from None
    sa.event.listen(engine, "do_connect", lambda _dialect, _record, _args, options: _connect(options))
    return engine


def _check_options(url: sa.URL) -> None:
    """psycopg would take some other names for its own arguments, and `autocommit` would undo every lock."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    for name, value in url.query.items():
        if name not in known and name != _PREPARING:
            raise UsageError(f"The database URL has the option {name!r:.40}, which libpq does not know. Remove it.")
        if not isinstance(value, str) and name != "host":
            raise UsageError(f"The database URL has the option {name} more than once. Keep one.")
    if not re.fullmatch(r"(?i:none)|[0-9]{1,9}", str(url.query.get(_PREPARING, "none"))):
        raise UsageError(f"In the database URL, {_PREPARING} must be a number, or none, which is the default.")


def _connect(options: dict[str, Any]) -> Connection:
    threshold = options.get(_PREPARING, "none")
    options = options | {_PREPARING: int(threshold) if threshold.isdigit() else None}
    try:
        return Connection.connect(**options)
    except UnicodeError:
        raise psycopg.OperationalError("the URL has a malformed host name, or text that is not UTF-8") from None
