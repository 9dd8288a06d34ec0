"""Storage of an event before it is acknowledged: one transaction, and no call to Slack.

The sender is not authorized yet. Each event is therefore stored as an arrival notice, which no
model sees, and `event_handler` processes it later.
"""

import re
from dataclasses import asdict

from rota.domain.destinations import Destination
from rota.domain.records import MessageStatus, Notice, NoticeKind, StoredSession
from rota.slack.attachments import extract_file_metadata
from rota.slack.client import Json, unescape_text
from rota.slack.interactions import ButtonAction
from rota.store import deliveries, sessions, slack, tasks
from rota.store.db import Database
from rota.store.tx import Tx

_USER_MESSAGE_SUBTYPES = (None, "file_share", "thread_broadcast")
IGNORE_PREFIX = "##"


def get_session_destination(session: StoredSession) -> Destination:
    return Destination.parse(f"slack:{session.place}")


async def ingest_message(db: Database, body: Json) -> None:
    """Store the message event in `body` if it is a DM, a mention or in a followed thread.

    Messages from bots, edits and messages that start with IGNORE_PREFIX are ignored.
    """
    event = body["event"]
    is_from_user = event.get("user") and not event.get("bot_id")
    if (
        not is_from_user
        or event.get("subtype") not in _USER_MESSAGE_SUBTYPES
        or event.get("edited")
    ):
        return
    bot_user_pattern = "|".join(
        re.escape(authorization["user_id"]) for authorization in body.get("authorizations", [])
    )
    mention_pattern, raw_text = rf"<@(?:{bot_user_pattern})(?:\|[^<>]*)?>", event.get("text") or ""
    text = unescape_text(re.sub(rf"^\s*{mention_pattern}[\s:,]*", "", raw_text)).strip()
    if text.startswith(IGNORE_PREFIX):
        return

    channel, thread = event["channel"], event.get("thread_ts")
    is_dm = channel.startswith("D")
    is_addressed = is_dm or event["type"] == "app_mention" or re.search(mention_pattern, raw_text)
    if is_addressed or (thread and await db.read(_is_followed_thread, channel, thread)):
        address = channel if is_dm and not thread else f"{channel}/{thread or event['ts']}"
        await db.write(_store_message, address, event, text)


def store_decision(tx: Tx, button_action: ButtonAction) -> None:
    """Queue `button_action`, an approval or a denial, for the session that its value names.

    Only the server that leases the session knows whether the request is still pending.
    """
    session_id = button_action.value.partition("/")[0]
    if sessions.get_session(tx, session_id):
        _queue_arrival(tx, session_id, button_action.user, "", click=asdict(button_action))


def _is_followed_thread(tx: Tx, channel: str, thread: str) -> bool:
    """Return whether `thread` in `channel` began with an accepted mention or with a report."""
    if slack.get_message_status(tx, f"{channel}/{thread}") not in (None, MessageStatus.REFUSED):
        return True
    report = deliveries.get_latest_in_thread(tx, Destination("slack", channel, thread))
    return bool(report and not report.destination.thread)


def _store_message(tx: Tx, address: str, event: Json, text: str) -> None:
    """Queue `text` of the message `event` for the session at `address`.

    The session is created if it does not exist. A message that is already stored is ignored.
    """
    tx.acquire_lock(f"slack/{address}")
    if not (session := sessions.get_latest_session(tx, slack.FRONTEND_NAME, address)):
        sessions.insert_session(
            tx, session := StoredSession(door=slack.FRONTEND_NAME, place=address, heard_at=tx.now)
        )
    # The key is not the event id, because Slack sends one mention as two events.
    message_key, ts = f"{event['channel']}/{event['ts']}", event["ts"]
    action_token = event.get("action_token") or event.get("assistant_thread", {}).get(
        "action_token"
    )
    if slack.insert_message(tx, message_key, session, ts, event["user"], action_token):
        _queue_arrival(
            tx,
            session.id,
            event["user"],
            text,
            key=message_key,
            ts=ts,
            files=extract_file_metadata(event),
        )


def _queue_arrival(tx: Tx, session_id: str, sender: str, text: str, **metadata: object) -> None:
    """Insert an arrival notice with `text` from `sender` for `session_id`, and signal the servers.

    `metadata` is stored as the notice's `detail`, so its keys must not be renamed.
    """
    arrival = Notice(
        holder=session_id, kind=NoticeKind.ARRIVAL, sender=sender, text=text, detail=metadata
    )
    tasks.insert_notice(tx, arrival)
    tx.signal_topic(sessions.PENDING_TOPIC, all_processes=True)
