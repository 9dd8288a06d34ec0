"""The webhook trigger. Each accepted event is a run, and a schedule's events run in order."""

import math
from datetime import datetime, timedelta
from hashlib import sha256

from rota.common.errors import ConflictError, RateLimitError
from rota.domain.records import Run, Schedule, ScheduleState, Trigger, derive_id, generate_id
from rota.runs.creation import RunRequest, create_run
from rota.store import runs, webhooks
from rota.store.tx import Tx

MAX_EVENTS_PER_MINUTE = 60
MAX_BACKLOG_RUNS = 100
_MINUTE = timedelta(minutes=1)


def accept_event(
    tx: Tx, schedule: Schedule, payload: str, idempotency_key: str | None
) -> tuple[Run, bool]:
    """Create a run of the locked `schedule` with `payload`. Return the run and whether it is new.

    The run's id derives from `idempotency_key`, so a repeated event cannot create a second run.
    Raise ConflictError if the key was used with another payload, or if the schedule is paused or
    cancelled.
    """
    run_id = generate_id()
    if idempotency_key:
        scoped_key = f"{schedule.id} {idempotency_key}".encode(errors="surrogatepass")
        run_id = derive_id(sha256(scoped_key).digest())
    for existing_run in runs.find_runs_by_prefix(tx, run_id):
        if existing_run.payload != payload:
            raise ConflictError(
                "The Idempotency-Key was already used with a different request body. "
                "Use a unique key for each event."
            )
        return existing_run, False
    if schedule.state in (ScheduleState.PAUSED, ScheduleState.CANCELLED):
        raise ConflictError(f"{schedule.name} is {schedule.state}, so the event was not accepted.")
    request = RunRequest(Trigger.WEBHOOK, _assign_arrival_time(tx, schedule), run_id, payload)
    return create_run(tx, schedule, request), True


def _assign_arrival_time(tx: Tx, schedule: Schedule) -> datetime:
    """Return an arrival time later than those of the earlier events of `schedule`.

    A unique index allows one run for each instant, and the clock can move backwards. Raise
    RateLimitError if the schedule has reached its event rate limit or its backlog limit.
    """
    arrival_times = webhooks.list_arrival_times(tx, schedule.id, tx.now - _MINUTE)
    if len(arrival_times) >= MAX_EVENTS_PER_MINUTE:
        retry_after = math.ceil((arrival_times[0] + _MINUTE - tx.now).total_seconds())
        raise RateLimitError(
            f"{schedule.name} takes at most {MAX_EVENTS_PER_MINUTE} events a minute.", retry_after
        )
    if webhooks.count_backlog(tx, schedule.id) >= MAX_BACKLOG_RUNS:
        raise RateLimitError(
            f"{schedule.name} has reached the maximum of {MAX_BACKLOG_RUNS} unfinished runs. "
            "Retry later.",
            60,
        )
    return max(tx.now, arrival_times[-1] + timedelta(microseconds=1)) if arrival_times else tx.now
