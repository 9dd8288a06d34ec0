"""Batching and rate limiting of a monitor's output lines into events."""

import asyncio
from collections.abc import Awaitable, Callable

from rota.common.clock import Clock
from rota.common.errors import ExecutionError
from rota.common.text import format_count

MAX_LINE_BYTES = 500
MAX_LINES_PER_EVENT = 50
BATCH_DELAY_SECONDS = 0.2
MAX_BURST_EVENTS = 10  # token bucket capacity; one token is added per refill interval
REFILL_INTERVAL_SECONDS = 2
MAX_THROTTLED_SECONDS = 30


class MonitorEvents:
    """A sink for a monitor's stdout that emits the lines as rate-limited events."""

    def __init__(
        self,
        clock: Clock,
        decode_output: Callable[[bytes], str],
        emit_event: Callable[[str], Awaitable[None]],
    ) -> None:
        self._clock = clock
        self._decode_output = decode_output
        self._emit_event = emit_event
        self._lines: list[bytes] = []
        self._partial_line = b""
        self._dropped_count = 0
        self._lines_available = asyncio.Event()
        self._flush_requested = asyncio.Event()
        self._has_ended = False

    def __call__(self, data: bytes) -> None:
        """Buffer the lines in `data`. Count and drop the lines beyond MAX_LINES_PER_EVENT."""
        *lines, remainder = (self._partial_line + data).split(
            b"\n", MAX_LINES_PER_EVENT - len(self._lines)
        )
        self._lines += [line[:MAX_LINE_BYTES] for line in lines]
        self._dropped_count += remainder.count(b"\n")
        self._partial_line = remainder.rpartition(b"\n")[2][:MAX_LINE_BYTES]
        if self._lines:
            self._lines_available.set()

    def end_input(self) -> None:
        """Mark the end of stdout, so that `relay_events` flushes the buffer and returns."""
        if self._partial_line:
            self(b"\n")
        self._has_ended = True
        self._flush_requested.set()
        self._lines_available.set()

    async def relay_events(self) -> None:
        """Emit buffered lines as events until `end_input` is called and the buffer is flushed.

        Raise ExecutionError if events are throttled continuously for over MAX_THROTTLED_SECONDS.
        """
        bucket_tokens, refilled_at = float(MAX_BURST_EVENTS), self._clock.now()
        throttled_seconds = 0.0
        while True:
            await self._lines_available.wait()
            now = self._clock.now()
            bucket_tokens = (
                min(
                    MAX_BURST_EVENTS,
                    bucket_tokens + (now - refilled_at).total_seconds() / REFILL_INTERVAL_SECONDS,
                )
                - 1
            )
            throttle_delay, refilled_at = max(-bucket_tokens * REFILL_INTERVAL_SECONDS, 0), now
            throttled_seconds = throttled_seconds + throttle_delay if throttle_delay else 0
            if throttled_seconds > MAX_THROTTLED_SECONDS and not self._has_ended:
                await self._flush_lines()
                raise ExecutionError(
                    f"The monitor was killed: it exceeded the output rate limit for "
                    f"{MAX_THROTTLED_SECONDS} seconds. Filter its output to the relevant lines."
                )
            await self._clock.sleep(max(BATCH_DELAY_SECONDS, throttle_delay), self._flush_requested)
            has_ended = self._has_ended
            await self._flush_lines()
            if has_ended:
                return

    async def _flush_lines(self) -> None:
        """Emit the buffered lines and the dropped line count as one event, if not blank."""
        lines, dropped_count = self._lines, self._dropped_count
        self._lines, self._dropped_count = [], 0
        self._lines_available.clear()
        text = self._decode_output(b"\n".join(lines))
        if dropped_count:
            text += f"\n[{format_count(dropped_count, 'more line')} dropped]"
        if text.strip():
            await self._emit_event(text)
