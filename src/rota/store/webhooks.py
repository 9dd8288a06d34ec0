"""Queries on webhook secrets, and on the runs of accepted webhook events."""

from datetime import datetime

import sqlalchemy as sa

from rota.domain.records import Trigger
from rota.store.metrics import count_rows
from rota.store.tables import RUN_IS_LIVE, hooks, runs
from rota.store.tx import Tx


def get_secret_hash(tx: Tx, schedule_id: str) -> str | None:
    query = sa.select(hooks.c.secret_hash).where(hooks.c.schedule_id == schedule_id)
    return tx.execute(query).scalar()


def save_secret_hash(tx: Tx, schedule_id: str, secret_hash: str) -> None:
    values = {"schedule_id": schedule_id, "secret_hash": secret_hash, "created_at": tx.now}
    tx.execute(tx.build_upsert(hooks), values)


def delete_webhook(tx: Tx, schedule_id: str) -> bool:
    """Delete the webhook of `schedule_id`, and return whether it existed."""
    return bool(tx.execute(hooks.delete().where(hooks.c.schedule_id == schedule_id)).rowcount)


def list_arrival_times(tx: Tx, schedule_id: str, since: datetime) -> list[datetime]:
    """List the times of the webhook events of `schedule_id` after `since`, oldest first."""
    query = sa.select(runs.c.scheduled_for).where(
        runs.c.schedule_id == schedule_id,
        runs.c.scheduled_for > since,
        runs.c.trigger == Trigger.WEBHOOK,
    )
    return list(tx.execute(query.order_by(runs.c.scheduled_for)).scalars())


def count_backlog(tx: Tx, schedule_id: str) -> int:
    """Count the queued and running runs of `schedule_id`."""
    return count_rows(tx, runs, sa.text(RUN_IS_LIVE), runs.c.schedule_id == schedule_id)
