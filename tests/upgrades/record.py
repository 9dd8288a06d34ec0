"""A script that records a database in the current format, with runs in flight, for upgrade tests.

    python -m tests.upgrades.record

Run it once for each format. Never record a released format again.
"""

import json
import os
import re
import sqlite3
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from psutil import process_iter

from rota.store.connection import MIGRATIONS_DIRECTORY
from tests.fakes.model import (
    HANG,
    FakeModel,
    build_call_reply,
    build_report_reply,
    build_text_reply,
)
from tests.fakes.postgres import Postgres
from tests.fakes.slack import TOKEN, FakeSlack
from tests.harness import Cli, wait_until

FORMATS_DIRECTORY = Path(__file__).with_name("formats")
WRITE_FILE_COMMAND = "echo rain,1 > /output/rain.csv"
SLEEP_COMMAND = "sleep 612"

# The model's replies for each prompt. The server is killed at each `HANG`, and in `SLEEP_COMMAND`.
SCRIPTS = {
    "finished": [
        build_call_reply("run_terminal_cmd", command=WRITE_FILE_COMMAND, description="Count"),
        build_report_reply("It rained. Ça va? ☔", files=["/output/rain.csv"]),
    ],
    "failed": [build_call_reply("fail", reason="The shop is closed.")],
    "after-its-command": [HANG, build_report_reply("Two orders.")],
    "after-two-tools": [
        build_call_reply("remember", notes="halfway") + build_call_reply("recall"),
        HANG,
        build_report_reply("Done."),
    ],
    "inside-a-command": [
        build_call_reply("run_terminal_cmd", command=SLEEP_COMMAND, description="Wait"),
        build_report_reply("Cut."),
    ],
    "inside-a-child": [
        build_call_reply("sandbox", task="the-child"),
        build_report_reply("It is sunny."),
    ],
    "the-child": [
        build_call_reply("run_terminal_cmd", command="echo sun", description="Look"),
        HANG,
        build_text_reply("Sun."),
    ],
    "a-chat": [build_text_reply("Hello.")],
}


def get_script(request):
    return next(script for prompt, script in SCRIPTS.items() if prompt in request.user)


def read_listings(rota):
    """Return the JSON output of `rota list`, `runs` and `inbox`, and of `log` for each run."""
    listings = {name: rota.run_json(name) for name in ("list", "runs", "inbox")}
    return listings | {
        "logs": {run["id"]: rota.run_json("log", run["id"]) for run in listings["runs"]}
    }


def add_schedule(rota, name, *options):
    rota("add", name, "--at", "2200-01-01T00:00:00Z", "--fire-immediately", *options)


def start_workload(rota, model):
    """Add schedules in every state through `rota`, and wait until each in-flight run blocks.

    `model` is configured to reply from SCRIPTS.
    """
    model.respond = lambda request: get_script(request)[request.step]
    os.chdir("/usr/share")
    rota("chat", "-p", "a-chat")
    for name in ("finished", "failed"):
        add_schedule(rota, name, "--prompt", name)
    add_schedule(rota, "undelivered", "--message", "Kept.", "--to", "slack:C0NOWHERE")
    rota.wait_for_runs(count=3)
    rota("add", "paused", "--cron", "0 9 * * 1-5", "--timezone", "Asia/Tokyo", "--message", "Hi.")
    rota("pause", "paused")

    request_count = len(model.requests)
    add_schedule(
        rota,
        "after-its-command",
        "--command",
        "echo 2",
        "--when",
        "new",
        "--prompt",
        "after-its-command",
    )
    for name in ("after-two-tools", "inside-a-command", "inside-a-child"):
        add_schedule(rota, name, "--prompt", name)
    wait_until(lambda: len(model.requests) == request_count + 7)
    wait_until(
        lambda: any(
            SLEEP_COMMAND.split() == process.info["cmdline"]
            for process in process_iter(["cmdline"])
        )
    )


def dump_database(url, home):
    """Return the SQL dump of Postgres at `url`, or of SQLite in `home` if `url` is empty."""
    if url:
        options = ["--inserts", "--no-owner", "--no-privileges"]
        text = subprocess.check_output(["pg_dump", *options, url], text=True)
        return re.sub(r"(?m)^(--|\\\w*restrict).*\n+", "", text)  # strip comments and psql commands
    return "\n".join(sqlite3.connect(home / "rota.db").iterdump()) + "\n"


def record_database(backend, url):
    """Run the workload on `backend`, kill the server, and save the SQL dump and the listings.

    `url` is the Postgres URL, or an empty string for SQLite.
    """
    format_directory = (
        FORMATS_DIRECTORY / max(MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py")).name[:4]
    )
    format_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, FakeModel() as model, FakeSlack() as slack:
        os.environ.update(
            TZ="UTC",
            ROTA_HOME=home,
            ROTA_DATABASE_URL=url,
            ROTA_MODEL="openai-chat:scripted",
            ROTA_PRICES='{"openai-chat:scripted": {"input": 1, "output": 10}}',
            OPENAI_BASE_URL=f"{model.url}/v1",
            OPENAI_API_KEY="sk-test-key",
            SLACK_BOT_TOKEN=TOKEN,
            ROTA_SLACK_API_URL=slack.api_url,
        )
        server = (rota := Cli(Path(home))).start_server()
        try:
            start_workload(rota, model)
        finally:
            server.kill()
        add_schedule(rota, "queued", "--message", "At last.", "--to", "slack:C0ENG")
        (format_directory / f"{backend}.sql").write_text(dump_database(url, Path(home)))
        snapshot = {"at": datetime.now(UTC).isoformat(), "listings": read_listings(rota)}
        (format_directory / f"{backend}.json").write_text(json.dumps(snapshot) + "\n")


if __name__ == "__main__":
    record_database("sqlite", "")
    with Postgres() as postgres:
        record_database("postgres", postgres.create_database())
