"""Third-party servers on loopback. scripts/test-real-parts installs them."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from slack_sdk import WebClient

from tests.harness import ROOT, wait_until

SEED = {
    "tokens": {"xoxb-rota": {"login": "rota"}, "xoxp-reader": {"login": "reader"}},
    "slack": {"users": [{"name": "rota"}, {"name": "reader"}], "channels": [{"name": "eng"}]},
}


@contextmanager
def run_server(directory, *command):
    """Start `command` in `directory` on a free port, and yield its URL once it is listening."""
    if not shutil.which(command[0]):
        pytest.exit("Run these tests with scripts/test-real-parts, which installs their servers.")
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    log_path = directory / f"{command[0]}.log"
    with log_path.open("w") as log:
        command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)

    def is_listening():
        assert process.poll() is None, log_path.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def local_model(home):
    """Configure a small local model as the default model.

    These tests do not measure answer quality.
    """
    os.environ.update(
        ROTA_MODEL="local:HuggingFaceTB/SmolLM2-135M-Instruct",
        ROTA_CACHE_DIRECTORY=str(ROOT / ".tools/real-parts/cache"),
        ROTA_MAX_OUTPUT_TOKENS="200",  # bounds the time of a repetitive reply
    )


class SlackReader:
    """A Slack client for a workspace member, which reads what Rota posts."""

    def __init__(self, api_url):
        self.api = WebClient("xoxp-reader", base_url=api_url)
        self.id = self.api.auth_test()["user_id"]
        channels = self.api.conversations_list()["channels"]
        [self.channel_id] = [channel["id"] for channel in channels if channel["name"] == "eng"]

    def list_posts(self, channel):
        return self.api.conversations_history(channel=channel)["messages"]

    def list_replies(self, channel, ts):
        return self.api.conversations_replies(channel=channel, ts=ts)["messages"][1:]

    def list_dms(self):
        [conversation] = self.api.conversations_list(types="im")["channels"]
        return self.list_posts(conversation["id"])


@pytest.fixture
def reader(tmp_path, home):
    """Start the `emulate` Slack server, configure Rota to use it, and yield a SlackReader."""
    seed = tmp_path / "seed.json"
    seed.write_text(json.dumps(SEED))
    with run_server(tmp_path, "emulate", "start", "--service", "slack", "--seed", seed) as url:
        os.environ.update(SLACK_BOT_TOKEN="xoxb-rota", ROTA_SLACK_API_URL=f"{url}/api/")
        yield SlackReader(f"{url}/api/")
