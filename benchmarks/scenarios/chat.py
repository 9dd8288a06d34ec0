"""The start-up latency of `rota chat`."""

import os
import pty
import select
import statistics
import subprocess
import sys
import time

from driver import ROTA_EXECUTABLE, TIMEOUT_SECONDS, RotaInstance

from scenarios import Measurements, format_milliseconds, register_scenario


@register_scenario("chat-start", 5)
def measure_chat_start(rota: RotaInstance, start_count: int) -> Measurements:
    """Measure the time from starting `rota chat` to its prompt, and to an open session."""
    _measure_start(rota)  # the first start creates the database
    prompt_times, session_times = zip(
        *(_measure_start(rota) for _ in range(start_count)), strict=True
    )
    yield (
        f"to the prompt, median of {start_count}",
        format_milliseconds(statistics.median(prompt_times)),
    )
    yield (
        f"to an open session, median of {start_count}",
        format_milliseconds(statistics.median(session_times)),
    )


def _measure_start(rota: RotaInstance) -> list[float]:
    """Start `rota chat` on a pty, and return the seconds to its prompt and to its open session."""
    master_fd, slave_fd = pty.openpty()
    env, start_time = rota.env | {"TERM": "xterm"}, time.perf_counter()
    output, times = b"", []
    with subprocess.Popen(
        [ROTA_EXECUTABLE, "chat"],
        env=env,
        cwd=rota.home,
        stdin=slave_fd,
        stdout=slave_fd,
        stderr=slave_fd,
    ) as chat:
        os.close(slave_fd)
        try:
            for marker in ("›", "$0.00"):
                while marker.encode() not in output:
                    if not select.select([master_fd], [], [], TIMEOUT_SECONDS)[0]:
                        sys.exit(f"rota chat timed out: {output!r}")
                    output += os.read(master_fd, 65536)
                times.append(time.perf_counter() - start_time)
        finally:
            chat.terminate()
    os.close(master_fd)
    return times
