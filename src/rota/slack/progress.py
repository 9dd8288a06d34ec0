"""Progress cards, which show the steps of a turn as they happen.

The cards are a separate message that never contains the answer, so a failure to send them loses no
output.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from rota.agent.tasks.supervisor import RunningTask
from rota.common.logs import log
from rota.common.text import format_preview
from rota.delivery.markdown import escape_mentions
from rota.delivery.transport import PermanentError, RetryableError, UnknownOutcomeError
from rota.domain.destinations import Destination
from rota.domain.records import generate_id
from rota.domain.transcript_display import describe_tool_call, describe_tool_result
from rota.domain.transcript_entries import Entry, ModelReply, ToolCall, ToolResult
from rota.sessions.frontend import Turn
from rota.slack.client import Json
from rota.slack.dependencies import SlackDependencies

MIN_UPDATE_INTERVAL_SECONDS = 1
MAX_CARDS = 40  # a message has at most 50 blocks
_HIDDEN_TOOLS = ("reply", "react", "leaveChannel", "stay_quiet")


@dataclass
class _Stream:
    """The cards of one turn or workflow, which are sent as one streamed message."""

    turn: Turn
    cards: list[Json] = field(default_factory=list)
    running_cards: dict[int, Json] = field(default_factory=dict)  # by tool call index
    has_ended: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class ProgressCards:
    def __init__(
        self, dependencies: SlackDependencies, session_id: str, destination: Destination
    ) -> None:
        self._dependencies = dependencies
        self._session_id = session_id
        self._destination = destination
        self._loop = asyncio.get_running_loop()
        self._latest_stream: _Stream | None = None
        self._new_streams = asyncio.Queue[_Stream]()
        self._streams_by_task_id: dict[str, _Stream] = {}
        self.last_message_ts: str | None = None  # of the latest authorized message

    def show_entry(self, turn: Turn, entry: Entry) -> None:
        """Add a card to `turn` for each tool call in `entry`, or update the card of its result."""
        stream = (
            self._latest_stream
            if self._latest_stream and self._latest_stream.turn.id == turn.id
            else None
        )
        if isinstance(entry, ModelReply):
            for index, call in enumerate(entry.calls):
                if call.tool in _HIDDEN_TOOLS:
                    continue
                if not stream:
                    self._new_streams.put_nowait(stream := _Stream(turn))
                    self._latest_stream = stream
                if len(stream.cards) < MAX_CARDS:
                    stream.running_cards[index] = _build_card(_format_title(call), "in_progress")
                    stream.cards.append(stream.running_cards[index])
        elif isinstance(entry, ToolResult) and stream and entry.index in stream.running_cards:
            is_success = describe_tool_result(entry).outcome == "success"
            stream.running_cards.pop(entry.index)["status"] = "complete" if is_success else "error"
        if stream:
            stream.changed.set()

    def show_step(self, running_task: RunningTask, step: str) -> None:
        """Add a card for `step` of the workflow `running_task`.

        A workflow outlives the turn that started it, so it has a separate message.
        """
        if not (stream := self._streams_by_task_id.get(task_id := running_task.task.id)):
            stream = self._streams_by_task_id[task_id] = _Stream(
                Turn(task_id, running_task.task.sender, {"ts": self.last_message_ts})
            )
            self._new_streams.put_nowait(stream)
            assert running_task.future
            running_task.future.add_done_callback(
                lambda _: self._end_stream(self._streams_by_task_id.pop(task_id))
            )
        if len(stream.cards) < MAX_CARDS:
            stream.cards.append(_build_card(step, "complete"))
        stream.changed.set()

    def end_turn(self, turn: Turn) -> None:
        """End the stream of `turn`, if it has one. This method is thread-safe."""
        if (stream := self._latest_stream) and stream.turn.id == turn.id:
            self._end_stream(stream)

    def _end_stream(self, stream: _Stream) -> None:
        stream.has_ended = True
        self._loop.call_soon_threadsafe(stream.changed.set)

    async def send_updates(self) -> None:
        """Send each new stream to Slack in a separate task, until cancelled."""
        async with asyncio.TaskGroup() as task_group:
            while True:
                task_group.create_task(self._try_send_stream(await self._new_streams.get()))

    async def _try_send_stream(self, stream: _Stream) -> None:
        """Send `stream` unless it has ended or has no thread, and log any exception."""
        thread = self._destination.thread or stream.turn.detail.get("ts")  # required by Slack
        try:
            if thread and not stream.has_ended:
                await self._send_stream(stream, thread)
        except Exception as error:  # no error here may fail the turn
            log.info("no progress cards", session=self._session_id, error=repr(error))

    async def _send_stream(self, stream: _Stream, thread: str) -> None:
        """Start a streamed message in `thread`, and append changed cards until `stream` ends."""
        client, channel = self._dependencies.slack, self._destination.address
        team_id = (await client.get_identity())["team_id"]
        sent_cards = [dict(card) for card in stream.cards]
        response = await client.call_write_method(
            "chat.startStream",
            channel=channel,
            thread_ts=thread,
            recipient_user_id=stream.turn.sender,
            recipient_team_id=team_id,
            task_display_mode="plan",
            chunks=sent_cards,
        )
        target = {"channel": channel, "ts": response["ts"]}
        try:
            while not stream.has_ended:
                stream.changed.clear()
                if changed_cards := [dict(card) for card in stream.cards if card not in sent_cards]:
                    with suppress(RetryableError):
                        await client.call_write_method(
                            "chat.appendStream", **target, chunks=changed_cards
                        )
                        sent_cards += changed_cards
                    await asyncio.sleep(MIN_UPDATE_INTERVAL_SECONDS)
                else:
                    await stream.changed.wait()
        finally:
            for card in stream.running_cards.values():
                card["status"] = "error"
            changed_cards = [card for card in stream.cards if card not in sent_cards]
            with suppress(PermanentError, RetryableError, UnknownOutcomeError, TimeoutError):
                stop_request = client.call_write_method(
                    "chat.stopStream", **target, chunks=changed_cards or None
                )
                await asyncio.wait_for(stop_request, 3)  # server shutdown waits for this


def _format_title(call: ToolCall) -> str:
    """Return the card title of `call`: its tool, and its description or else its main argument."""
    display = describe_tool_call(call)
    return ": ".join(filter(None, [display.tool, display.description or display.main_argument]))


def _build_card(title: str, status: str) -> Json:
    title = escape_mentions(format_preview(title, 100))
    return {"type": "task_update", "id": generate_id(), "title": title, "status": status}
