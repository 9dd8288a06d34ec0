#!/usr/bin/env -S uv run --script
# /// script
# requires-python = ">=3.15"
# dependencies = ["aiohttp>=3.9", "psutil>=5.9"]
# ///
"""Race agent runtimes through a burst of scheduled jobs that are all due at one instant.

    benchmarks/race.py --jobs 100 --model-delay 1 [--tuned] hermes nanobot openclaw rota

Each contestant's real long-running process runs in a loopback-only network namespace against a
fake model. A job is two model calls: a cheap tool call, then the final answer. It counts as
finished once that answer is served. Prints one JSON line per contestant; CPU and RSS cover its
whole process tree. Needs Linux, unshare, ip and uv, and for OpenClaw npm and Node 26.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from driver import PROMPT, RECALL_CALL, ROTA_EXECUTABLE, SEND_CALL, build_model_settings
from fake_model import FakeModel, Json, ToolCall

MODEL_PORT, SERVICE_PORT = 18440, 18441  # always free: the namespace is new
PEER_PYTHON = "3.13"  # the latest that every Python peer supports
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}/v1"
# Source of a module that replaces tiktoken's downloaded vocabulary with one token per byte.
TOKENIZER_SHIM = r"""def cl100k_base():
    return dict(name="cl100k_base", pat_str=r"\s?\w+|\s?[^\s\w]+|\s+", special_tokens={},
                mergeable_ranks={bytes([i]): i for i in range(256)})"""


@dataclass
class Workspace:
    """One contestant's temporary home, and the commands that run in it."""

    executable: Path
    home: Path
    job_count: int
    tuned: bool
    env: dict[str, str] = field(default_factory=dict)
    due_time: int = 0  # the Unix time at which the jobs are due

    def write_file(self, name: str, content: str | Json) -> Path:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def start_process(self, *command: str | Path) -> psutil.Popen:
        env = {"HOME": str(self.home), "TMPDIR": str(self.home), "PATH": os.environ["PATH"]}
        env |= {"LANG": "C.UTF-8", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        with (self.home / "log").open("a") as log:
            streams: Json = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return psutil.Popen(command, env=env | self.env, cwd=self.home, **streams)

    def run_command(self, *command: str | Path) -> float:
        """Run `command` to completion, and return the elapsed seconds."""
        start_time = time.perf_counter()
        if self.start_process(*command).wait():
            sys.exit(f"{command[0]} failed: see {self.home / 'log'}")
        return time.perf_counter() - start_time

    def set_due_time(self, lead_seconds: int) -> str:
        """Set the due time at least `lead_seconds` ahead, and return it in ISO 8601.

        The lead leaves time to seed the jobs, start the runtime and let it become idle.
        """
        self.due_time = int(time.time()) + lead_seconds + self.job_count // 20
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.due_time))


def launch_hermes(workspace: Workspace) -> psutil.Popen:
    model = {"default": "m", "provider": "custom", "base_url": MODEL_URL, "api_key": "x"}
    config: Json = {
        "model": model | {"context_length": 200_000},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "curator": {"enabled": False},
        "cron": {"max_parallel_jobs": workspace.job_count if workspace.tuned else None},
    }
    workspace.write_file(".hermes/config.yaml", config)
    # This cache file avoids a download.
    workspace.write_file(".hermes/models_dev_cache.json", {"none": {"models": {}}})
    workspace.env |= {
        "HERMES_HOME": str(workspace.home / ".hermes"),
        "HERMES_DISABLE_LAZY_INSTALLS": "1",
    }
    # Hermes polls every 60 s from its start, so a due time of 30 s gives its mean latency.
    due_at = workspace.set_due_time(30)
    seed_script = f"""from cron.jobs import create_job
for i in range({workspace.job_count}):
    create_job({PROMPT!r}, {due_at!r}, name=f"j{{i}}", deliver="local")"""
    workspace.run_command(workspace.executable.with_name("python"), "-c", seed_script)
    return workspace.start_process(workspace.executable, "gateway", "run")


