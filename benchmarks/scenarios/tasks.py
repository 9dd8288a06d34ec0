"""Background commands and monitors, in a real `rota chat`."""

import json
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import psutil
from aiohttp import web
from driver import ROTA_EXECUTABLE, RotaInstance, build_model_settings
from fake_model import FakeModel, Json, ToolCall, build_completion

from scenarios import Measurements, format_milliseconds, measure_idle_cpu, register_scenario

PRINT_TIMESTAMP = "echo at=$EPOCHREALTIME"
_TIMESTAMP_PATTERN = re.compile(r"at=(\d+\.\d+)")


class ScriptedModel(FakeModel):
    """A fake model that returns each list of tool calls in order, and otherwise plain text."""

    def __init__(self, replies: list[list[ToolCall]]) -> None:
        super().__init__(0, ("", {}))
        self.replies = deque(replies)
        self.latencies: list[float] = []  # from a timestamp's output to its arrival in a request

    async def handle_chat_request(self, request: web.Request) -> web.Response:
        body, now = await request.json(), time.time()
        self.call_count += 1
        self.latencies += [
            now - float(timestamp)
            for timestamp in _TIMESTAMP_PATTERN.findall(str(body["messages"][-1]))
        ]
        calls = self.replies.popleft() if self.replies else []
        reply: Json = json.loads(
            build_completion(None, f"call{self.call_count}", stream=False).text or ""
        )
        reply["choices"][0]["message"]["tool_calls"] = [
            {
                "id": f"call{self.call_count}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(calls)
        ]
        return web.json_response(reply)


def build_background_call(command: str) -> ToolCall:
    return "run_terminal_cmd", {"command": command, "description": "work", "background": True}


@contextmanager
def start_chat(rota: RotaInstance, model: ScriptedModel) -> Iterator[psutil.Popen]:
    """Start a noninteractive `rota chat` that uses `model`, and yield its process."""
    (project_directory := rota.home / "project").mkdir()
    env = (
        rota.env
        | build_model_settings(model.start_server())
        | {"ROTA_HOME": str(rota.home / "rota")}
    )
    pipes: Json = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [ROTA_EXECUTABLE, "chat", "-p", "Go on."]
    chat = rota.server = psutil.Popen(command, env=env, cwd=project_directory, text=True, **pipes)
    yield chat
    chat.terminate()
    chat.wait()


def measure_latencies(
    rota: RotaInstance, model: ScriptedModel, timestamp_count: int, label: str
) -> Measurements:
    """Yield the latencies from `timestamp_count` printed timestamps to stdout and to `model`."""
    with start_chat(rota, model) as chat:
        matches = (_TIMESTAMP_PATTERN.search(line) for line in chat.stdout)
        display_latencies = [time.time() - float(match[1]) for match in matches if match]
    if not len(display_latencies) == len(model.latencies) == timestamp_count:
        sys.exit(
            f"Expected {timestamp_count} timestamps; {len(display_latencies)} were displayed "
            f"and {len(model.latencies)} reached the model."
        )
    yield (
        f"{label} on the screen, median of {timestamp_count}",
        format_milliseconds(median(display_latencies)),
    )
    yield "the slowest", format_milliseconds(max(display_latencies))
    yield "to the model request that holds it, median", format_milliseconds(median(model.latencies))


@register_scenario("task-notice", 30)
def measure_task_notice(rota: RotaInstance, task_count: int) -> Measurements:
    """Measure the latency from a background command's last instruction to its notice."""
    # Each task's notice causes the reply that starts the next task.
    model = ScriptedModel(
        [[build_background_call(f"sleep 0.3; {PRINT_TIMESTAMP}")], []] * task_count
    )
    yield from measure_latencies(rota, model, task_count, "exit to notice")


@register_scenario("monitor-event", 10)
def measure_monitor_event(rota: RotaInstance, line_count: int) -> Measurements:
    """Measure the latency from a monitor's line to its event, including 200 ms of batching."""
    command = f"for _ in $(seq {line_count}); do sleep 1; {PRINT_TIMESTAMP}; done; sleep 1"
    model = ScriptedModel([[("monitor", {"command": command, "description": "watch"})]])
    yield from measure_latencies(rota, model, line_count, "line to event")


@register_scenario("idle-tasks", 64)
def measure_idle_tasks(rota: RotaInstance, task_count: int) -> Measurements:
    """Measure the CPU and memory of a chat whose tasks are all sleeping."""
    model = ScriptedModel([[build_background_call("sleep 600")] * (task_count // 2)] * 2)
    with start_chat(rota, model) as chat:
        rota.wait_until(
            lambda: (
                sum(process.name() == "sleep" for process in chat.children(recursive=True))
                == task_count
            )
        )
        yield f"CPU of one core, {task_count} live tasks", f"{measure_idle_cpu(rota, 60):.2%}"
        yield "memory", f"{rota.get_rss_mib():.0f} MiB"


@register_scenario("task-output", 1, 10)
def measure_task_output(rota: RotaInstance, gigabytes: int) -> Measurements:
    """Measure memory growth while a background command prints gigabytes."""
    wait_command = "until [ -e go ]; do sleep 0.05; done"
    model = ScriptedModel(
        [
            [
                build_background_call(f"{wait_command}; yes | head -c {gigabytes}GB"),
                build_background_call("sleep 600"),
            ]
        ]
    )
    with start_chat(rota, model):
        rota.wait_until(lambda: model.call_count == 2)
        initial_rss_mib, start_time = rota.get_rss_mib(), time.perf_counter()
        (rota.home / "project/go").touch()
        rota.wait_until(lambda: model.call_count == 3)
        yield f"time to take {gigabytes} GB of output", f"{time.perf_counter() - start_time:.1f} s"
        yield "growth of memory, at its peak", f"{rota.peak_mib - initial_rss_mib:.1f} MiB"
