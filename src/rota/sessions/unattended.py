"""Sessions that take no turns: an external agent calls their tools and reads their notices."""

import asyncio
from contextlib import suppress
from functools import partial

from rota.agent.tasks import notices
from rota.domain.records import OPERATOR, Notice, NoticeKind
from rota.sessions.frontend import Frontend, OutgoingMessage
from rota.sessions.tool_context import SessionToolContext
from rota.store import tasks
from rota.store.tx import Tx


class UnattendedFrontend(Frontend):
    """A frontend that enqueues each posted message as a notice for an external agent."""

    is_attended = False
    session_id = ""  # set once the session is open

    def __init__(self) -> None:
        self._lock = asyncio.Lock()  # tool calls are concurrent, and each notice is returned once

    def post_message(self, tx: Tx, message: OutgoingMessage) -> None:
        """Enqueue the full text of `message` as an event notice.

        A task's end notice would truncate a report.
        """
        notice = Notice(
            holder=self.session_id, kind=NoticeKind.EVENT, sender=OPERATOR, text=message.text
        )
        tasks.insert_notice(tx, notice)

    async def consume_notices(self, context: SessionToolContext) -> str:
        """Dequeue the session's next batch of notices, and return its text ("" if empty)."""
        async with self._lock:
            batch = notices.select_batch(
                await context.dependencies.db.read(tasks.list_pending_notices, self.session_id)
            )
            if batch:
                await context.transcript.commit(partial(tasks.delete_notices, consumed=batch))
        return notices.format_notices(batch)


async def wait_for_notices(context: SessionToolContext, timeout_seconds: float) -> None:
    """Wait up to `timeout_seconds` until the session has a pending notice or no running task."""
    db = context.dependencies.db
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            async for _ in db.watch(tasks.get_notice_topic(context.session_id)):
                if not context.tasks.running_tasks:
                    return
                if await db.read(tasks.list_pending_notices, context.session_id):
                    return
