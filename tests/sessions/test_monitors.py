import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from rota.agent.tasks.monitor import MonitorEvents
from rota.common.errors import ExecutionError
from tests.fakes.model import build_call_reply, build_http_error_reply, build_text_reply
from tests.harness import async_wait_until
from tests.sessions.driver import GATED_COMMAND


def build_monitor_reply(command, **options):
    return build_call_reply("monitor", command=command, description="watch", **options)


async def test_monitor_emits_ordered_events_then_one_exit_notice(chat, project_directory):
    await chat.call_tools(
        build_monitor_reply(
            f"echo first; echo noise >&2; {GATED_COMMAND}; echo second; printf last"
        )
    )
    await chat.wait_for_message("says:\nfirst")
    (project_directory / "go").touch()
    await chat.wait_until_idle()
    indexes = [
        chat.model_input.index(text) for text in ("first", "second", "\nlast", "ended: completed")
    ]
    assert indexes == sorted(indexes)
    assert [chat.model_input.count(text) for text in ("first", "ended", "noise")] == [1, 1, 0]


async def test_monitor_times_out_after_ten_hours_unless_persistent(
    chat, advance_loop_time, sleep_processes
):
    options = ({}, {"timeout_ms": 10**10}, {"timeout_ms": 1, "persistent": True})
    results = await chat.call_tools(
        *(
            build_monitor_reply(sleep_processes.single_process_command, **option)
            for option in options
        )
    )
    assert [result["timeout_ms"] for result in results] == [36_000_000, 36_000_000, None]
    await async_wait_until(lambda: sleep_processes.count_alive() == 3)
    advance_loop_time(36_001)
    await async_wait_until(lambda: chat.model_input.count("timeout of 36,000,000 ms") == 2)
    assert chat.get_task(results[2]["task_id"]).status == "running"


async def test_sustained_excess_output_kills_monitor_with_notice(chat, clock, sleep_processes):
    async def sleep_instantly(seconds, wake=None):
        clock.advance_by(seconds=seconds)
        await asyncio.sleep(0)

    [started] = await chat.call_tools(
        build_monitor_reply(
            f"{sleep_processes.single_process_command} & {GATED_COMMAND}; "
            "while sleep 0.01; do seq 99; done"
        )
    )
    await async_wait_until(sleep_processes.count_alive)
    clock.sleep = sleep_instantly
    await chat.run_command("touch go")
    await chat.wait_until_idle()
    assert chat.get_task(started["task_id"]).status == "failed"
    assert "killed: it exceeded the output rate limit for 30 seconds" in chat.model_input
    await async_wait_until(lambda: not sleep_processes.count_alive())


class FakeMonitorSource:
    """A fake clock and process for `MonitorEvents`.

    It writes `data` again after each emitted event, until `repeat_count` events are emitted.
    """

    def __init__(self, data, repeat_count):
        self.elapsed, self.emitted_events = 0.0, []
        self._data, self._repeat_count = data, repeat_count
        self.events = MonitorEvents(self, bytes.decode, self._record_event)
        self.events(data)

    def now(self):
        return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=self.elapsed)

    async def sleep(self, seconds, wake):
        self.elapsed += 0 if wake.is_set() else seconds

    async def _record_event(self, text):
        self.emitted_events.append((round(self.elapsed, 1), text))
        self.events(self._data) if len(
            self.emitted_events
        ) < self._repeat_count else self.events.end_input()


async def test_events_are_truncated_to_500_bytes_batched_for_200_ms_and_drops_counted():
    source = FakeMonitorSource(b"x" * 9_000 + b"\n" + b"line\n" * 59, repeat_count=1)
    await source.events.relay_events()
    assert source.emitted_events == [(0.2, "x" * 500 + "\nline" * 49 + "\n[10 more lines dropped]")]


async def test_rate_limit_allows_burst_of_ten_then_one_per_two_seconds_until_killed():
    source = FakeMonitorSource(b"line\n", repeat_count=1_000)
    with pytest.raises(ExecutionError, match="exceeded the output rate limit"):
        await source.events.relay_events()
    times = [elapsed for elapsed, _ in source.emitted_events]
    assert times[:10] == [0.2, 0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.6, 1.8, 2]
    assert times[11:15] == [4, 6, 8, 10]
    assert times[-1] == 32


async def test_stay_quiet_is_allowed_for_notice_but_rejected_for_user_message(
    chat, project_directory
):
    assert "requires a reply" in (await chat.call_tool("stay_quiet"))["error"]
    await chat.call_tools(build_monitor_reply(f"{GATED_COMMAND}; echo unchanged; sleep 600"))
    chat.script.replies.append(build_call_reply("stay_quiet"))
    request_count = len(chat.requests)
    (project_directory / "go").touch()
    await async_wait_until(lambda: len(chat.frontend.messages) == 3)
    assert [message.text for message in chat.frontend.messages] == ["Done.", "Done.", ""]
    assert len(chat.requests) == request_count + 1


async def test_consecutive_turn_failures_are_posted_once(chat):
    [started] = await chat.call_tools(build_monitor_reply("sleep 600"))
    tasks, messages, error_reply = (
        chat.session.tasks,
        chat.frontend.messages,
        build_http_error_reply(401, "Wrong key"),
    )

    async def emit_event(reply):
        initial_count = len(messages)
        chat.script.replies.append(reply)
        await tasks.emit_event(chat.get_task(started["task_id"]), "changed")
        await async_wait_until(lambda: len(messages) > initial_count)
        return messages[initial_count].text

    assert "will not repeat this" in await emit_event(error_reply)
    assert [await emit_event(error_reply), await emit_event(error_reply)] == ["", ""]
    assert await emit_event(build_text_reply("It changed.")) == "It changed."
    assert "will not repeat this" in await emit_event(error_reply)
    assert (await chat.send_and_wait("Hello?", error_reply)).kind == "error"
