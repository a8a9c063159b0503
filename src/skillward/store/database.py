"""Connections and transactions. The rest of the store is the same code on SQLite and PostgreSQL.

A committed transaction is on disk. Every database failure leaves here as a `StoreError`, without the password.
"""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from skillward.errors import StoreError, UsageError
from skillward.limits import LIMITS
from skillward.store import schema
from skillward.store.home import SQLITE_FILE

# SQLite's own waiting backs off to ten tries a second, too few to find the gaps between a busy recorder's commits.
_WRITER_PAUSE, _RECORDER_PAUSE = 0.0003, 0.001
_CLOSING_SECONDS = 1  # A person who has pressed Ctrl-C is waiting for the command to return.
_REMEDIES = {
    sqlite3.SQLITE_READONLY: "It is read-only, and nothing is delivered or decided without a record. Make it writable.",
    sqlite3.SQLITE_FULL: "Free some room on its disk.",
    sqlite3.SQLITE_IOERR: "Check that its disk works and has room.",
}
_DURABLE = ("synchronous=FULL", "fullfsync=ON", "checkpoint_fullfsync=ON")  # On macOS, a plain fsync is not enough.
_MOVED = 1  # As SQLite's `user_version`.
_CREATING = threading.Lock()
_ALEMBIC = threading.Lock()  # It keeps the running migration in module globals.

REVISION_AND_FORMAT = "SELECT revision, (SELECT max(version_num) FROM alembic_version) FROM state"

Driver = Any
"""A connection of `sqlite3` or `psycopg`, for the few statements where SQLAlchemy would cost more than the work."""


class Busy(Exception):
    """Another connection has SQLite's write lock, and the caller would not wait."""


