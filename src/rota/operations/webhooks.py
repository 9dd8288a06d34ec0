"""Operations on a schedule's webhook: managing its secret, and accepting its events."""

import hmac
import secrets
from hashlib import sha256
from urllib.parse import quote

from rota.common.errors import BadInput, NotFoundError
from rota.domain.records import Run
from rota.domain.views import HookView, ScheduleView
from rota.operations.caller import Caller
from rota.operations.permissions import load_schedule
from rota.store import schedules, view_queries, webhooks
from rota.store.tx import Tx
from rota.triggers.webhooks import accept_event


async def create_webhook(caller: Caller, name: str, *, rotate: bool = False) -> HookView:
    """Create a webhook for the schedule `name`, and return its path and secret.

    If the schedule already has a webhook, `rotate` replaces its secret. Without `rotate`, raise
    BadInput.
    """
    caller.require_operator()
    secret = f"rota_hook_{secrets.token_urlsafe(32)}"

    def store_secret(tx: Tx) -> HookView:
        schedule = load_schedule(tx, caller, name, lock=True)
        if webhooks.get_secret_hash(tx, schedule.id) and not rotate:
            raise BadInput(
                f"{schedule.name} has a webhook already, and its secret cannot be shown again. "
                "Rotate it to get a new one."
            )
        webhooks.save_secret_hash(tx, schedule.id, _hash_secret(secret))
        path = f"/hooks/{quote(schedule.name)}"
        return HookView(schedule=schedule.name, path=path, secret=secret)

    return await caller.write(store_secret)


async def remove_webhook(caller: Caller, name: str) -> ScheduleView:
    """Delete the webhook of the schedule `name`, and return the schedule's view.

    Raise NotFoundError if the schedule has no webhook.
    """
    caller.require_operator()

    def delete_secret(tx: Tx) -> ScheduleView:
        schedule = load_schedule(tx, caller, name, lock=True)
        if not webhooks.delete_webhook(tx, schedule.id):
            raise NotFoundError(f"{schedule.name} has no webhook.")
        return view_queries.get_schedule_view(tx, schedule.id)

    return await caller.write(delete_secret)


async def authenticate_webhook(caller: Caller, name: str, secret: str) -> str | None:
    """Return the id of the schedule `name` if `secret` matches its webhook secret, or else None."""

    def compare_secret(tx: Tx) -> str | None:
        schedule = schedules.find_schedule(tx, name)
        if schedule and (stored_hash := webhooks.get_secret_hash(tx, schedule.id)):
            return schedule.id if hmac.compare_digest(stored_hash, _hash_secret(secret)) else None
        return None

    return await caller.read(compare_secret)


async def accept_webhook_event(
    caller: Caller, schedule_id: str, payload: str, idempotency_key: str | None
) -> tuple[Run, bool]:
    """Create a run of `schedule_id` with `payload`, and return the run and whether it is new.

    A repeated event with the same `idempotency_key` returns the existing run.
    """
    caller.require_operator()
    return await caller.write(
        lambda tx: accept_event(
            tx, load_schedule(tx, caller, schedule_id, lock=True), payload, idempotency_key
        )
    )


def _hash_secret(secret: str) -> str:
    """Return the SHA-256 hex digest of `secret`.

    A generated secret has 256 random bits, so it needs no salt or key stretching.
    """
    return sha256(secret.encode(errors="surrogatepass")).hexdigest()
