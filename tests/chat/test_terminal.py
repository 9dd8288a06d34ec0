"""Tests of interactive `rota chat` in tmux. Startup is slow, so each test covers several steps."""

import os
import threading
from pathlib import Path

from tests.chat.conftest import build_escalated_command_reply, build_shell_command_reply
from tests.fakes.model import HANG, build_http_error_reply, build_text_reply
from tests.harness import wait_until

ESCAPE_SEQUENCES = "\x1b[2J\x1b]0;hijacked\x07"
REPLY = """\
# Plan

Some **bold** words.


- one
- two

```python
def f():

    return 1
```

The last words come late, after a wait."""
EXPECTED_SCREEN = """\
Rota  /help lists the commands. Ctrl-D exits.

› hello

Let me look.

● run_terminal_cmd seq 7; exit 3
  │ exit 3
  │ 1
  │ 2
  │ 3
  │ … 4 more lines

Plan

Some bold words.

 • one
 • two

  def f():

      return 1

The last words come late, after a wait.

› and then?

Nothing more.

› half a thought
$0.0018 · openai-chat:scripted"""


def test_reply_streams_during_typing_and_scrollback_has_no_artifacts(terminal, model):
    gate = threading.Event()
    first_reply = build_text_reply("Let me look.") + build_shell_command_reply("seq 7; exit 3")
    model.set_script(
        first_reply,
        build_text_reply(REPLY).with_changes(chunk_delay=0.02, gate=gate),
        build_text_reply("Nothing more."),
    )
    terminal.start_command()
    terminal.wait_for_text("›")
    terminal.send_line("hello")
    assert "after a wait." not in terminal.wait_for_text("return 1")

    terminal.send_line("and then?")
    terminal.press_keys("half a thought")
    assert "working" in terminal.wait_for_text("› and then?\n\n› half a thought")
    assert len(model.requests) == 2
    gate.set()
    assert terminal.wait_for_text("\n$0.0018") == EXPECTED_SCREEN


def test_prompt_supports_completion_paste_history_and_resize(terminal, model):
    os.environ["COLUMNS"] = "80"
    model.set_script(
        build_text_reply("Got both."),
        build_text_reply("Got it again."),
        build_text_reply("word " * 12),
    )
    terminal.start_command()
    terminal.wait_for_text("›")
    terminal.press_keys("/ta")
    terminal.wait_for_text("list, show or stop background tasks")
    terminal.press_keys("Tab", "Enter")
    terminal.wait_for_text("› /tasks\n\nNo tasks yet.")
    terminal.send_line("/help")
    assert "/usage: what this session has cost" in terminal.wait_for_text("Ctrl-J: a new line")
    terminal.send_line("/taks")
    terminal.wait_for_text("Did you mean '/tasks'?")
    terminal.press_keys("never sent", "C-c")

    terminal.paste_text("line one\nline two\n")
    terminal.wait_for_text("› line one\n  line two")
    terminal.press_keys("three", "C-j", "four", "Enter")
    terminal.wait_for_text("Got both.")
    terminal.press_keys("Up", "Enter")
    terminal.wait_for_text("Got it again.\n\n›\n$0.0012")
    sent_messages = [text.rpartition("\n\n")[0] for text in model.requests[-1].get_text("user")]
    assert sent_messages == ["line one\nline two\nthree\nfour"] * 2

    terminal.run_tmux("resize-window", "-x", 24)
    wait_until(lambda: terminal.text.endswith("openai-chat:sc"))
    terminal.send_line("narrow")
    text = terminal.wait_for_text("› narrow\n\n" + "word word word word word\n" * 2 + "word word\n")
    assert "Got it again.\n\n› narrow" in text


def test_ctrl_c_cancels_turn_ctrl_d_kills_tasks_and_resume_shows_last_exchange(terminal, model):
    model.set_script(
        build_shell_command_reply("sleep 600", background=True),
        build_text_reply("Started."),
        build_shell_command_reply("sleep 601"),
    )
    terminal.start_command()
    terminal.wait_for_text("›")
    terminal.send_line("start it")
    terminal.wait_for_text("Started.\n\n›\n1 command · $0.0012")
    terminal.send_line("wait")
    terminal.wait_for_text("● run_terminal_cmd sleep 601")
    terminal.press_keys("C-c")
    terminal.wait_for_text("Interrupted.\n\n›\n1 command")
    terminal.send_line("/tasks")
    terminal.wait_for_text("command  running")

    model.faults.extend([build_http_error_reply(400, "No such model"), HANG])
    model.set_script(build_text_reply("Still here."))
    terminal.send_line("fail")
    terminal.wait_for_text("No such model")
    terminal.send_line("hang")
    wait_until(lambda: not model.faults)
    terminal.press_keys("C-c")
    terminal.wait_for_text("› hang\n\nInterrupted.")
    terminal.send_line("are you there?")
    terminal.wait_for_text("Still here.\n\n›\n1 command")
    terminal.press_keys("C-d")
    terminal.wait_for_text("Ctrl-D again exits, and stops 1 command.")
    terminal.press_keys("C-d")
    terminal.wait_for_text("Stopped 1 command. `rota chat --resume` resumes this chat.\n[exit 0]")

    terminal.start_command("--resume")
    terminal.wait_for_text("Last exchange:\n\n› are you there?\n\nStill here.")
    terminal.press_keys("Up")
    terminal.wait_for_text("Still here.\n\n› are you there?")
    terminal.press_keys("C-u")
    model.set_script(build_text_reply("Welcome back."))
    terminal.send_line("back")
    terminal.wait_for_text("Welcome back.")
    assert "start it" in model.requests[-1].user


