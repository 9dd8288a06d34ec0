"""Queries on the Slack messages that were addressed to Rota."""

from collections.abc import Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa

from rota.domain.records import MessageStatus, StoredSession
from rota.store.tables import HAS_ACTION_TOKEN
from rota.store.tables import slack_messages as messages
from rota.store.tx import Tx

FRONTEND_NAME = "slack"
RATE_LIMIT_WINDOW = timedelta(hours=1)
ACTION_TOKEN_TTL = timedelta(hours=1)

_HAS_TOKEN = sa.text(HAS_ACTION_TOKEN)
_SELECT_STATUS = sa.select(messages.c.fate).where(messages.c.key == sa.bindparam("key"))


def insert_message(
    tx: Tx, key: str, session: StoredSession, ts: str, sender: str, action_token: str | None
) -> bool:
    """Insert the message `key` from `sender`, with the Slack timestamp `ts`, into `session`.

    Return False if the message is a duplicate. A duplicate can carry an `action_token` that the
    original lacked, which is then saved.
    """
    values: dict[str, object] = {"key": key, "session_id": session.id, "ts": ts, "sender": sender}
    values |= {"fate": MessageStatus.WAITING, "action_token": action_token, "received_at": tx.now}
    if tx.execute(tx.build_insert_or_ignore(messages).returning(messages.c.key), values).first():
        return True
    if action_token:
        conditions = (
            messages.c.key == key,
            messages.c.fate.in_([MessageStatus.WAITING, MessageStatus.ENQUEUED]),
        )
        tx.execute(messages.update().where(*conditions), {"action_token": action_token})
    return False


def get_message_status(tx: Tx, key: str) -> MessageStatus | None:
    status: MessageStatus | None = tx.execute(_SELECT_STATUS, {"key": key}).scalar()
    return status


def set_message_status(tx: Tx, key: str, status: MessageStatus) -> None:
    """Set the `status` of the message `key`. Any status but ENQUEUED deletes its action token."""
    cleared_token = {} if status == MessageStatus.ENQUEUED else {"action_token": None}
    tx.execute(messages.update().where(messages.c.key == key), {"fate": status, **cleared_token})


def count_recent_messages(tx: Tx, sender: str) -> int:
    """Count the accepted messages of `sender` within RATE_LIMIT_WINDOW.

    A lock keeps the count valid until the commit.
    """
    tx.acquire_lock(f"messages/{sender}")
    query = sa.select(sa.func.count()).where(
        messages.c.sender == sender,
        messages.c.received_at > tx.now - RATE_LIMIT_WINDOW,
        messages.c.fate.in_([MessageStatus.ENQUEUED, MessageStatus.EXECUTED]),
    )
    return tx.execute(query).scalar() or 0


def get_last_enqueued_ts(
    tx: Tx, session_id: str, before_ts: str, sender: str | None = None
) -> str | None:
    """Return the `ts` of the last enqueued message of `session_id` before `before_ts`, or None.

    If `sender` is set, consider only that user's messages.
    """
    query = sa.select(sa.func.max(messages.c.ts)).where(
        messages.c.session_id == session_id,
        messages.c.ts < before_ts,
        messages.c.fate == MessageStatus.ENQUEUED,
    )
    ts: str | None = tx.execute(
        query.where(messages.c.sender == sender) if sender else query
    ).scalar()
    return ts


def get_first_sender(tx: Tx, session_id: str) -> str:
    """Return the sender of the first message of `session_id`."""
    query = sa.select(messages.c.sender).where(messages.c.session_id == session_id)
    sender: str = tx.execute(query.order_by(messages.c.ts).limit(1)).scalar_one()
    return sender


def list_known_timestamps(tx: Tx, session_id: str, timestamps: Collection[str]) -> Sequence[str]:
    """Return the subset of `timestamps` that have a stored message in `session_id`."""
    conditions = (messages.c.session_id == session_id, messages.c.ts.in_(timestamps))
    return tx.execute(sa.select(messages.c.ts).where(*conditions)).scalars().all()


def get_action_token(tx: Tx, session_id: str, sender: str) -> str | None:
    """Return the latest action token of `sender` in `session_id`, or None."""
    conditions = (messages.c.session_id == session_id, messages.c.sender == sender, _HAS_TOKEN)
    query = sa.select(messages.c.action_token).where(*conditions).order_by(messages.c.ts.desc())
    token: str | None = tx.execute(query).scalar()
    return token


def drop_action_tokens(tx: Tx, session_id: str, max_ts: str) -> None:
    """Delete the action tokens of the messages of `session_id` up to and including `max_ts`."""
    conditions = (messages.c.session_id == session_id, messages.c.ts <= max_ts, _HAS_TOKEN)
    tx.execute(messages.update().where(*conditions), {"action_token": None})


def drop_stale_action_tokens(tx: Tx) -> None:
    """Delete the action tokens that no turn used within ACTION_TOKEN_TTL."""
    conditions = (_HAS_TOKEN, messages.c.received_at < tx.now - ACTION_TOKEN_TTL)
    tx.execute(messages.update().where(*conditions), {"action_token": None})
