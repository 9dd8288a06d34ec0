"""Alembic's entry point. The caller supplies a connection that holds the migration lock."""

from alembic import context

from rota.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table="rota_version",
)
context.run_migrations()
