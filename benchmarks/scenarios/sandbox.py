"""The latency that the sandbox adds."""

import sys
from statistics import median

from driver import PROMPT, RECALL_CALL, RotaInstance
from fake_model import ToolCall

from scenarios import Measurements, format_milliseconds, register_scenario

COMMAND_CALL: ToolCall = ("run_terminal_cmd", {"command": "echo ok > note", "description": "work"})


@register_scenario("sandbox", 15)
def measure_sandbox(rota: RotaInstance, run_count: int) -> Measurements:
    """Measure the time between model requests, around a first command and around `recall`."""
    rota.start_server()
    step_durations = []
    rota.apply_schedules("job", [{"every": "1s", "prompt": PROMPT}])
    for index in range(2 * run_count):
        rota.model.tool = COMMAND_CALL if index % 2 else RECALL_CALL
        rota.wait_for_runs(index + 1)
        step_durations.append((rota.model.last_reply_time or 0) - rota.model.start_times[-1])
        if index % 2 and '"exit_code": 0' not in rota.model.tool_result:
            sys.exit(f"The command failed: {rota.model.tool_result}")
    with_recall, with_command = median(step_durations[::2]), median(step_durations[1::2])
    yield f"a step with a sandboxed command, p50 of {run_count}", format_milliseconds(with_command)
    yield "the same, less a step with `recall`", format_milliseconds(with_command - with_recall)
