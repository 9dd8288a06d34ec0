"""Exactly-once delivery of notices: each is deleted in the commit that adds it to a transcript."""

from collections.abc import Sequence
from functools import partial

from rota.agent.prompts import quote_as_data
from rota.agent.tasks.supervisor import TaskSupervisor
from rota.agent.transcript import Transcript
from rota.domain.records import Notice, NoticeKind
from rota.domain.transcript_entries import UserMessage
from rota.store import tasks
from rota.store.db import Database

MAX_BATCH_CHARS = 60_000  # the remaining notices go in the next batch


def select_batch(pending: Sequence[Notice]) -> list[Notice]:
    """Return the longest prefix of `pending` within MAX_BATCH_CHARS, and at least one notice."""
    batch: list[Notice] = []
    remaining_chars = MAX_BATCH_CHARS
    for notice in pending:
        if (remaining_chars := remaining_chars - len(notice.text)) < 0 and batch:
            break
        batch.append(notice)
    return batch


def format_notices(notices: Sequence[Notice]) -> str:
    """Return `notices` as one text: task output in a data block, then user messages verbatim."""
    task_output = "\n\n".join(
        notice.text for notice in notices if notice.kind != NoticeKind.MESSAGE
    )
    data_blocks = (
        [quote_as_data("News of your background tasks.", task_output)] if task_output else []
    )
    user_messages = [notice.text for notice in notices if notice.kind == NoticeKind.MESSAGE]
    return "\n\n".join([*data_blocks, *user_messages])


async def deliver_notices(
    db: Database, supervisor: TaskSupervisor, transcript: Transcript, wait: bool
) -> bool:
    """Move one batch of the pending notices of `supervisor` to `transcript`.

    Return whether any notice was delivered. With `wait`, block until a notice arrives or no task is
    running. Runs and subagents, which have no later turns, call this function between steps.
    """
    if not supervisor.has_started_tasks:
        return False
    async for _ in db.watch(tasks.get_notice_topic(supervisor.parent_id)):
        should_wait = wait and bool(supervisor.running_tasks)
        if notices := select_batch(await db.read(tasks.list_pending_notices, supervisor.parent_id)):
            transcript.add_entry(UserMessage(text=format_notices(notices), why="notice"))
            await transcript.commit(partial(tasks.delete_notices, consumed=notices))
            return True
        if not should_wait:
            break
    return False
