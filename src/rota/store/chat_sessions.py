"""Queries on chat platform sessions, which any server can lease. `door` holds the scheme name."""

from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from rota.domain.destinations import list_chat_schemes
from rota.domain.records import Notice, NoticeKind
from rota.store.tables import TASK_IS_LIVE, notices, sessions, tasks
from rota.store.tx import Tx

INACTIVITY_TIMEOUT = timedelta(hours=24)  # a session closes this long after its last user message

_IS_OPEN = sessions.c.closed == sa.false()
_IS_UNLEASED = sessions.c.worker.is_(None)
_HAS_WORK = (
    sessions.c.turn.is_not(None)
    | sa.exists().where(notices.c.holder == sessions.c.id, notices.c.kind != NoticeKind.NOTE)
    | sa.exists().where(tasks.c.holder == sessions.c.id, sa.text(TASK_IS_LIVE))
)


def _has_notice(*kinds: NoticeKind) -> sa.ColumnElement[bool]:
    return sessions.c.id.in_(sa.select(notices.c.holder).where(notices.c.kind.in_(kinds)))


_UNLEASED = sa.select(sessions.c.id).where(sessions.c.door == sa.bindparam("scheme"), _IS_UNLEASED)
_UNLEASED_WITH_WORK = sa.union(
    _UNLEASED.where(_IS_OPEN, _HAS_WORK),
    _UNLEASED.where(_has_notice(NoticeKind.MESSAGE, NoticeKind.ARRIVAL)),
)
_LEASED_WITH_ARRIVALS = sa.select(sessions.c.id).where(
    sessions.c.worker == sa.bindparam("worker"), _has_notice(NoticeKind.ARRIVAL)
)
_SELECT_ARRIVALS = (
    notices.select()
    .where(notices.c.holder == sa.bindparam("session_id"), notices.c.kind == NoticeKind.ARRIVAL)
    .order_by(notices.c.position)
    .limit(100)
)


def list_arrivals(tx: Tx, session_id: str) -> list[Notice]:
    """List the oldest 100 arrival notices of `session_id`, which its frontend handles."""
    return tx.fetch_all(Notice, _SELECT_ARRIVALS, {"session_id": session_id})


def list_pending_sessions(
    tx: Tx, scheme: str, worker_id: str
) -> tuple[Sequence[str], Sequence[str]]:
    """Return two lists of the ids of sessions that need processing.

    The first has the unleased sessions of `scheme` with pending work. The second has the sessions
    leased to `worker_id` that have arrival notices.
    """
    return (
        tx.execute(_UNLEASED_WITH_WORK, {"scheme": scheme}).scalars().all(),
        tx.execute(_LEASED_WITH_ARRIVALS, {"worker": worker_id}).scalars().all(),
    )


def close_inactive_sessions(tx: Tx) -> None:
    """Close the unleased chat sessions that exceed INACTIVITY_TIMEOUT and have no pending work."""
    is_chat = sessions.c.door.in_([scheme.name for scheme in list_chat_schemes()])
    is_inactive = sessions.c.heard_at < tx.now - INACTIVITY_TIMEOUT
    query = sessions.update().where(is_chat, _IS_OPEN, _IS_UNLEASED, is_inactive, ~_HAS_WORK)
    tx.execute(query, {"closed": True})
