"""Group commit for SQLite, which has one writer. Queued writes share one commit and one fsync."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from rota.common.clock import Clock
from rota.store.tx import OUTAGE_ERRORS, Tx

RunTransaction = Callable[[Callable[[Tx], None]], object]

MAX_BATCH_SECONDS = 0.02  # bounds the latency of a batch's first write, which waits for its last


@dataclass
class _PendingWrite:
    callback: Callable[[Tx], Any]
    future: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: Exception | None = None

    def execute_in_savepoint(self, tx: Tx) -> None:
        """Run `callback` in a savepoint of `tx`, and store its result or its exception.

        An exception rolls back only this write. An outage error propagates, because it may have
        rolled back the whole transaction.
        """
        tx.connection.exec_driver_sql("SAVEPOINT write")
        try:
            self.result = self.callback(tx)
        except OUTAGE_ERRORS:
            raise
        except Exception as error:
            tx.connection.exec_driver_sql("ROLLBACK TO write")
            self.error = error


class WriteBatcher:
    def __init__(self, executor: ThreadPoolExecutor, clock: Clock) -> None:
        self._executor = executor
        self._clock = clock
        self._pending_writes: deque[_PendingWrite] = deque()

    def submit_write[T](
        self, run_transaction: RunTransaction, callback: Callable[[Tx], T]
    ) -> Future[T]:
        """Queue `callback` for a batch that `run_transaction` commits.

        Return a future that resolves with the result of `callback` after the commit.
        """
        self._pending_writes.append(write := _PendingWrite(callback))
        self._executor.submit(self._commit_batch, run_transaction)
        return write.future

    def _dequeue_writes(self) -> Iterator[_PendingWrite]:
        """Pop and yield the pending writes in order, skipping those that were cancelled."""
        while self._pending_writes:
            if (write := self._pending_writes.popleft()).future.set_running_or_notify_cancel():
                yield write

    def _commit_batch(self, run_transaction: RunTransaction) -> None:
        """Execute pending writes in one call of `run_transaction`, then resolve their futures."""
        first_write = next(self._dequeue_writes(), None)
        if not first_write:  # an earlier batch included the write
            return
        batch = [first_write]

        def execute_batch(tx: Tx) -> None:
            deadline = time.monotonic() + MAX_BATCH_SECONDS
            for write in batch:
                write.execute_in_savepoint(replace(tx, now=self._clock.now()))
                if time.monotonic() < deadline:
                    batch.extend(islice(self._dequeue_writes(), 1))

        batch_error = None
        try:
            run_transaction(execute_batch)
        except Exception as error:
            batch_error = error
        # Resolve futures only after the commit: even an error can depend on an earlier write.
        for write in batch:
            if write_error := batch_error or write.error:
                write.future.set_exception(write_error)
            else:
                write.future.set_result(write.result)
