import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.fakes.model import build_call_reply
from tests.harness import TIMEOUT_SECONDS


def build_shell_command_reply(command, **options):
    return build_call_reply("run_terminal_cmd", command=command, description="A job", **options)


def build_escalated_command_reply(command, justification="It needs the host"):
    return build_shell_command_reply(
        command, sandbox_permissions="require_escalated", justification=justification
    )


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    return directory


class Terminal:
    """A driver for a `rota` command that runs in a dedicated tmux server."""

    def __init__(self, socket_path):
        self.socket_path = socket_path

    def run_tmux(self, *arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", self.socket_path, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def start_command(self, *arguments, command="chat", python=("-m", "rota")):
        """Start the `rota` subcommand `command` with `arguments` in a new 80x24 tmux window.

        `python` holds the interpreter arguments that start Rota. The window stays open to show the
        exit status.
        """
        program = shlex.join([sys.executable, *python, command, *map(str, arguments)])
        shell_script = f'trap : INT; {program}; echo "[exit $?]"; read _'
        self.run_tmux(
            "new-session", "-d", "-x", 80, "-y", 24, "-c", Path.cwd(), "sh", "-c", shell_script
        )

    def press_keys(self, *keys):
        self.run_tmux("send-keys", *keys)

    def send_line(self, text):
        self.press_keys(text, "Enter")

    def paste_text(self, text):
        self.run_tmux("set-buffer", text, ";", "paste-buffer", "-p")

    @property
    def text(self):
        """The text of the scrollback and the screen."""
        return self.run_tmux("capture-pane", "-p", "-S", "-").strip()

    def wait_for_text(self, expected):
        """Wait until the terminal contains `expected`, and return the terminal's text."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while expected not in (text := self.text):
            assert time.monotonic() < deadline, text
            time.sleep(0.05)
        return text


@pytest.fixture
def terminal(model):
    with tempfile.TemporaryDirectory() as directory:  # a socket's path must be short
        terminal = Terminal(f"{directory}/tmux")
        yield terminal
        terminal.run_tmux("kill-server")