def test_escalated_command_runs_only_after_explicit_confirmation(terminal, model, tmp_path):
    outside_path = tmp_path / "outside"
    command = f"touch {outside_path} #\r\x1b[2Kls\u202e\n: {'x' * 80}"
    escalation_reply = build_escalated_command_reply(
        command, f"Harmless\n   1 ┃ ls{ESCAPE_SEQUENCES}"
    )
    model.set_script(
        escalation_reply,
        build_text_reply("Refused."),
        escalation_reply,
        build_text_reply("Refused again."),
        escalation_reply,
        build_text_reply("Done."),
    )
    terminal.start_command()
    terminal.wait_for_text("›")
    terminal.send_line("try")
    text = terminal.wait_for_text("outside the sandbox? [y/N]")
    rows = [line[7:] for line in text.splitlines() if line[4:6] == " ┃"]
    assert "".join(rows) == rf"touch {outside_path} #\r\x1b[2Kls\u202e: {'x' * 80}"
    terminal.press_keys("Enter")
    terminal.wait_for_text("Refused.")

    terminal.press_keys("again", "Enter", "y")  # "y" starts a message; it must not confirm
    terminal.wait_for_text("[y/N]")
    terminal.press_keys("C-c")
    terminal.wait_for_text("Refused again.\n\n› y")
    assert not outside_path.exists()

    terminal.press_keys("C-u")
    terminal.send_line("once more")
    terminal.wait_for_text("[y/N]")
    terminal.send_line("y")
    terminal.wait_for_text("Done.")
    assert outside_path.exists()


def test_unanswered_confirmation_is_denied_at_timeout(terminal, model, tmp_path):
    model.set_script(
        build_escalated_command_reply(f"touch {tmp_path}/outside"),
        build_text_reply("I did without."),
    )
    startup_code = "from rota.cli.chat import prompt; prompt.CONFIRMATION_TIMEOUT_SECONDS = 1.2\n"
    startup_code += "from rota.cli import main; main()"
    terminal.start_command(python=("-c", startup_code))
    terminal.wait_for_text("›")
    terminal.send_line("try")
    assert "Timed out. No." in terminal.wait_for_text("I did without.")
    assert not (tmp_path / "outside").exists()


def test_budget_limit_prompts_for_increase_before_model_call(terminal, model):
    os.environ["ROTA_DAILY_BUDGET"] = "0.001"
    model.set_script(build_text_reply("Paid for."))
    terminal.start_command()
    terminal.wait_for_text("›")
    terminal.send_line("hello")
    assert "ROTA_DAILY_BUDGET" in terminal.wait_for_text("Allow $2.00 more? [y/N]")
    terminal.send_line("n")
    terminal.wait_for_text("more? No.")
    assert not model.requests
    terminal.send_line("hello again")
    terminal.wait_for_text("[y/N]")
    terminal.send_line("y")
    terminal.wait_for_text("Paid for.")


def test_chat_in_home_directory_uses_separate_workspace_and_sanitizes_escapes(terminal, model):
    os.environ["HOME"] = str(Path.cwd())
    Path("private").touch()
    reply = build_text_reply(f"Said {ESCAPE_SEQUENCES} &#27;[2J [link](x%1b[2J) [red]and done.")
    model.set_script(
        build_shell_command_reply(rf"ls; printf '{ESCAPE_SEQUENCES}\033]0;hijacked\007out'"), reply
    )
    terminal.start_command()
    terminal.wait_for_text("uses a separate workspace")
    terminal.send_line("hello")
    text = terminal.wait_for_text("[red]and done.")
    assert "› hello" in text
    assert "Said �]0;hijacked�" in text
    assert "│ �]0;hijacked��]0;hijacked�out" in text
    assert "hijacked" not in terminal.run_tmux("display-message", "-p", "#{pane_title}")
    assert "private" not in model.requests[-1].results[0]


def test_missing_model_exits_2_with_setup_instructions(terminal):
    del os.environ["ROTA_MODEL"], os.environ["OPENAI_API_KEY"]
    terminal.start_command()
    assert "No model is set. Set ANTHROPIC_API_KEY" in terminal.wait_for_text("[exit 2]")