def launch_nanobot(workspace: Workspace) -> psutil.Popen:
    agent = {"model": "m", "provider": "custom", "workspace": str(workspace.home / "ws")}
    config: Json = {
        "agents": {"defaults": agent | {"langfuseEnabled": False, "dream": {"enabled": False}}},
        "providers": {"custom": {"apiKey": "x", "apiBase": MODEL_URL}},
        "gateway": {"host": "127.0.0.1", "port": SERVICE_PORT, "heartbeat": {"enabled": False}},
        "tools": {"web": {"enable": False}},
    }
    workspace.write_file(".nanobot/config.json", config)
    # nanobot runs no job until it has downloaded a tokenizer vocabulary: give it a byte-level one.
    workspace.write_file("shim/tiktoken_ext/openai_public.py", TOKENIZER_SHIM)
    workspace.env["PYTHONPATH"] = str(workspace.home / "shim")
    workspace.set_due_time(20)
    seed_script = f"""from pathlib import Path
from nanobot.cron.service import CronService
from nanobot.cron.types import CronSchedule
cron = CronService(Path("ws/cron/jobs.json").resolve())
for i in range({workspace.job_count}):
    cron.add_job(f"j{{i}}", CronSchedule(kind="at", at_ms={workspace.due_time * 1000}), {PROMPT!r},
                 session_key=f"cli:c{{i}}", origin_channel="cli", origin_chat_id=f"c{{i}}")"""
    workspace.run_command(workspace.executable.with_name("python"), "-c", seed_script)
    return workspace.start_process(workspace.executable, "gateway")