class Database:
    def __init__(self, home: Path, url: str | None = None) -> None:
        """Open `url`, or the SQLite file in `home`, and bring it to the current format."""
        self.sqlite = not url
        self._path = home / SQLITE_FILE
        self._lock_seconds: float = LIMITS.database_lock_seconds
        self._recording: sqlite3.Connection | None = None
        self._looking: sqlite3.Connection | None = None
        self._one_look_up = threading.Lock()
        self._thread = threading.local()
        self._closed = False
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            if url:
                from skillward.store import postgresql

                self._postgresql = postgresql
                self._engine = postgresql.open_engine(url)
                self._recorders = postgresql.Recording(self._engine)
            else:
                self._engine = _sqlite(self._path)
        except OSError as error:
            raise StoreError(f"Cannot use {home}: {error.strerror}. Set SKILLWARD_HOME to another folder.") from None
        except ImportError:
            raise UsageError("PostgreSQL needs Skillward's 'postgres' extra.") from None
        self._driver_error: type[Exception] = self._engine.dialect.loaded_dbapi.Error
        plain = self._engine.url.set(drivername=self._engine.name, query={})
        self.address = plain.render_as_string() if url else f"sqlite:///{self._path}"
        """Without the password."""
        try:
            self._migrate(home)
        except BaseException:
            self.close()
            raise

    def stop_waiting(self) -> None:
        """Before closing: a thread that waits for another process's lock soon gives up, with nothing written."""
        self._lock_seconds = _CLOSING_SECONDS

    def close(self) -> None:
        self._closed = True
        if self._recording:
            self._recording.close()
            self._recording = None
        with self._one_look_up:
            if self._looking:
                self._looking.close()
                self._looking = None
        if not self.sqlite:
            self._recorders.close()
        self._engine.dispose()

    @contextmanager
    def reading(self, *, urgent: bool = False) -> Iterator[sa.Connection]:
        """Each statement sees what is committed as it starts. If `urgent`, seconds of silence count as a failure."""
        try:
            with self._engine.connect() as connection:
                driver = driver_of(connection)
                if self.sqlite:
                    self._refuse_moved(driver)
                else:
                    driver.patience = None if urgent else LIMITS.database_lock_seconds
                try:
                    yield connection
                finally:
                    if not self.sqlite:
                        driver.patience = None
                    # The thread of a cancelled call may outlast `close`, and no pool would then close its connection.
                    if self._closed or (not self.sqlite and driver.closed):
                        connection.invalidate()
        except (SQLAlchemyError, self._driver_error) as error:
            raise self._failure(error) from None
        except msgspec.DecodeError as error:  # SQLite does not check the values that it holds.
            raise damaged(error) from None

    def look_up(self, query: str, values: tuple[str, ...]) -> Any:
        """One value, or None. On SQLite this waits for no writer, and takes less than handing it to a thread would."""
        if not self.sqlite or self._closed:
            # A writer uses the connection that it has: those who wait for it may hold all of a pooler's others.
            writer = getattr(self._thread, "writer", None)
            with nullcontext(writer) if writer else self.reading() as connection:
                query = query if self.sqlite else query.replace("?", "%s")
                row = driver_of(connection).execute(query, values).fetchone()
        else:
            try:
                with self._one_look_up:
                    self._looking = self._looking or self._connect(LIMITS.database_lock_seconds)
                    row = next(iter(self._looking.execute(query, values).fetchall()), None)
            except sqlite3.Error as error:
                raise self._failure(error) from None
        return row[0] if row else None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction. On either database these run one at a time, so what one has read stays true."""
        with self._writing_any_format() as connection:
            revision_of(driver_of(connection))  # Refuses another format.
            yield connection

    @contextmanager
    def _writing_any_format(self) -> Iterator[sa.Connection]:
        with self.reading() as connection:
            if self.sqlite:
                driver = driver_of(connection)
                connection.begin()
                driver.execute("PRAGMA busy_timeout=0")
                try:
                    _patiently(driver, "BEGIN IMMEDIATE", _WRITER_PAUSE, lambda: self._lock_seconds)
                finally:
                    driver.execute(f"PRAGMA busy_timeout={LIMITS.database_lock_seconds * 1000}")
                self._refuse_moved(driver)
            else:
                connection.exec_driver_sql(self._postgresql.WRITE)
            self._thread.writer = connection
            try:
                yield connection
            finally:
                self._thread.writer = None
            connection.commit()

    def stop_recorders(self, connection: sa.Connection) -> None:
        """Within `writing`: let each `recording` finish, and hold up new ones until this transaction ends."""
        if not self.sqlite:
            connection.exec_driver_sql(self._postgresql.STOP_RECORDERS)

    @contextmanager
    def recording(self, *, wait: bool = True, asking: Sequence[str] = ()) -> Iterator[Driver]:
        """A transaction for audit records alone, during which no decision commits. For one thread at a time.

        On PostgreSQL, the queries in `asking` are sent with its start, and the driver has their `answers`.
        """
        try:
            if not self.sqlite:
                with self._recorders.transaction(asking) as remote:
                    yield remote
                return
            driver = self._recording = self._recording or self._connect(0)
            _patiently(driver, "BEGIN IMMEDIATE", _RECORDER_PAUSE if wait else None, lambda: self._lock_seconds)
            try:
                yield driver
                driver.commit()
            finally:
                driver.rollback()
        except self._driver_error as error:
            raise self._failure(error) from None

    def start_recording(self, query: str, values: Sequence[object]) -> Callable[[], float | None] | None:
        """On PostgreSQL, a whole `recording` of one statement, sent without waiting. None if it cannot be sent so.

        The function that is returned blocks until the commit, and gives the number that the query answers with, if any.
        """
        if not (answer := self._recorders.send(query, values)):
            return None

        def finish() -> float | None:
            try:
                return answer()
            except self._driver_error as error:
                raise self._failure(error) from None

        return finish

    def retire(self, connection: sa.Connection) -> None:
        """Within `writing`: make every process refuse this SQLite file, those that have it open included."""
        connection.exec_driver_sql(f"PRAGMA user_version={_MOVED}")
        connection.execute(schema.state.update().values(revision=schema.state.c.revision + 1))  # Recorders watch this.

    def _refuse_moved(self, driver: sqlite3.Connection) -> None:
        if driver.execute("PRAGMA user_version").fetchone()[0] == _MOVED:
            raise StoreError(f"{self._path} was moved to PostgreSQL. Set SKILLWARD_DATABASE_URL.", rule="moved-away")

    def _connect(self, seconds: float) -> sqlite3.Connection:
        driver = sqlite3.connect(self._path, timeout=seconds, isolation_level=None, check_same_thread=False)
        _configure_sqlite(driver, None)
        return driver

    def _failure(self, error: Exception) -> StoreError:
        cause = error.orig if isinstance(error, DBAPIError) else error
        detail = f"{self.address}: " + str(cause).partition("\n")[0]
        if is_corruption(cause):
            return damaged(detail)
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        return StoreError(f"The database cannot be used. {_REMEDIES.get(code, '')}".rstrip(), detail=detail)

    def _migrate(self, home: Path) -> None:
        with self.reading() as connection:
            if _version(connection) == schema.VERSION:
                return
        from alembic import command, config, util  # Slow to import, and needed once for each format.

        settings = config.Config()
        settings.set_main_option("script_location", "skillward.store:migrations")
        with _ALEMBIC, self._writing_any_format() as connection:
            settings.attributes |= {"connection": connection, "home": home}
            self.stop_recorders(connection)
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise _other_format(_version(connection)) from None
            except (ValueError, TypeError, LookupError) as error:
                raise damaged(f"a stored value cannot be migrated: {error!r:.200}") from None
            except OSError as error:
                raise StoreError(f"Cannot read {error.filename}: {error.strerror}. Nothing was migrated.") from None
        for folder in home.glob(f"cache/*-{'[0-9a-f]' * 16}"):  # Where format 0001 kept what is now held.
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            (home / "cache").rmdir()


def revision_of(driver: Driver) -> int:
    """Every delivery and decision asks for this, so a running process notices here that the format has changed."""
    return revision_in(driver.execute(REVISION_AND_FORMAT).fetchone())


def revision_in(row: Sequence[Any] | None) -> int:
    """From the answer to `REVISION_AND_FORMAT`."""
    if not row or not isinstance(row[0], int):
        raise damaged("it has no revision number")
    if row[1] != schema.VERSION:
        raise _other_format(row[1])
    return row[0]


def _other_format(found: object) -> StoreError:
    message = f"The database has format {found}, and this Skillward knows {schema.VERSION}. Upgrade Skillward."
    return StoreError(message, rule="newer-format")


def driver_of(connection: sa.Connection) -> Driver:
    return connection.connection.driver_connection


def is_corruption(error: BaseException | None) -> bool:
    """Of either driver's errors. The two states are PostgreSQL's for corrupt data and a corrupt index."""
    in_sqlite = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    return in_sqlite or getattr(error, "sqlstate", None) in ("XX001", "XX002")


def damaged(detail: object) -> StoreError:
    return StoreError("The database is damaged. Restore it from a backup.", detail=str(detail))


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _sqlite(path: Path) -> sa.Engine:
    with _CREATING:  # Closing any descriptor of a file drops all of this process's locks on it.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # SQLite's own files take this one's mode.
    arguments = {"timeout": LIMITS.database_lock_seconds, "isolation_level": None}
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args=arguments, max_overflow=-1)
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(driver: sqlite3.Connection, _record: Any) -> None:
    # Switching a new file to WAL does not wait for another process that is doing the same.
    for setting in ("journal_mode=WAL", *_DURABLE, "foreign_keys=ON", "secure_delete=ON"):
        _patiently(driver, f"PRAGMA {setting}", _RECORDER_PAUSE)


def _patiently(
    driver: sqlite3.Connection,
    statement: str,
    pause: float | None,
    seconds: Callable[[], float] = lambda: LIMITS.database_lock_seconds,
) -> None:
    """Run a statement that needs a lock. After a second the holder is no recorder, and we ask less often."""
    started = time.monotonic()
    while True:
        try:
            driver.execute(statement).close()
            return
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - started
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > seconds():
                raise
            if pause is None:
                raise Busy from None
            time.sleep(pause if waited < 1 else pause * 10)
