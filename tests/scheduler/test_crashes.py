"""Recovery of real servers after SIGKILL, SIGTERM and SIGSTOP."""

import asyncio
import json
import resource
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.fakes.model import HANG, build_call_reply, build_report_reply
from tests.harness import wait_until


def test_restart_after_kill_runs_overdue_slot_late_and_repeats_no_delivery(rota, slack):
    server = rota.start_server()
    assert server.get_health_status() == 200
    rota("add", "before", "--in", "2s", "--command", "echo one", "--to", "slack:C0ENG")
    rota.wait_for_runs("before")
    server.kill()

    slot = rota.run_json(
        "add", "during", "--in", "1s", "--command", "echo two", "--to", "slack:C0ENG"
    )
    wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(slot["nextRunAt"]))
    rota.start_server()

    overdue_run, delivered_run = rota.wait_for_runs(count=2)
    assert (delivered_run["status"], overdue_run["status"], overdue_run["late"]) == (
        "success",
        "success",
        True,
    )
    assert [post["markdown"] for post in slack.list_posts()] == ["one", "two"]


def test_kill_at_any_dispatch_write_leaves_one_run_for_slot(rota, database_backend):
    slot = rota.run_json("add", "job", "--in", "1s", "--command", "echo hi")["nextRunAt"]
    wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(slot))
    script = Path(__file__).with_name("crashing_scheduler.py")
    *uncommitted, committed = json.loads(subprocess.check_output([sys.executable, script]))

    assert len(uncommitted) >= 4
    assert uncommitted == [[0, 0, 1]] * len(uncommitted)
    assert committed == [1, 1, 0]
    rota.start_server()
    assert [(run["scheduledFor"], run["status"]) for run in rota.wait_for_runs()] == [
        (slot, "success")
    ]
    assert len(rota.run_json("inbox")) == 1


def test_sigterm_drains_short_run_and_long_run_resumes_after_restart(rota, model):
    async def generate_reply(request):
        if "Short" in request.user:
            await asyncio.to_thread(wait_until, lambda: server.list_events("stopping"))
            return build_report_reply("Short one.")
        return HANG if request.step else build_call_reply("remember", notes="halfway")

    model.respond = generate_reply
    rota("add", "short", "--every", "1d", "--prompt", "Short.", "--fire-immediately")
    rota("add", "long", "--every", "1d", "--prompt", "Long.", "--fire-immediately")
    server = rota.start_server()
    wait_until(lambda: len(model.requests) == 3)
    assert server.terminate() == 0
    assert [run["status"] for run in rota.run_json("runs")] == ["running", "success"]
    assert "Traceback" not in server.output

    model.set_script(build_report_reply("Long one."))
    rota.start_server()
    rota.wait_for_runs(count=2)
    assert [item["content"] for item in rota.run_json("inbox")] == ["Long one.", "Short one."]
    assert [request.step for request in model.requests[3:]] == [1]


def test_two_servers_run_each_slot_once(rota, database_backend, tmp_path):
    servers = [rota.start_server(ROTA_MAX_CONCURRENT_RUNS="3") for _ in range(2)]
    execution_log, schedule_file = tmp_path / "executions", tmp_path / "many.toml"
    schedule_file.write_text(
        "".join(
            f'[schedules.s{index}]\nevery = "2s"\n'
            f'command = "echo s{index} >> {execution_log}; sleep 0.3"\n'
            for index in range(12)
        )
    )
    rota("apply", schedule_file)
    wait_until(lambda: all(server.list_events("run finished") for server in servers))
    for index in range(12):
        rota("pause", f"s{index}")
    wait_until(lambda: all(run["finishedAt"] for run in rota.run_json("runs")))

    runs = rota.run_json("runs")
    assert len({(run["schedule"], run["scheduledFor"]) for run in runs}) == len(runs)
    started_runs = [run for run in runs if run["startedAt"]]
    assert {run["status"] for run in started_runs} == {"quiet"}
    assert sorted(execution_log.read_text().split()) == sorted(
        run["schedule"] for run in started_runs
    )


@pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)
def test_frozen_server_loses_lease_and_posts_nothing_after_sigcont(
    rota, database_backend, model, slack
):
    async def freeze_server_and_reply(request):
        frozen_server.process.send_signal(signal.SIGSTOP)
        return build_report_reply("From the frozen one.")

    model.set_script(freeze_server_and_reply)
    frozen_server = rota.start_server()
    rota("add", "job", "--in", "2s", "--prompt", "Report.", "--to", "slack:C0ENG")
    wait_until(lambda: model.requests)
    model.set_script(build_report_reply("From the other."))
    rota.start_server()
    [run] = rota.wait_for_runs()

    frozen_server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen_server.get_health_status() == 200)
    assert frozen_server.terminate() == 0
    assert rota.run_json("runs") == [run]
    assert [post["markdown"] for post in slack.list_posts()] == ["From the other."]


@pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)
def test_server_frozen_before_post_sends_no_duplicate(rota, database_backend, slack):
    def freeze_server_once(users):
        del slack.conversations_open
        frozen_server.process.send_signal(signal.SIGSTOP)
        return slack.conversations_open(users)

    slack.conversations_open = freeze_server_once
    frozen_server = rota.start_server()
    rota("add", "job", "--in", "1s", "--message", "Hello.", "--to", "slack:U0ALICE")
    wait_until(lambda: "D0ALICE" in slack.channels)
    rota.start_server()
    rota.wait_for_runs()

    frozen_server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen_server.get_health_status() == 200)
    assert frozen_server.terminate() == 0
    assert [post["markdown"] for post in slack.list_posts()] == ["Hello."]


def test_full_disk_fails_health_check_without_data_loss(rota, model, slack):
    """Check that a full disk fails the health check and loses no data.

    RLIMIT_FSIZE simulates the full disk, so no server file can grow, including the log.
    """

    def set_file_size_limit(max_bytes):
        resource.prlimit(
            server.process.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY)
        )

    def fill_disk_and_reply(request):
        set_file_size_limit(0)
        return build_report_reply("Paid for once.")

    model.set_script(fill_disk_and_reply)
    server = rota.start_server()
    rota("add", "before", "--in", "1s", "--prompt", "Report.", "--to", "slack:C0ENG")
    wait_until(lambda: server.get_health_status() == 503)
    slot = rota.run_json("add", "during", "--in", "1s", "--message", "Late.", "--to", "slack:C0ENG")
    wait_until(lambda: datetime.now(UTC) > datetime.fromisoformat(slot["nextRunAt"]))
    assert (server.get_health_status(), slack.list_posts()) == (503, [])

    set_file_size_limit(resource.RLIM_INFINITY)
    assert [run["status"] for run in rota.wait_for_runs(count=2)] == ["success"] * 2
    assert sorted(post["markdown"] for post in slack.list_posts()) == ["Late.", "Paid for once."]
    assert len(model.requests) == 1
    wait_until(lambda: server.get_health_status() == 200)
