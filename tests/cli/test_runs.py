import asyncio
import os
import socket
from importlib.metadata import version

import pytest

from rota.agent import providers
from tests.fakes.model import build_call_reply, build_report_reply
from tests.harness import ROOT, async_wait_until

on_sqlite = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


def test_run_prints_progress_to_stderr_and_report_to_stdout(rota, model, database_backend):
    model.set_script(build_call_reply("recall"), build_report_reply("All **good**."))
    result = rota("run", "How are things?")

    assert result.stdout == "All **good**.\n"
    assert "calls    recall" in result.stderr
    assert "300 tokens · $0.0012 · delivered" in result.stderr


def test_run_delivers_without_a_server(rota, slack):
    run = rota.run_json("run", "--command", "echo hi", "--to", "slack:#eng")
    assert (run["status"], run["delivery"], run["report"]) == ("success", "delivered", "hi")
    assert [post["markdown"] for post in slack.list_posts("C0ENG")] == ["hi"]


def test_run_exits_1_on_run_or_delivery_failure(rota, slack):
    failed = rota("run", "--command", "echo oops >&2; exit 3", code=1)
    assert failed.stderr.endswith("The command exited with status 3.\noops\n")
    assert "rota resend" in rota("run", "--command", "date", "--to", "slack:C0OLD", code=1).stderr


def test_failed_one_off_run_alerts_only_if_alert_is_set(rota, slack):
    rota("run", "--command", "exit 3", code=1)
    rota("run", "--command", "exit 4", "--alert", "slack:C0ENG", code=1)
    assert rota.run_json("inbox") == []
    [post] = slack.list_posts()
    assert post["markdown"].startswith("A one-off run failed. The command exited with status 4.")


def test_undeliverable_one_off_report_is_alerted_without_a_server(rota, slack):
    rota("run", "--command", "date", "--to", "slack:C0OLD", "--alert", "slack:C0ENG", code=1)
    [post] = slack.list_posts()
    assert post["markdown"].startswith("A one-off run could not deliver its report")


def test_rehearsal_posts_nothing_and_changes_no_state(rota, model, slack):
    model.set_script(build_report_reply("Draft."))
    added = rota.run_json("add", "job", "--every", "1d", "--prompt", "Hi", "--to", "slack:C0ENG")
    rehearsal = rota.run_json("rehearse", "job")

    assert (rehearsal["report"], rehearsal["runsPerMonth"], rehearsal["monthlyCostUsd"]) == (
        "Draft.",
        30,
        0.018,
    )
    providers.load_model.cache_clear()  # its connections belong to the last command's event loop
    assert "nothing was posted" in rota("rehearse", "job").stderr
    assert (slack.list_posts(), rota.run_json("runs"), rota.run_json("list")) == ([], [], [added])


async def test_runs_inbox_and_log_json_have_documented_fields(engine, model, rota):
    model.set_script(build_report_reply("Report."))
    engine.add_schedule(prompt="Hi")
    first_id, second_id = [(await engine.fire_schedule()).id for _ in range(2)]

    run, older_run = rota.run_json("runs", "job")
    expected = {"id": second_id, "schedule": "job", "status": "success", "error": None}
    expected |= {"delivery": "delivered", "tokens": 150, "costUsd": 0.0006}
    assert {key: run[key] for key in expected} == expected
    assert [run[key][-1] for key in ("scheduledFor", "startedAt", "finishedAt")] == ["Z"] * 3
    assert (older_run["id"], rota.run_json("runs", "--limit", 1)) == (first_id, [run])

    [item] = rota.run_json("inbox", "--limit", 1)
    assert [item[key] for key in ("schedule", "run", "kind", "content")] == [
        "job",
        second_id,
        "report",
        "Report.",
    ]
    assert item["createdAt"].endswith("Z")

    log = rota.run_json("log", second_id[:8].upper())
    assert (log["report"], len(log["transcript"])) == ("Report.", 3)
    assert rota.run_json("log", second_id, "--follow") == log
    assert "sendScheduledMessage" in rota("log", second_id).stdout
    assert "success  delivered" in rota("runs").stdout
    assert "job · report" in rota("inbox").stdout
    assert sum(day["tokens"] for day in rota.run_json("usage")) == 300
    assert "In all: $0.0012" in rota("usage").stdout


def test_trigger_queues_run_and_stop_cancels_run(rota):
    added = rota.run_json("add", "job", "--every", "1h", "--command", "true")
    run = rota.run_json("trigger", "job")
    assert (run["status"], run["trigger"], rota.run_json("list")) == ("queued", "manual", [added])

    assert rota.run_json("stop", run["id"])["status"] == "cancelled"
    assert "has ended already" in rota.get_error_message("stop", run["id"])
    assert "made no report" in rota.get_error_message("resend", run["id"])


@on_sqlite
@pytest.mark.parametrize(("command", "code"), [("echo hi", 0), ("false", 1)])
async def test_trigger_with_wait_exits_with_run_outcome(engine, rota, command, code):
    engine.add_schedule(command=command)
    trigger_task = asyncio.create_task(
        asyncio.to_thread(rota, "trigger", "job", "--wait", code=code)
    )
    await async_wait_until(engine.list_runs)
    await engine.execute_due_runs()
    assert ("hi" in (await trigger_task).stdout.splitlines()) == (code == 0)


def test_undelivered_report_is_listed_until_dismissed_and_can_be_resent(rota, slack):
    run_id = rota.run_json("run", "--command", "echo hi", "--to", "slack:C0OLD", code=1)["id"]
    assert [view["id"] for view in rota.run_json("runs", "--undelivered")] == [run_id]

    rota("dismiss", run_id)
    assert rota.run_json("runs", "--undelivered") == []
    assert rota.run_json("resend", run_id)["delivery"] == "pending"


def test_doctor_passes_new_home_and_reports_missing_token(rota):
    verdicts = {finding["check"]: finding["verdict"] for finding in rota.run_json("doctor")}
    assert [verdicts[check] for check in ("database", "server", "model")] == ["ok", "warn", "warn"]

    rota("add", "brief", "--every", "1h", "--command", "date", "--to", "slack:C0ENG")
    assert "brief cannot deliver until SLACK_BOT_TOKEN is set" in rota("doctor", code=1).stdout


def test_doctor_reports_missing_scope_and_channel_membership(rota, slack):
    slack.scopes.remove("chat:write")
    rota("add", "brief", "--every", "1h", "--command", "date", "--to", "slack:#outside")
    report = rota("doctor", code=1).stdout

    assert "The scope chat:write is missing" in report
    assert "slack:#outside: the app is not a member" in report


def test_manifest_and_version_create_no_home_directory(rota, home):
    assert "chat:write" in rota.run_json("slack", "manifest")["oauth_config"]["scopes"]["bot"]
    assert rota("--version").stdout == f"rota {version('rota')}\n"
    assert not home.exists()


def test_serve_on_a_port_in_use_applies_nothing(rota):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ["ROTA_PORT"] = str(listener.getsockname()[1])
        message = rota.get_error_message("serve", ROOT / "examples/quickstart.toml")
    assert "Stop the other server, or set ROTA_HOST and ROTA_PORT" in message
    assert rota.run_json("list") == []


def test_environment_variables_override_env_file(rota, home):
    home.mkdir()
    (home / ".env").write_bytes("ROTA_DAILY_BUDGET=7\r\nROTA_PORT=x\r\n".encode("utf-8-sig"))
    assert "ROTA_PORT: Input should be a valid integer" in rota.get_error_message("usage")
    os.environ["ROTA_PORT"] = "0"
    assert "of $7.00" in rota("usage").stdout
