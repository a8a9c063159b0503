import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.schema import CreateIndex

from skillward.errors import StoreError
from skillward.store import schema
from skillward.store.database import Database
from skillward.store.store import Store

OPEN = """
import pathlib, sys, alembic.command
from skillward.store.store import Store
print(flush=True); sys.stdin.read()
print(Store(pathlib.Path(sys.argv[1]), sys.argv[2]).secret().hex())
"""


@pytest.mark.filterwarnings("ignore:.*expression-based index")  # SQLite cannot reflect one; see the next test.
def test_the_migrated_schema_is_the_declared_one(store):
    with store.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.VERSION


def test_the_migrated_indexes_are_the_declared_ones(home):
    query = "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
    with closing(Database(home)) as database, database.reading() as connection:
        indexes = [index for table in schema.metadata.sorted_tables for index in table.indexes]
        declared = {str(CreateIndex(index).compile(connection)) for index in indexes}
        assert set(connection.exec_driver_sql(query).scalars()) == declared


def test_processes_that_open_a_new_database_at_once_migrate_it_once(home, database_url):
    command = [sys.executable, "-c", OPEN, home, database_url or ""]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        secrets = set(pool.map(lambda process: process.communicate()[0], processes))
    assert [process.returncode for process in processes] == [0] * 3
    assert len(secrets) == 1


def test_threads_may_migrate_different_databases_at_once(tmp_path):
    def secret(number):
        store = Store(tmp_path / str(number))
        with closing(store.database):
            return store.secret()

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(secret, range(6)))) == 6


def test_a_newer_format_is_refused_and_left_alone(store, home, database_url):
    with store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match=r"format 9999.*Upgrade Skillward"):
        Database(home, database_url)
    with store.database.reading() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "9999"


def test_a_file_that_is_no_database_gets_a_message(home):
    home.mkdir()
    (home / "skillward.db").write_text("Not a database. " * 100)
    with pytest.raises(StoreError) as caught:
        Database(home)
    assert "not a database" in caught.value.for_people()
