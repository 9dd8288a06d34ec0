"""A session's replies, which are queued in the outbox in the caller's transaction."""

from collections.abc import Sequence

from rota.common.text import truncate_middle
from rota.domain.destinations import INBOX, Destination
from rota.domain.records import (
    MAX_REPORT_CHARS,
    Delivery,
    DeliveryKind,
    File,
    generate_id,
    get_dm_destination,
)
from rota.slack.client import Json
from rota.store import deliveries
from rota.store.tx import Tx


def queue_reply(
    tx: Tx,
    session_id: str,
    destination: Destination,
    text: str,
    requester: str | None = None,
    blocks: list[Json] | None = None,
    files: Sequence[File] = (),
    id_suffix: str | None = None,
) -> None:
    """Queue `text`, `blocks` and `files` for delivery to `destination`.

    If a post to a channel fails, `requester` is alerted by DM. The delivery id is `session_id`
    followed by `id_suffix` or a generated id, so that the session can identify its posts in a
    thread's history.
    """
    reply = Delivery(
        id=session_id + (id_suffix or generate_id()),
        kind=DeliveryKind.REPLY,
        destination=destination,
        alert=get_dm_destination(requester)
        if requester and destination.kind == "channel"
        else INBOX,
        content=truncate_middle(text, MAX_REPORT_CHARS),
        blocks=blocks,
        created_at=tx.now,
        queued_at=tx.now,
    )
    deliveries.insert_delivery(tx, reply, files)
