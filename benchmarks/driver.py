"""A driver that controls a real `rota` through its commands, settings and log."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from fake_model import WORDS, FakeModel, Json, ToolCall

ROOT = Path(__file__).absolute().parent.parent
ROTA_EXECUTABLE = ROOT / ".venv/bin/rota"
PROMPT = "Check things and report."
RECALL_CALL: ToolCall = ("recall", {})
SEND_CALL: ToolCall = ("sendScheduledMessage", {"content": "".join(WORDS).strip()})
TIMEOUT_SECONDS = 600


def build_model_settings(url: str) -> dict[str, str]:
    """Return the settings for the fake model at `url`. It has a price, so budgets are enforced."""
    return {
        "ROTA_MODEL": "openai-chat:m",
        "ROTA_PRICES": '{"openai-chat:m": {"input": 0.25, "output": 2}}',
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": "x",
    }


class RotaInstance:
    """An empty home and a fake model, with which a run makes two calls: a tool, then the report."""

    server: psutil.Popen | None = None

    def __init__(self, home: Path) -> None:
        self.home = home
        self.model = FakeModel(0, RECALL_CALL, SEND_CALL)
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC", "HOME": str(home)}
        self.env |= {"ROTA_HOME": str(home), "ROTA_PORT": "0"}
        self.env |= build_model_settings(self.model.start_server())
        self.peak_mib = 0.0  # the maximum RSS sampled during `wait_until`
        self._log_path = home / "serve.log"
        self._events: list[Json] = []
        self._log_offset = 0

    def run_command(self, *arguments: str | Path) -> float:
        """Run `rota` with `arguments` to completion, and return the elapsed seconds."""
        start_time = time.perf_counter()
        process = subprocess.run(
            [ROTA_EXECUTABLE, *arguments], env=self.env, capture_output=True, text=True
        )
        if process.returncode:
            sys.exit(f"rota {arguments[0]} failed: {process.stderr}")
        return time.perf_counter() - start_time

    def apply_schedules(self, prefix: str, schedules: list[Json]) -> float:
        """Apply `schedules`, each named `prefix` plus its index, and return the elapsed seconds."""
        path = self.home / f"{prefix}.toml"
        with path.open("w") as file:
            for index, fields in enumerate(schedules):
                file.write(f"[schedules.{prefix}{index}]\n")
                file.writelines(f"{name} = {json.dumps(value)}\n" for name, value in fields.items())
        return self.run_command("apply", path)

    def start_server(self, **settings: str) -> None:
        """Start `rota serve` with the extra environment `settings`, and wait until it is ready."""
        with self._log_path.open("w") as log:
            streams: Json = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.server = psutil.Popen(
                [ROTA_EXECUTABLE, "serve"], env=self.env | settings, **streams
            )
        self.wait_until(lambda: self.list_events("serving"))

    def list_events(self, name: str) -> list[Json]:
        """List the server's log records whose event is `name`."""
        with self._log_path.open("rb") as log:
            log.seek(self._log_offset)
            lines = [line for line in log if line.endswith(b"\n")]
        self._log_offset += sum(map(len, lines))
        self._events += [json.loads(line) for line in lines if line.startswith(b"{")]
        return [event for event in self._events if event.get("event") == name]

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Poll `condition` and sample memory. Exit if the server exits or the wait times out."""
        assert self.server
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if self.server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server exited or timed out:\n{self._log_path.read_text()[-2000:]}")
            self.peak_mib = max(self.peak_mib, self.get_rss_mib())
            time.sleep(0.05)

    def wait_for_runs(self, count: int, allowed_status: str = "success") -> None:
        """Wait for `count` runs to end. Exit if one is neither a success nor `allowed_status`."""
        self.wait_until(lambda: len(self.list_events("run finished")) >= count)
        for run in self.list_events("run finished"):
            if run["status"] not in ("success", allowed_status):
                sys.exit(f"A run has an unexpected status: {run}")

    def get_cpu_seconds(self) -> float:
        """Return the server's CPU seconds, excluding those of its child processes."""
        assert self.server
        return sum(self.server.cpu_times()[:2])

    def get_rss_mib(self) -> float:
        assert self.server
        return self.server.memory_info().rss / 2**20


@contextmanager
def create_instance() -> Iterator[RotaInstance]:
    """Yield an instance in a temporary home, and kill its server on exit."""
    with tempfile.TemporaryDirectory(prefix="rota-figures-") as home:
        rota = RotaInstance(Path(home))
        try:
            yield rota
        finally:
            if rota.server and rota.server.poll() is None:
                rota.server.kill()
                rota.server.wait()
