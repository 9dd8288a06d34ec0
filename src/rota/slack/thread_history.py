"""Context for a user's message: the earlier messages, and the run that the thread is about."""

import asyncio
from operator import itemgetter

from rota.agent.prompts import quote_as_data
from rota.common.clock import format_iso
from rota.common.text import truncate_middle
from rota.delivery.transport import PermanentError, RetryableError
from rota.domain.destinations import Destination
from rota.domain.transcript_display import EntryDisplay, describe_entry
from rota.domain.transcript_entries import Entry, ToolResult, UserMessage
from rota.slack.attachments import extract_file_metadata
from rota.slack.client import Json, SlackClient
from rota.slack.dependencies import SlackDependencies
from rota.slack.event_ingestion import IGNORE_PREFIX
from rota.slack.history_tools import extract_text
from rota.store import deliveries, runs, slack, transcripts
from rota.store.tx import Tx

MAX_EARLIER_MESSAGES = 50
_MAX_SECTION_CHARS = 20_000  # per section: the earlier messages, a report, or a run's steps
_TIMEOUT_SECONDS = 15


async def collect_thread_context(
    dependencies: SlackDependencies,
    session_id: str,
    conversation: Destination,
    sender: str,
    first_ts: str,
    last_ts: str,
) -> tuple[list[str], list[Json]]:
    """Return context texts and earlier files for the messages from `first_ts` to `last_ts`.

    The context is read from `conversation`, and includes a run's steps only if `sender` owns the
    run. Content that is already in the transcript of `session_id` is omitted.
    """
    if conversation.thread == last_ts:
        return [], []

    def read_stored_context(tx: Tx) -> tuple[str | None, str | None, list[str]]:
        since_ts = slack.get_last_enqueued_ts(tx, session_id, first_ts)
        return since_ts, *_build_run_context(
            tx, conversation, sender, slack.get_last_enqueued_ts(tx, session_id, first_ts, sender)
        )

    since_ts, report_id, run_texts = await dependencies.db.read(read_stored_context)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            earlier_messages = await _fetch_earlier_messages(
                dependencies.slack, conversation, since_ts, last_ts
            )
    except (PermanentError, RetryableError, TimeoutError) as error:
        reason = str(error) or "timeout"
        return [*run_texts, f"[Earlier messages could not be read: {reason}.]"], []

    unseen_messages = await dependencies.db.read(
        _filter_unseen_messages, session_id, conversation, earlier_messages, report_id
    )
    max_message_chars = _MAX_SECTION_CHARS // max(len(unseen_messages), 1)
    lines = [
        f"{message.get('user') or 'a bot'}: {truncate_middle(text, max_message_chars)}"
        for message, text in unseen_messages
        if text
    ]
    history_texts = (
        [quote_as_data("Earlier messages here, oldest first.", "\n".join(lines))] if lines else []
    )
    files = [
        file
        for message, _ in unseen_messages
        if not message.get("bot_id")
        for file in extract_file_metadata(message)
    ]
    return [*run_texts, *history_texts], files


async def _fetch_earlier_messages(
    client: SlackClient, conversation: Destination, since_ts: str | None, until_ts: str
) -> list[Json]:
    """Return the messages of `conversation` between `since_ts` and `until_ts`, oldest first.

    Only the last MAX_EARLIER_MESSAGES are returned.
    """
    # A thread is listed from its start, so all of it is read, and its root is always included.
    max_count = None if conversation.thread else MAX_EARLIER_MESSAGES
    history = client.iter_messages(
        conversation.address,
        conversation.thread,
        max_count=max_count,
        oldest=since_ts,
        latest=until_ts,
    )
    messages = [message async for message in history if (since_ts or "") < message["ts"] < until_ts]
    return sorted(messages, key=itemgetter("ts"))[-MAX_EARLIER_MESSAGES:]


def _filter_unseen_messages(
    tx: Tx, session_id: str, conversation: Destination, messages: list[Json], report_id: str | None
) -> list[tuple[Json, str]]:
    """Return (message, text) for each of `messages` that is new to the session `session_id`.

    A message that was addressed to Rota is omitted: it was either processed already, or refused and
    must not reach a model. The session's replies in `conversation` and the report `report_id` are
    also omitted.
    """
    known_timestamps = slack.list_known_timestamps(
        tx, session_id, [message["ts"] for message in messages]
    )
    unseen_messages = []
    for message in messages:
        text = extract_text(message)
        tag = (message.get("metadata") or {}).get("event_payload") or {}
        delivery = deliveries.get_delivery(tx, str(tag["id"])) if "id" in tag else None
        if delivery and delivery.posted_in and delivery.posted_in.address == conversation.address:
            if tag.get("part") or delivery.id == report_id or delivery.id.startswith(session_id):
                continue
            text = delivery.content  # the `text` of a post by Rota is only its notification
        if message["ts"] not in known_timestamps and not text.startswith(IGNORE_PREFIX):
            unseen_messages.append((message, text))
    return unseen_messages


def _build_run_context(
    tx: Tx, conversation: Destination, sender: str, since_ts: str | None
) -> tuple[str | None, list[str]]:
    """Return the id of the latest delivery in `conversation`, and texts that describe it.

    Return (None, []) if there is none after `since_ts`. Every participant can read the report. The
    run's steps are included only if `sender` owns the run, the run did not use the operator's
    grants, and the conversation is a DM or the run's destination.
    """
    delivery = deliveries.get_latest_in_thread(tx, conversation) if conversation.thread else None
    if not delivery or (since_ts and delivery.created_at.timestamp() < float(since_ts)):
        return None, []
    schedule_suffix = f" of the schedule {delivery.name}" if delivery.name else ""
    created_at = format_iso(delivery.created_at)
    description = f"This thread holds this {delivery.kind}{schedule_suffix}, from {created_at}."
    texts = [quote_as_data(description, truncate_middle(delivery.content, _MAX_SECTION_CHARS))]
    run = (
        next(iter(runs.find_runs_by_prefix(tx, delivery.run_id)), None) if delivery.run_id else None
    )
    if run and run.owner == sender and run.job_json and not run.job.is_privileged:
        is_same_audience = conversation.kind == "dm" or run.job.to.address == conversation.address
        steps = "\n".join(filter(None, map(_format_entry, transcripts.list_entries(tx, run.id))))
        if is_same_audience and steps:
            description = f"What that run did. Its task id is {run.schedule_id}."
            texts.append(quote_as_data(description, truncate_middle(steps, _MAX_SECTION_CHARS)))
    return delivery.id, texts


def _format_entry(entry: Entry) -> str:
    """Return `entry` as text if it is the prompt, a tool call or a tool result, else ""."""
    match entry, describe_entry(entry):
        case ((UserMessage(why="prompt") | ToolResult(ends=False)), EntryDisplay() as display):
            return (
                f"{display.tool} {display.label}: {truncate_middle(display.text, 4_000)}".lstrip()
            )
        case _, EntryDisplay(calls=calls):
            return "\n".join(
                f"call: {call.tool}\n{truncate_middle(call.arguments, 500)}" for call in calls
            )
    return ""
