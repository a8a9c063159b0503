"""Run migrations inside the transaction that `Database` holds, so that they are applied whole or not at all."""

from alembic import context

connection = context.config.attributes["connection"]
context.configure(connection=connection, transactional_ddl=True)
context.run_migrations()
# A process of an earlier release watches only this number. It reads the tables again, fails, and delivers nothing.
connection.exec_driver_sql("UPDATE state SET revision = revision + 1")
