"""Alembic runs this. `schema.py` gives it a connection that is already in a transaction."""

from alembic import context

from toolrelay.history.archive.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
