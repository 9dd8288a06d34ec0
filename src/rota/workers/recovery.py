"""The release of a worker's leases and charges when it exits or is detected as dead."""

from collections.abc import Awaitable, Callable

from rota.common.logs import log
from rota.store import leases, ledger, runs, workers
from rota.store.db import Database
from rota.store.tx import Tx
from rota.store.workers import HEARTBEAT_TIMEOUT, Heartbeat

type RequeueRuns = Callable[[str], Awaitable[None]]  # takes a dead worker's id


def release_worker(tx: Tx, worker_id: str) -> None:
    """Cancel the local runs of `worker_id`, settle its charges and release its leases.

    Its queued runs stay leased until another worker acquires them. Otherwise a live worker that was
    wrongly declared dead would complete their workflows, and no worker would finish the runs.
    """
    runs.cancel_local_runs(tx, worker_id)
    ledger.settle_abandoned_charges(tx, worker=worker_id)
    leases.release_worker_leases(tx, worker_id)


async def recover_worker(
    db: Database, heartbeat: Heartbeat, requeue_runs: RequeueRuns | None
) -> bool:
    """Release the dead worker of `heartbeat`, requeue its runs and delete the heartbeat.

    Return whether recovery completed. If the worker was a server and `requeue_runs` is None, keep
    the heartbeat for another server to recover, and return False.
    """
    await db.write(release_worker, heartbeat.id)
    if heartbeat.serves:
        if not requeue_runs:
            return False
        await requeue_runs(heartbeat.id)
        log.info("took over from a worker", worker=heartbeat.id)
    await db.write(workers.delete_heartbeat, heartbeat)
    return True


async def register_unknown_workers(db: Database) -> None:
    """Periodically insert a heartbeat for each lease owner that lacks one, so it can time out."""
    while True:
        await db.clock.sleep(3 * HEARTBEAT_TIMEOUT.total_seconds())
        await db.write(workers.insert_unknown_workers)
