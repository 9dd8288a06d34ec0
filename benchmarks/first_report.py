"""Measure the README's first command with no key, in a new home.

    .venv/bin/python benchmarks/first_report.py CHECKOUT CACHE_DIRECTORY

For a first use, pass a fresh clone and an empty directory. Run it again for a cached model.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def measure_first_reports(checkout, cache_directory, home):
    """Serve the quickstart from `checkout`, and print its timed log until `commits` has run."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ROTA_") and not name.endswith("_API_KEY")
    }
    env |= {"ROTA_HOME": home, "ROTA_CACHE_DIRECTORY": str(cache_directory), "ROTA_PORT": "0"}
    command = ["scripts/rota", "serve", "examples/quickstart.toml"]
    start_time = time.monotonic()
    with psutil.Popen(command, cwd=checkout, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                print(f"{time.monotonic() - start_time:6.1f} s  {line}", end="", flush=True)
                event = json.loads(line) if line.startswith("{") else {}
                if (event.get("event"), event.get("schedule")) == ("run finished", "commits"):
                    print_resource_usage([server, *server.children(recursive=True)])
                    time.sleep(1)  # for the server to print the report
                    break
        finally:
            server.terminate()
            server.communicate()


def print_resource_usage(processes):
    """Print the CPU time of `processes`, and the sum of their peak resident sizes."""
    cpu_seconds = sum(sum(process.cpu_times()[:4]) for process in processes)
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in processes]
    peak_kib = sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)
    print(f"CPU {cpu_seconds:.0f} s, peak memory {peak_kib / 2**20:.2f} GiB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        measure_first_reports(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), home)
