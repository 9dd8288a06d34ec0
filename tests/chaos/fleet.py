"""Supervision of real servers on one database, and fault injection into them."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from tests.chaos.flaky_services import INPUT_PRICE, OUTPUT_PRICE
from tests.fakes.slack import TOKEN
from tests.harness import ROOT, TIMEOUT_SECONDS, wait_until

# The weight of each fault. A long freeze lasts until the other servers have taken over.
PROCESS_FAULTS = {"kill": 5, "terminate": 2, "short freeze": 6, "long freeze": 2}
DATABASE_FAULTS = {"restart Postgres": 2, "drop connections": 4}
BUG_EVENT_PATTERN = re.compile(
    '"event": "(run crashed|run interrupted|tool failed|lane failed|transport failed)"'
)


@dataclass
class InjectedFault:
    kind: str
    server: str | None
    started_at: float
    ended_at: float


class Server:
    def __init__(self, name, output_directory, env, module):
        self.name, self.env = name, env
        self.log_path = output_directory / f"{name}.log"
        self.fault = None  # the latest InjectedFault
        self._is_ready = False
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, "serve"],
                env=env | {"OPENAI_BASE_URL": env["OPENAI_BASE_URL"].format(server=name)},
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )

    @property
    def is_ready(self):
        self._is_ready = self._is_ready or '"event": "serving"' in self.log_path.read_text()
        return self._is_ready

    @property
    def is_fault_free(self):
        return not self.fault or self.fault.ended_at < time.time()

    @property
    def is_exit_expected(self):
        return self.fault and self.fault.kind in ("kill", "terminate")


class Fleet:
    def __init__(self, output_directory, env, homes, postgres, module="rota"):
        self._output_directory, self._postgres, self._module = output_directory, postgres, module
        self._database_url = env.get("ROTA_DATABASE_URL")
        self._start_count = 0
        self.server_faults = []
        self.server_errors = []  # unexpected exits, hangs and logged bugs
        self.servers = [self._start_server(env | {"ROTA_HOME": str(home)}) for home in homes]

    def _start_server(self, env):
        self._start_count += 1
        return Server(f"server{self._start_count}", self._output_directory, env, self._module)

    def close(self):
        for server in self.servers:
            server.process.kill()
            server.process.wait()

    def list_healthy_servers(self):
        """Replace the servers that have exited, and return those that are ready and fault-free."""
        for index, server in enumerate(self.servers):
            if server.process.poll() is not None:
                self._record_exit(server)
                self.servers[index] = self._start_server(server.env)
        return [server for server in self.servers if server.is_ready and server.is_fault_free]

    def supervise_servers(self, seconds):
        """Replace any server that exits during the next `seconds`."""
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self.list_healthy_servers()
            time.sleep(min(remaining_seconds, 0.1))

    def stop_servers(self):
        """Stop every server, and record each unclean exit and logged bug in `server_errors`.

        A server that is still starting has no runs in flight, so it is killed.
        """
        for server in self.servers:
            server.process.send_signal(signal.SIGCONT)
            if not server.is_exit_expected:
                self._stop_server(server, "terminate" if server.is_ready else "kill")
        for server in self.servers:
            try:
                server.process.wait(TIMEOUT_SECONDS)
                self._record_exit(server)
            except subprocess.TimeoutExpired:
                self.server_errors.append(f"{server.name} did not exit after SIGTERM")
        for log_path in self._output_directory.glob("server*.log"):
            self.server_errors += [
                f"{log_path.stem} logged {bug}"
                for bug in BUG_EVENT_PATTERN.findall(log_path.read_text())
            ]

    def _record_exit(self, server):
        exit_code = server.process.returncode
        is_killed = server.fault and server.fault.kind == "kill"
        if server.is_exit_expected:
            server.fault.ended_at = time.time()
        # A server that starts while Postgres is down is expected to exit with an error.
        if server.is_ready and not is_killed and (exit_code or not server.is_exit_expected):
            self.server_errors.append(f"{server.name} exited with {exit_code}")

    def inject_fault(self, kind, rng):
        """Inject a fault of `kind` into Postgres or a healthy server.

        `rng` chooses the server and the duration.
        """
        server_fraction, duration_fraction = rng.random(), rng.random()
        healthy_servers = wait_until(self.list_healthy_servers, 5 * TIMEOUT_SECONDS)
        server = healthy_servers[int(server_fraction * len(healthy_servers))]
        if kind in DATABASE_FAULTS:
            started_at = time.time()
            if kind == "restart Postgres":
                self._restart_postgres(2 * duration_fraction)
            else:
                self._drop_connections()
            self.server_faults.append(InjectedFault(kind, None, started_at, time.time()))
        elif kind.endswith("freeze"):
            min_seconds = 14 if kind == "long freeze" else 0
            self._freeze_server(server, kind, min_seconds + 3 * duration_fraction)
        else:
            self._stop_server(server, kind)
            self.server_faults.append(server.fault)

    def _stop_server(self, server, kind):
        server.fault = InjectedFault(kind, server.name, time.time(), float("inf"))
        server.process.kill() if kind == "kill" else server.process.terminate()

    def _freeze_server(self, server, kind, seconds):
        server.fault = InjectedFault(kind, server.name, time.time(), time.time() + seconds)
        self.server_faults.append(server.fault)
        server.process.send_signal(signal.SIGSTOP)
        resume_timer = threading.Timer(seconds, server.process.send_signal, [signal.SIGCONT])
        resume_timer.daemon = True
        resume_timer.start()

    def _restart_postgres(self, seconds):
        self._postgres.stop()
        time.sleep(seconds)
        self._postgres.start()

    def _drop_connections(self):
        with psycopg.connect(self._database_url, autocommit=True) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )


@contextmanager
def start_fleet(
    output_directory, model, slack, postgres, database_url, server_count, module="rota", **settings
):
    """Start `server_count` servers with `settings`, and yield their Fleet when all are ready.

    Each server runs `module` against the fakes `model` and `slack` and the database at
    `database_url`, and logs to `output_directory`. If `postgres` is set, the last of several
    servers has a separate home directory, as it would on another machine.
    """
    env = {
        "PATH": os.environ["PATH"],
        "ROTA_PORT": "0",
        "ROTA_MODEL": "openai-chat:scripted",
        "ROTA_PRICES": json.dumps(
            {"openai-chat:scripted": {"input": INPUT_PRICE, "output": OUTPUT_PRICE}}
        ),
        "ROTA_MAX_OUTPUT_TOKENS": "1000",
        "ROTA_DAILY_BUDGET": "1000000",
        "OPENAI_BASE_URL": model.url + "/{server}/v1",
        "OPENAI_API_KEY": "sk-test-key",
        "SLACK_BOT_TOKEN": TOKEN,
        "ROTA_SLACK_API_URL": slack.api_url,
        **({"ROTA_DATABASE_URL": database_url} if database_url else {}),
        **{f"ROTA_{name.upper()}": str(value) for name, value in settings.items()},
    }
    homes = [output_directory / "home"] * server_count
    if postgres and server_count > 1:
        homes[-1] = output_directory / "home-apart"
    fleet = Fleet(output_directory, env, homes, postgres, module)
    try:
        wait_until(lambda: len(fleet.list_healthy_servers()) == server_count, 5 * TIMEOUT_SECONDS)
        yield fleet
    finally:
        fleet.close()
