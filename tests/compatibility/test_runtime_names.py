"""Released names that appear only at run time, observed through the CLI, HTTP, Slack and SQL.

One workload covers them all, because starting a server takes longer than the workload does.
"""

import json
import os
import re
import sys
from functools import partial

import httpx2
import pytest
from aiohttp import web
from mcp import Client, StdioServerParameters

from tests.api.test_traces import Collector
from tests.compatibility import database, http_names, model_scripts
from tests.compatibility.database import execute_sql, replace_variable_parts
from tests.compatibility.snapshots import (
    assert_released_names_exist,
    list_key_paths,
    list_schema_names,
)
from tests.fakes.slack_events import find_buttons
from tests.harness import ROOT, TIMEOUT_SECONDS, wait_until
from tests.slack.conftest import slack  # noqa: F401

ADMIN = "U0ALICE"
DISTANT_INSTANT = "2200-01-01T00:00:00Z"
# The scripts whose requests show which tools each kind of agent is offered.
AGENT_SCRIPTS = {
    "run": "run",
    "chat": "terminal session",
    "schedules": "Slack session",
    "sandbox-child": "sandbox subagent",
    "plan-child": "plan subagent",
}


@pytest.fixture
def workload(rota, model, slack, site, home, tmp_path, monkeypatch):  # noqa: F811
    (project_directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(project_directory)
    with Collector() as collector:
        yield Workload(rota, model, slack, site, home, collector)


class Workload:
    def __init__(self, cli, model, slack, site, home, collector):  # noqa: F811
        self.cli, self.model, self.slack, self.site = cli, model, slack, site
        self.home, self.collector = home, collector
        self.query = partial(execute_sql, home)

    def configure_services(self):
        search_hit = {"url": self.site.url, "title": "a", "content": "a", "publishedDate": "2027"}
        forecast = {"timezone": "UTC", "current_units": {}, "daily_units": {}}
        forecast |= {"current": {"weather_code": 0}, "daily": {"weather_code": [0]}}
        self.site.pages = {
            "/page": model_scripts.PAGE_TEXT,
            "/long": f"<html><title>Cranes</title><p>{model_scripts.PAGE_TEXT * 400}</p></html>",
            "/search": lambda request: web.json_response({"results": [search_hit]}),
            "/weather": lambda request: web.json_response(forecast),
        }
        profile = {"real_name": "a", "display_name": "a", "title": "a", "status_text": "a"}
        self.slack.users[ADMIN]["profile"] = profile
        thread_ts = self.slack.add_message("C0ENG", user=ADMIN, text="New cranes.")["ts"]
        scripts = model_scripts.build_scripts(self.site.url, thread_ts)
        self.model.respond = partial(model_scripts.select_reply, scripts)
        os.environ.update(
            ROTA_SEARXNG_URL=self.site.url,
            ROTA_WEATHER_URL=f"{self.site.url}/weather",
            ROTA_IMAGE_MODEL="openai:gpt-image-2",
            ROTA_SLACK_ADMINS=ADMIN,
        )
        self.home.mkdir()
        (self.home / ".env").write_text(
            r"""ROTA_MERMAID_COMMAND='printf "\x89PNG\x0d\x0a\x1a\x0a"'"""
        )

    def add_schedules(self):
        """Add schedules that fire immediately and cause each kind of delivery and incident."""
        webhook = f"webhook:{self.site.url}/report"
        options_by_name = {
            "run": ["--prompt", "script:run", "--hosts", "127.0.0.1", "--to", webhook],
            "tasks": ["--prompt", "script:tasks", "--command", "echo 1", "--daily-budget", "5"],
            "failure": ["--prompt", "script:failure"],
            "unpriced": ["--prompt", "script:report", "--model", "openai-chat:unpriced"],
            "budget": ["--prompt", "script:report", "--daily-budget", "0.000001"],
            "stopped": ["--prompt", "script:hang", "--model", "openai-chat:unpriced"],
            "undelivered": ["--message", "Hello.", "--to", "slack:C0RANDOM"],
        }
        for name, options in options_by_name.items():
            self.cli("add", name, "--at", DISTANT_INSTANT, "--fire-immediately", *options)
        del self.slack.channels["C0RANDOM"]
        self.cli("add", "missed", "--every", "1d", "--catch-up", "1s", "--message", "Hello.")
        overdue_microseconds = 25 * 3_600 * 10**6
        self.query(
            "UPDATE schedules SET next_run_at = next_run_at - ? WHERE name = 'missed'",
            overdue_microseconds,
        )
        database.create_audit_triggers(self.home)

    def start_server(self):
        self.server = self.cli.start_server(**self.collector.env)
        self.slack.request_url = f"{self.server.url}/slack/events"

    def wait_until_idle(self):
        """Wait until no run, turn or message is pending, except those of the script `hang`."""
        statements = (
            "SELECT 1 FROM runs WHERE finished_at IS NULL AND name IS NOT 'stopped'",
            "SELECT 1 FROM notices WHERE kind != 'note'",
            "SELECT 1 FROM sessions WHERE turn NOT NULL OR goal ->> 'status' = 'active'",
            "SELECT 1 FROM deliveries WHERE status = 'pending' AND kind = 'report'",
        )
        wait_until(lambda: not self.query(" UNION ".join(statements)))

    def find_post(self, label):
        """Return the first Slack post with a button labeled `label`, or None."""
        for post in self.slack.list_posts():
            if label in (button["text"]["text"] for button in find_buttons(post["blocks"])):
                return post

    def run_slack_sessions(self):
        attachment = self.slack.create_file("a.png", b"\x89PNG\r\n\x1a\n", "image/png")
        self.slack.send_dm("U0BOB", "script:schedules", files=[attachment])
        self.slack.send_dm(ADMIN, "script:approval")
        self.slack.send_mention(ADMIN, "C0ENG", "script:loops")
        self.slack.send_mention(
            ADMIN, "C0ENG", "/goal script:completed-goal --budget 9 --verify true"
        )
        self.slack.send_mention(ADMIN, "C0ENG", "/goal script:blocked-goal")
        self.slack.click_button(ADMIN, "Deny", wait_until(lambda: self.find_post("Deny")))
        self.wait_until_idle()
        wait_until(lambda: self.find_post("Resume"))

    def list_slash_commands(self):
        """Yield each slash command that succeeds, and the names in the output of `/help`."""
        thread_ts = self.slack.add_message("C0ENG", user=ADMIN, text="Commands")["ts"]
        replies = "SELECT content FROM deliveries WHERE destination LIKE ? ORDER BY position"

        def send_command(text):
            reply_count = len(self.query(replies, f"%/{thread_ts}"))
            self.slack.send_mention(ADMIN, "C0ENG", text, thread_ts)
            rows = wait_until(lambda: self.query(replies, f"%/{thread_ts}")[reply_count:])
            return rows[0][0]

        yield from re.findall(r"(?<=`)/\w+|--\w+", send_command("/help"))
        task_id = None
        for command in (
            *("/loop 1h Check", "/loop list", "/loop delete {id}", "/usage"),
            *("/workflow deep-research script:hang", "/workflow runs"),
            *("/tasks", "/tasks {id}", "/tasks kill {id}"),
            *("/goal script:hang", "/goal status", "/goal pause", "/goal resume", "/goal clear"),
        ):
            reply = send_command(command.format(id=task_id))
            task_id = next(iter(re.findall(r"`([a-z2-7]{12,})`", reply)), task_id)
            if not reply.startswith("⚠️"):
                yield command

    def list_cli_json_keys(self):
        [stopped_run], [run] = (
            self.cli.run_json("runs", "stopped"),
            self.cli.run_json("runs", "run"),
        )
        self.run_id = run["id"]
        for arguments in (
            ["stop", stopped_run["id"]],
            ["list"],
            ["show", "run"],
            ["runs"],
            ["log", self.run_id],
            ["log", self.cli.run_json("runs", "tasks")[0]["id"]],
            ["files", self.run_id],
            ["inbox"],
            ["usage"],
            ["run", "script:report"],
            ["rehearse", "missed"],
            ["research", "script:research", "--hosts", "127.0.0.1"],
            ["apply", ROOT / "examples/quickstart.toml", "--dry-run"],
            ["import", "gorkie", ROOT / "tests/data/gorkie.csv", "--dry-run"],
            ["hook", "failure"],
        ):
            yield from list_key_paths(arguments[0], self.cli.run_json(*arguments))
        findings = self.cli.run_json("doctor", code=1)  # the channel of `undelivered` is gone
        yield from list_key_paths("doctor", findings, ("check", "verdict"))

    def list_http_names(self):
        """Return the names that the server exposes over HTTP, keyed by snapshot name."""
        token = (self.home / "token").read_text().strip()
        webhook = self.cli.run_json("hook", "failure", "--rotate")
        with httpx2.Client(base_url=self.server.url, timeout=TIMEOUT_SECONDS) as client:
            get = partial(client.get, headers={"Authorization": f"Bearer {token}"})
            return {
                "openapi": [*http_names.list_openapi_names(get("/api/openapi.json").json())],
                "metrics": [*http_names.list_metric_names(get("/metrics").text)],
                "http": [*http_names.list_api_names(client, webhook), *self.list_webhook_names()],
                "dashboard": [
                    *http_names.list_dashboard_names(client, token, run=self.run_id, schedule="run")
                ],
            }

    def list_webhook_names(self):
        [request] = [request for request in self.site.requests if request.path == "/report"]
        assert request.headers["Idempotency-Key"] == request.json()["id"]
        return list_key_paths("outgoing webhook", request.json(), ("kind",))

    def list_slack_names(self):
        for post in self.slack.list_posts():
            yield from list_key_paths("metadata", post["metadata"], ("event_type",))
        for _, arguments, _ in self.slack.calls:
            for button in find_buttons(arguments.get("blocks", [])):
                yield f"button {button['action_id']} = {replace_variable_parts(button['value'])}"

    def list_tool_names(self):
        for request in self.model.requests:
            agent = AGENT_SCRIPTS.get(model_scripts.get_script_name(request))
            for tool in request.body.get("tools", ()):
                name = tool["function"]["name"]
                yield from list_schema_names(name, tool["function"]["parameters"])
                if agent:
                    yield f"{name} is offered to a {agent}"

    def list_home_paths(self):
        for path in self.home.rglob("*"):
            parts = path.relative_to(self.home).parts
            if len(parts) == 1 or (len(parts) <= 3 and path.is_dir()):
                yield replace_variable_parts("/".join(["$ROTA_HOME", *parts]))
        for entry in self.cli.run_json("log", self.run_id)["transcript"]:
            if entry.get("tool") == "run_terminal_cmd":
                yield from json.loads(entry["text"])["output"].splitlines()

    def list_telemetry_names(self):
        for span in self.collector.list_spans():
            operation = span.name.split()[0]
            if span.name.endswith((" run", " failure", " recall", ":scripted")):
                yield f"span {span.name}"
                keys = {attribute.key for attribute in span.attributes}
                keys -= {"error.type"} if operation == "chat" else set()  # only if it was cancelled
                yield from (f"span {operation} attribute {key}" for key in keys)
        for event in ("serving", "sign in", "stopping"):
            yield from list_key_paths(f"log event {event}", self.server.list_events(event)[0])


def test_workload_on_a_server_keeps_released_names(workload):
    workload.configure_services()
    workload.add_schedules()
    workload.start_server()
    workload.run_slack_sessions()
    names = {
        "slash_commands": [*workload.list_slash_commands()],
        "cli_json": [*workload.list_cli_json_keys()],
        **workload.list_http_names(),
    }
    workload.cli("chat", "-p", "script:chat")
    names["paths"] = [*workload.list_home_paths()]
    workload.server.terminate()  # flushes the spans
    assert_released_names_exist(
        **names,
        slack=workload.list_slack_names(),
        stored_values=database.list_stored_names(workload.home),
        telemetry=workload.list_telemetry_names(),
        tool_parameters=workload.list_tool_names(),
        tool_results=database.list_tool_result_keys(workload.home),
    )


async def test_mcp_server_keeps_released_tools(home, tmp_path):
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "rota", "mcp"], env=dict(os.environ), cwd=tmp_path
    )
    async with Client(command) as client:
        tools = (await client.list_tools()).tools
        result = await client.call_tool("wait_for_news", {})
    assert execute_sql(home, "SELECT door FROM sessions") == [("mcp",)]
    assert_released_names_exist(
        mcp_server=[
            *(name for tool in tools for name in list_schema_names(tool.name, tool.input_schema)),
            *list_key_paths("wait_for_news result", json.loads(result.content[0].text)),
        ]
    )
