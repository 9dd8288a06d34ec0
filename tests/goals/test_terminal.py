"""Tests of goals and loops through `rota chat`."""

import pytest

from tests.chat.conftest import terminal  # noqa: F401
from tests.fakes.model import HANG, build_call_reply, build_http_error_reply, build_text_reply
from tests.harness import wait_until

pytestmark = pytest.mark.usefixtures("project_directory")


def test_noninteractive_chat_waits_for_goal_and_exits_1_if_blocked(rota, model):
    model.faults.append(build_http_error_reply(401))
    model.set_script(
        build_text_reply("Not yet."),
        build_call_reply("update_goal", completed=True),
        build_text_reply("Finished."),
    )
    completed = rota("chat", "-p", "/goal Tidy up --verify true")
    assert completed.stdout.endswith("Not yet.\nFinished.\n")
    assert "Goal completed. Verified by `true`." in completed.stderr
    model.set_script(build_text_reply("I cannot."))
    blocked = rota("chat", "-p", "/goal Square the circle", code=1)
    assert blocked.stderr.count("Goal blocked. 3 turns in a row made no progress.") == 1
    assert rota("chat", "--resume", "-p", "/goal status").stdout.startswith("Goal blocked")


def test_noninteractive_chat_warns_that_loop_was_stopped(rota, model):
    assert "Stopped 1 loop" in rota("chat", "-p", "/loop 5m Look").stderr


def test_status_line_shows_goal_and_loop_and_ctrl_c_pauses_goal(terminal, model):  # noqa: F811
    model.set_script(HANG)
    terminal.start_command()
    terminal.wait_for_text("$0.00")
    terminal.send_line("/loop 5m Look")
    terminal.wait_for_text("1 loop · $0.00")
    terminal.send_line("/goal Think hard")
    terminal.wait_for_text("working · goal active · 1 loop")
    wait_until(lambda: model.requests)
    terminal.press_keys("C-c")
    terminal.wait_for_text("Goal paused. It was interrupted.")
    terminal.wait_for_text("\ngoal paused · 1 loop")
    terminal.press_keys("/goal re")
    terminal.wait_for_text(" resume\n")
