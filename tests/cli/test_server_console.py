"""The terminal output of `rota serve`."""

import os
import re

import pytest


@pytest.fixture(autouse=True)
def ephemeral_port(home):
    os.environ["ROTA_PORT"] = "0"


def serve_job(terminal, tmp_path, fields):
    """Start `rota serve` in `terminal` with one schedule that fires immediately.

    `fields` is TOML that is appended to the schedule's table, in a file under `tmp_path`.
    """
    path = tmp_path / "jobs.toml"
    path.write_text(f'[schedules.job]\nevery = "1h"\nfire_immediately = true\n{fields}')
    terminal.start_command(path, command="serve")


def get_unwrapped_text(terminal):
    return terminal.run_tmux("capture-pane", "-p", "-J", "-S", "-")


def test_terminal_shows_link_progress_and_report_without_log_records(terminal, tmp_path):
    release_path = tmp_path / "release"
    command = f"until [ -e {release_path} ]; do sleep 0.1; done; echo All good."
    serve_job(terminal, tmp_path, f'command = "{command}"')
    terminal.wait_for_text("job is running…")
    release_path.touch()
    terminal.wait_for_text("│ All good.")
    terminal.press_keys("C-c")
    terminal.wait_for_text("Stopping…\n[exit 0]")

    text = get_unwrapped_text(terminal)
    assert "jobs.toml: 1 schedule." in text and "Rota is running. Ctrl-C stops it." in text
    text, link_count = re.subn(r"Dashboard: http://127\.0\.0\.1:\d+/\S+ *\n", "", text)
    assert link_count == 1
    assert not re.search(r"\w=\S|\d\d:\d\d:\d\d|\[info", text)


def test_failed_run_is_one_sentence_with_its_cause_and_log_command(terminal, rota, tmp_path):
    serve_job(terminal, tmp_path, "command = 'echo [red]no disk >&2; exit 3'")
    terminal.wait_for_text("job failed: ")
    [run] = rota.run_json("runs")
    expected = f"job failed: The command exited with status 3. See `rota log {run['id']}`."
    assert expected in terminal.wait_for_text("[red]no disk")  # the alert has the command's stderr


def test_undelivered_report_names_destination_and_cause(terminal, slack, tmp_path):
    serve_job(terminal, tmp_path, 'message = "Hello"\nto = "slack:C0MISSING"')
    terminal.wait_for_text("The report of job did not reach slack:C0MISSING: channel_not_found.")


def test_failing_loop_shows_its_cause_and_traceback(terminal, slack, tmp_path):
    os.environ["SLACK_APP_TOKEN"] = "xapp-wrong"
    terminal.start_command(command="serve")
    terminal.wait_for_text("Traceback")
    assert re.search(r"slack: loop failed: .*invalid_auth.*Traceback", terminal.text, re.DOTALL)


def test_debug_level_shows_full_records(terminal, tmp_path):
    os.environ["ROTA_LOG_LEVEL"] = "debug"
    serve_job(terminal, tmp_path, 'message = "Hello"')
    terminal.wait_for_text("Hello")
    assert re.search(r"\d\d:\d\d:\d\d \[debug.*run started .*schedule=", terminal.text)
