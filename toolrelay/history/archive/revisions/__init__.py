"""Alembic's environment, and a revision for each change to the tables."""
