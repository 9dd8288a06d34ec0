"""A session's durable queue. User messages and task events are both queued as notices."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from rota.agent.tasks import notices
from rota.common.errors import BadInput
from rota.domain.records import OPERATOR, Notice, NoticeKind
from rota.domain.transcript_entries import sanitize_json
from rota.store import sessions, tasks
from rota.store.tx import Tx

MAX_MESSAGE_CHARS = 100_000


def enqueue_message(
    tx: Tx, /, session_id: str, text: str, sender: str = OPERATOR, **metadata: Any
) -> None:
    """Enqueue `text` from `sender`, with `metadata`, as a user message for `session_id`.

    The caller need not hold the session's lease. Raise BadInput if `text` exceeds
    MAX_MESSAGE_CHARS.
    """
    if len(text) > MAX_MESSAGE_CHARS:
        raise BadInput(
            f"The message has {len(text):,} characters; the maximum is {MAX_MESSAGE_CHARS:,}. "
            "Put it in a file."
        )
    message = Notice(
        holder=session_id,
        kind=NoticeKind.MESSAGE,
        sender=sender,
        text=sanitize_json(text),
        detail=metadata,
    )
    tasks.insert_notice(tx, message)
    sessions.update_session(tx, session_id, heard_at=tx.now)


def select_turn_notices(pending: Sequence[Notice]) -> list[Notice]:
    """Return the `pending` notices that the next turn consumes, or [] if none starts a turn.

    A turn acts for one user, so it takes only the leading notices of one sender, in order.
    """
    notes = [notice for notice in pending if notice.kind == NoticeKind.NOTE]
    triggers = [
        notice for notice in pending if notice.kind not in (NoticeKind.NOTE, NoticeKind.ARRIVAL)
    ]
    # A monitor can emit faster than a model replies, so user messages go ahead of a backlog.
    if notices.select_batch(triggers) != triggers:
        triggers.sort(key=lambda notice: notice.kind != NoticeKind.MESSAGE)
    same_sender = list(takewhile(lambda notice: notice.sender == triggers[0].sender, triggers))
    return [*notes, *notices.select_batch(same_sender)] if same_sender else []


def has_pending_turn(tx: Tx, session_id: str) -> bool:
    """Return whether `session_id` has an unfinished turn, or a notice that will start one."""
    # Read in this order, because one commit consumes the notices and stores their turn.
    if select_turn_notices(tasks.list_pending_notices(tx, session_id)):
        return True
    record = sessions.get_session(tx, session_id)
    return bool(record and record.turn)
