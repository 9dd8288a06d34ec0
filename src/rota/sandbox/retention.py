"""Retention of workspaces: deletes those that are idle and no longer in use."""

from rota.domain.settings import Settings
from rota.sandbox import workspace
from rota.store import retention
from rota.store.db import Database


async def remove_idle_workspaces(db: Database, settings: Settings) -> None:
    """Delete each idle workspace in `settings.home` that no schedule or session in `db` uses."""
    for directory in list(
        workspace.list_idle_workspaces(settings.ensure_directory("workspaces"), db.clock.now())
    ):
        if not await db.read(retention.is_workspace_in_use, directory.name):
            await workspace.remove_directory(directory)
