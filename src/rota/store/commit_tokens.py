"""Idempotent writes for Postgres, where the acknowledgement of a commit can be lost.

Each write saves a unique token in its transaction, so that a retry can detect whether an earlier
attempt committed.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import sqlalchemy as sa
lazy from sqlalchemy.dialects import postgresql

from rota.domain.records import generate_id
from rota.store.tables import receipts
from rota.store.tx import Tx

# A write stops waiting for a lock after this timeout, and retries. Otherwise each waiting
# transaction of a frozen worker would acquire the lock in turn, and block the other workers.
LOCK_TIMEOUT = "2s"


class CommitTokens:
    def __init__(self) -> None:
        self._idle_writer_ids: list[str] = []  # reused to bound the table: each has one row

    @contextmanager
    def make_idempotent[T](self, callback: Callable[[Tx], T]) -> Iterator[Callable[[Tx], T]]:
        """Yield a wrapper of `callback` that commits at most once, however often it is retried."""
        writer_id = self._idle_writer_ids.pop() if self._idle_writer_ids else generate_id()
        token = generate_id()
        attempts: list[tuple[T, set[str]]] = []

        def execute_once(tx: Tx) -> T:
            if _save_token(tx, writer_id, token):
                attempts.append((callback(tx), tx.topics))
            result, tx.topics = attempts[-1]
            return result

        is_reusable = True
        try:
            yield execute_once
        except asyncio.CancelledError:
            is_reusable = False  # its thread may still write the token
            raise
        finally:
            if is_reusable:
                self._idle_writer_ids.append(writer_id)


@cache
def _build_token_upsert() -> sa.Executable:
    """Build the upsert that saves a token, and that returns a row only if the token is new."""
    insert = postgresql.insert(receipts)
    upsert = insert.on_conflict_do_update(
        index_elements=[receipts.c.writer],
        set_={"token": insert.excluded.token, "used_at": insert.excluded.used_at},
        where=receipts.c.token != insert.excluded.token,
    )
    set_lock_timeout = sa.func.set_config("lock_timeout", sa.bindparam("lock_timeout"), True)
    statement: sa.Executable = upsert.returning(set_lock_timeout)  # saves a round trip
    return statement


def _save_token(tx: Tx, writer_id: str, token: str) -> bool:
    """Save `token` for `writer_id`. Return False if an earlier attempt committed the token."""
    parameters = {
        "writer": writer_id,
        "token": token,
        "used_at": tx.now,
        "lock_timeout": LOCK_TIMEOUT,
    }
    return bool(tx.execute(_build_token_upsert(), parameters).first())