def launch_openclaw(workspace: Workspace) -> psutil.Popen:
    provider: Json = {"baseUrl": MODEL_URL, "apiKey": "x", "api": "openai-completions"}
    provider["models"] = [{"id": "m", "name": "m", "contextWindow": 200_000}]
    auth = {"mode": "token", "token": "race"}
    plugins: Json = {"memory-core": {"config": {"dreaming": {"enabled": False}}}}
    plugins["browser"] = {"enabled": False}
    config: Json = {
        "gateway": {"mode": "local", "bind": "loopback", "port": SERVICE_PORT, "auth": auth},
        "models": {"providers": {"race": provider}, "catalogRefresh": {"enabled": False}},
        "agents": {"defaults": {"model": {"primary": "race/m"}, "heartbeat": {"every": "0m"}}},
        "update": {"checkOnStart": False},
        "telemetry": {"enabled": False},
        "discovery": {"mdns": {"mode": "off"}},
        "browser": {"enabled": False},
        "skills": {"workshop": {"autonomous": {"mode": "off"}}},
        "logging": {"file": str(workspace.home / "openclaw.log")},
        "plugins": {"entries": plugins | {"admin-http-rpc": {"enabled": True}}},
    }
    workspace.write_file(".openclaw/openclaw.json", config)
    workspace.write_file(".openclaw/workspace/note.txt", "All is well.\n")
    workspace.env |= {
        f"OPENCLAW_{flag}": "1" for flag in ("OFFLINE", "NO_AUTO_UPDATE", "DISABLE_BONJOUR")
    }

    def call_rpc(method: str, params: Json) -> bool:
        """Call the gateway's `method` with `params`, and return whether the call succeeded."""
        url = f"http://127.0.0.1:{SERVICE_PORT}/api/v1/admin/rpc"
        body = json.dumps({"method": method, "params": params}).encode()
        headers = {"Authorization": "Bearer race", "Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(urllib.request.Request(url, body, headers), timeout=60):
            return True
        return False

    # Jobs are added through a gateway. A second one is measured, so that seeding costs it nothing.
    seeder = workspace.start_process(workspace.executable, "gateway", "run")
    deadline = time.time() + 120
    while not call_rpc("cron.status", {}):
        if seeder.poll() is not None or time.time() > deadline:
            sys.exit(f"openclaw did not start: see {workspace.home / 'log'}")
        time.sleep(0.5)
    job: Json = {
        "schedule": {"kind": "at", "at": workspace.set_due_time(70 + 2 * workspace.job_count)},
        "payload": {"kind": "agentTurn", "message": PROMPT},
        "sessionTarget": "isolated",
        "wakeMode": "now",
        "delivery": {"mode": "none"},
    }
    for index in range(workspace.job_count):
        if not call_rpc("cron.add", job | {"name": f"j{index}"}):
            sys.exit(f"openclaw refused a job: see {workspace.home / 'log'}")
        time.sleep(2)  # OpenClaw accepts 30 new jobs a minute
    seeder.terminate()
    seeder.wait(60)
    workspace.write_file(".openclaw/openclaw.json", config | {"plugins": {"entries": plugins}})
    return workspace.start_process(workspace.executable, "gateway", "run")


def launch_rota(workspace: Workspace) -> psutil.Popen:
    workspace.env |= {"ROTA_HOME": str(workspace.home), "ROTA_PORT": str(SERVICE_PORT)}
    workspace.env |= build_model_settings(MODEL_URL)
    if workspace.tuned:
        workspace.env["ROTA_MAX_CONCURRENT_RUNS"] = str(workspace.job_count)
    table = f'at = "{workspace.set_due_time(20)}"\nprompt = "{PROMPT}"\nto = "inbox"\n'
    tables = "\n".join(f"[schedules.j{index}]\n{table}" for index in range(workspace.job_count))
    workspace.run_command(
        workspace.executable, "apply", workspace.write_file("schedules.toml", tables)
    )
    return workspace.start_process(workspace.executable, "serve")


@dataclass(frozen=True)
class Contestant:
    launch_runtime: Callable[[Workspace], psutil.Popen]  # configures, seeds and starts the runtime
    package: str | None  # name==version for PyPI, name@version for npm
    is_tunable: bool  # whether it has a setting for parallel scheduled runs
    tool: ToolCall
    final_tool: ToolCall | None = None


CONTESTANTS = {
    "hermes": Contestant(launch_hermes, "hermes-agent==0.19.0", True, ("todo", {})),
    # nanobot awaits its due jobs one after another.
    "nanobot": Contestant(launch_nanobot, "nanobot-ai==0.5.0", False, ("list_dir", {"path": "."})),
    # OpenClaw has retired cron.maxConcurrentRuns; this version's limit is a constant 8.
    "openclaw": Contestant(
        launch_openclaw, "openclaw@2026.9.6", False, ("read", {"path": "note.txt"})
    ),
    "rota": Contestant(launch_rota, None, True, RECALL_CALL, SEND_CALL),
}


def install_contestant(name: str, args: argparse.Namespace) -> tuple[Path, str]:
    """Return the executable and version of the contestant `name`, installing it if necessary."""
    package = CONTESTANTS[name].package
    if package is None:
        path = shutil.which(args.rota) or sys.exit(f"{args.rota} not found: use --rota")
        executable = Path(path).absolute()
        process = subprocess.run(
            [executable, "--version"], capture_output=True, text=True, check=False
        )
        return executable, process.stdout.strip() if process.returncode == 0 else "unknown"
    version = package.replace("==", "@").rpartition("@")[2]
    prefix, uv = args.cache.absolute() / f"{name}-{version}", os.environ.get("UV", "uv")
    if "@" in package:
        executable = prefix / "node_modules/.bin" / name
        steps = [["npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", package]]
    else:
        executable = prefix / "bin" / name
        steps = [[uv, "venv", "--clear", "--python", PEER_PYTHON, prefix]]
        steps += [[uv, "pip", "install", "-q", "--compile-bytecode", "--python", prefix, package]]
    if not (prefix / "installed").exists():
        for step in steps:
            subprocess.run(step, check=True, stdout=sys.stderr)
        (prefix / "installed").touch()
    return executable, version


def measure_resource_usage() -> tuple[float, float]:
    """Return the CPU seconds and the current RSS in MiB, summed over all descendant processes."""
    cpu = rss = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            cpu += sum(process.cpu_times()[:4])  # includes its reaped children
            rss += process.memory_info().rss / 2**20
    return cpu, rss


def measure_burst(name: str, args: argparse.Namespace) -> bool:
    """Run one burst on the contestant `name`, print its JSON line, and return whether it finished.

    This runs as process 1 of the new namespaces.
    """
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    contestant, (executable, version) = CONTESTANTS[name], install_contestant(name, args)
    model = FakeModel(args.model_delay, contestant.tool, contestant.final_tool)
    model.start_server(MODEL_PORT)
    home = Path(tempfile.mkdtemp(prefix=f"race-{name}-"))
    workspace = Workspace(executable, home, args.jobs, args.tuned and contestant.is_tunable)
    service = contestant.launch_runtime(workspace)

    if time.time() > workspace.due_time - 10:
        sys.exit(f"{name} was seeded too slowly to be idle before its jobs were due")
    time.sleep(workspace.due_time - 0.5 - time.time())
    cpu_before, idle_rss = measure_resource_usage()
    cpu, peak_rss = cpu_before, idle_rss
    # The burst ends at the first idle second after the last reply, so it includes saving results.
    while service.poll() is None and time.time() < workspace.due_time + args.timeout:
        is_answered, previous_cpu = len(model.finished_call_ids) >= args.jobs, cpu
        for _ in range(10):
            time.sleep(0.1)
            cpu_now, rss = measure_resource_usage()
            cpu, peak_rss = max(cpu, cpu_now), max(peak_rss, rss)
        if is_answered and cpu - previous_cpu < 0.1:
            break
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()

    start_time, end_time = model.first_call_time, model.last_reply_time
    result = {
        "contestant": name,
        "version": version,
        "tuned": workspace.tuned,
        "jobs": args.jobs,
        "model_delay_s": args.model_delay,
        "finished": len(model.finished_call_ids),
        "due_to_first_call_s": start_time and round(start_time - workspace.due_time, 2),
        "first_call_to_last_answer_s": start_time and end_time and round(end_time - start_time, 2),
        "cpu_s": round(cpu - cpu_before, 2),
        "idle_rss_mib": round(idle_rss),
        "peak_rss_mib": round(peak_rss),
        "peak_concurrent_calls": model.peak_in_flight,
        "model_calls": model.call_count,
        "largest_request_kib": round(model.max_request_bytes / 1024),
        "help_s": round(min(workspace.run_command(executable, "--help") for _ in range(3)), 2),
        "tool_result": model.tool_result[:40],  # shows that the tool ran rather than failed
    }
    print(json.dumps(result), flush=True)
    is_complete: bool = len(model.finished_call_ids) == args.jobs
    if is_complete and not args.keep:
        shutil.rmtree(home, ignore_errors=True)
    else:
        print(f"{name}: home and log kept in {home}", file=sys.stderr)
    return is_complete


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add_argument = parser.add_argument
    add_argument("contestants", nargs="+", choices=CONTESTANTS)
    add_argument("--jobs", type=int, default=100, help="jobs due at once (default 100)")
    add_argument(
        "--model-delay", type=float, default=1.0, help="seconds per model call (default 1)"
    )
    add_argument(
        "--tuned", action="store_true", help="raise the parallel-run setting, if any, to --jobs"
    )
    add_argument(
        "--cache",
        type=Path,
        default=Path.home() / ".cache/rota-race",
        help="the peers' install directory",
    )
    add_argument(
        "--rota",
        default=ROTA_EXECUTABLE,
        metavar="PATH",
        help="the rota executable (default: in .venv/)",
    )
    add_argument(
        "--timeout",
        type=float,
        default=600,
        help="timeout after the due time, in seconds (default 600)",
    )
    add_argument("--keep", action="store_true", help="keep each contestant's home and log")
    add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return 0 if measure_burst(args.inside, args) else 1
    # The PID namespace keeps detached children in the measured tree, and ends them with the run.
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    failed = False
    for name in args.contestants:
        if CONTESTANTS[name].package:
            install_contestant(name, args)  # before entering the namespace, which has no network
        command = [*unshare, sys.executable, __file__, "--inside", name, *sys.argv[1:]]
        failed |= subprocess.run(command, check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
