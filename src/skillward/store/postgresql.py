"""What is particular to PostgreSQL: its URL, its locks, and noticing that it has gone.

Two advisory locks give the guarantees of SQLite's one. Whoever writes anything but audit records holds the first.
Recorders share the second, and a decision takes it alone just before it commits: so recorders never wait for each
other, and no delivery is recorded after the denial that forbids it.
"""

import time
from collections.abc import Generator
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from skillward.errors import UsageError
from skillward.limits import LIMITS

_STALL_SECONDS = 3  # How long a process that freezes while it holds the second lock can hold up the rest.
_WRITERS, _RECORDERS = 0x536B696C, 0x536B696D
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
RECORD = _locking("pg_advisory_xact_lock_shared", _RECORDERS, _STALL_SECONDS)
STOP_RECORDERS = _locking("pg_advisory_xact_lock", _RECORDERS, _STALL_SECONDS)


class Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. Keepalives miss one that hangs while its kernel, or a proxy, still answers."""

    patience: float | None = None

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


def open_engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text.strip())
        # With a second @, part of the password would be taken for the host, and messages name the host.
        if url.get_backend_name() not in ("postgres", "postgresql") or text.count("@") > 1:
            raise ValueError
        url = url.set(drivername="postgresql+psycopg", query={**_PARAMETERS, **url.query, "client_encoding": "utf8"})
        # The ping replaces a connection that a restart has cut before a request meets it.
        engine = sa.create_engine(url, pool_pre_ping=True, max_overflow=-1, isolation_level="READ COMMITTED")
    except (ArgumentError, ValueError):
        form = "postgresql://USER:PASSWORD@HOST/DATABASE, with any other @ written as %40"
        raise UsageError(f"The database URL must look like {form}.") from None
    sa.event.listen(engine, "do_connect", lambda _dialect, _record, args, options: Connection.connect(*args, **options))
    return engine
