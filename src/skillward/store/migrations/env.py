"""Run migrations inside the transaction that `Database` holds, so that one is applied whole or not at all."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
