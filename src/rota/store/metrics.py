"""Queries for `/metrics`. Each reads only live or recent rows, never the full history."""

from collections import Counter
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from rota.domain.records import Trigger
from rota.domain.views import MetricsSnapshot
from rota.store import schedules, view_queries
from rota.store.tables import (
    DELIVERY_IS_PENDING,
    REPORT_IS_UNDELIVERED,
    RUN_IS_LIVE,
    deliveries,
    incidents,
    runs,
)
from rota.store.tx import Tx

RECENT_WINDOW = timedelta(hours=1)


def read_metrics(tx: Tx) -> MetricsSnapshot:
    is_recent = runs.c.scheduled_for > tx.now - RECENT_WINDOW
    delay = sa.type_coerce(runs.c.started_at - runs.c.scheduled_for, sa.BigInteger)
    max_delay_query = sa.select(sa.func.max(delay)).where(is_recent, runs.c.trigger == Trigger.SLOT)
    return MetricsSnapshot(
        live_runs=count_by_value(tx, runs.c.status, sa.text(RUN_IS_LIVE)),
        recent_runs=count_by_value(
            tx, runs.c.status, is_recent & (runs.c.trigger != Trigger.REHEARSAL)
        ),
        recent_deliveries=count_by_value(
            tx, deliveries.c.status, deliveries.c.created_at > tx.now - RECENT_WINDOW
        ),
        pending_deliveries=count_rows(tx, deliveries, sa.text(DELIVERY_IS_PENDING)),
        undelivered_reports=count_rows(tx, deliveries, sa.text(REPORT_IS_UNDELIVERED)),
        open_incidents=count_rows(tx, incidents),
        scheduler_lag_seconds=max(
            (tx.now - (schedules.get_earliest_slot(tx) or tx.now)).total_seconds(), 0
        ),
        max_lateness_seconds=(tx.execute(max_delay_query).scalar() or 0) / 1e6,
        spent_today=view_queries.sum_usage(tx, f"{tx.now:%F}", ("model",)),
    )


def count_rows(tx: Tx, table: sa.Table, *conditions: Any) -> int:
    return (
        tx.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar() or 0
    )


def count_by_value(tx: Tx, column: sa.ColumnElement[Any], *conditions: Any) -> Counter[Any]:
    """Count the rows that match `conditions`, grouped by the value of `column`."""
    query = sa.select(column.label("value"), sa.func.count().label("total")).where(*conditions)
    return Counter({row.value: row.total for row in tx.execute(query.group_by(column))})
