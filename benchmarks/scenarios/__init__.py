"""The benchmark scenarios, one module for each subsystem. This module has their shared helpers."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from driver import PROMPT, RotaInstance
from fake_model import Json

Measurements = Iterator[tuple[str, str]]  # (label, formatted value)
Scenario = Callable[..., Measurements]
SCENARIOS: dict[str, tuple[Scenario, tuple[int, ...]]] = {}


def register_scenario(name: str, *sizes: int) -> Callable[[Scenario], Scenario]:
    """Register a function as the scenario `name`. Each of `sizes` runs on a new instance."""

    def register_function(function: Scenario) -> Scenario:
        SCENARIOS[name] = function, sizes
        return function

    return register_function


def build_idle_schedules(count: int) -> list[Json]:
    """Return `count` weekly schedules that are not due in the next two days."""
    day = (datetime.now(UTC) + timedelta(days=3)).isoweekday()
    return [
        {"cron": f"{index % 60} {index // 60 % 24} * * {day}", "prompt": PROMPT}
        for index in range(count)
    ]


def schedule_runs(rota: RotaInstance, offsets: list[int]) -> list[int]:
    """Create a one-time schedule for each of `offsets`, in seconds, and return their slots.

    It sleeps until 100 ms before the first slot.
    """
    first_slot = math.ceil(time.time()) + 10 + len(offsets) // 500
    slots = [first_slot + offset for offset in offsets]
    instants = [datetime.fromtimestamp(slot, UTC).isoformat() for slot in slots]
    rota.apply_schedules("due", [{"at": instant, "prompt": PROMPT} for instant in instants])
    if time.time() > first_slot - 1:
        sys.exit("The schedules were stored too slowly for the server to be idle at their slot.")
    time.sleep(first_slot - 0.1 - time.time())
    return slots


def measure_idle_cpu(rota: RotaInstance, seconds: int) -> float:
    """Return the fraction of one core that the idle server uses over `seconds`, after a warm-up."""
    time.sleep(5)
    initial_cpu_seconds = rota.get_cpu_seconds()
    time.sleep(seconds)
    return (rota.get_cpu_seconds() - initial_cpu_seconds) / seconds


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"
