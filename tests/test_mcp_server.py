"""Tests of `rota mcp` through the official MCP client."""

import json
import os
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.fakes.model import build_http_error_reply, build_text_reply
from tests.harness import wait_until

SCHEDULE_ARGUMENTS = {
    "task": "Report.",
    "cronExpression": "0 9 * * 1-5",
    "timezone": "Europe/Berlin",
}


@pytest.fixture
def connect_client(tmp_path, model):
    @asynccontextmanager
    async def connect_client():
        (project_directory := tmp_path / "project").mkdir()
        command = StdioServerParameters(
            command=sys.executable,
            args=["-m", "rota", "mcp"],
            env=dict(os.environ),
            cwd=project_directory,
        )
        async with Client(command) as client:
            yield ToolCaller(client)

    return connect_client


class ToolCaller:
    """A callable that invokes MCP tools, and collects the notices appended to their results."""

    def __init__(self, client):
        self.client = client
        self.notices = ""

    async def __call__(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        answer, *notices = (block.text for block in result.content)
        self.notices += "".join(notices)
        answer = json.loads(answer)
        assert result.is_error == ("error" in answer and answer.get("success") is False)
        return answer

    async def wait_for_notice(self, text):
        """Call `wait_for_news` until a notice contains `text`. Fail if no task is running."""
        while text not in self.notices:
            assert (await self("wait_for_news"))["live_tasks"] or text in self.notices, self.notices


async def test_client_can_create_schedules_and_run_background_tasks(
    connect_client, rota, model, tmp_path
):
    model.set_script(
        lambda request: build_text_reply(
            "It is 42." if "Think" in request.user else "All is green."
        )
    )
    async with connect_client() as call_tool:
        names = {tool.name for tool in (await call_tool.client.list_tools()).tools}
        assert {"scheduleTask", "monitor", "task", "scheduler_create", "workflow"} <= names

        created = await call_tool("scheduleTask", **SCHEDULE_ARGUMENTS)
        assert "rota serve" in created["warning"]

        common_arguments = {"description": "work"}
        await call_tool(
            "run_terminal_cmd", command="echo built > out", background=True, **common_arguments
        )
        await call_tool.wait_for_notice("ended: completed with exit code 0")
        assert (tmp_path / "project/out").read_text() == "built\n"

        await call_tool("monitor", command="echo changed; sleep 987654", **common_arguments)
        await call_tool.wait_for_notice("changed")
        subagent_result = await call_tool(
            "task", prompt="Think.", run_in_background=False, **common_arguments
        )
        assert subagent_result["output"] == "It is 42."
        await call_tool("scheduler_create", interval="5m", prompt="Check.", fire_immediately=True)
        await call_tool.wait_for_notice("All is green.")
        assert (await call_tool("workflow", name="deep-research", args="Why?", validate_only=True))[
            "validated"
        ]
        assert call_tool.notices.count("exit code 0") == 1

    assert len(model.requests) == 2  # notices start no turn in an MCP session
    assert [schedule["id"] for schedule in rota.run_json("list")] == [created["taskId"]]
    monitor_command = ["sleep", "987654"]
    wait_until(
        lambda: all(
            process.info["cmdline"] != monitor_command
            for process in psutil.process_iter(["cmdline"])
        )
    )


async def test_client_has_chat_permissions_not_operator_permissions(connect_client, rota, home):
    rota("add", "hostly", "--every", "1d", "--command", "echo on the host")
    async with connect_client() as call_tool:
        for tool in ("runScheduledTask", "cancelScheduledTask"):
            assert "only the operator" in (await call_tool(tool, taskId="hostly"))["error"]
        too_frequent = await call_tool(
            "scheduleTask", **SCHEDULE_ARGUMENTS | {"cronExpression": "* * * * *"}
        )
        assert "the minimum is 30m" in too_frequent["error"]
        assert (
            "no parameter 'mounts'"
            in (await call_tool("scheduleTask", **SCHEDULE_ARGUMENTS, mounts=["/"]))["error"]
        )
        created = await call_tool("scheduleTask", **SCHEDULE_ARGUMENTS, command="id")
        assert rota.run_json("show", created["taskId"])["fields"]["command_origin"] == "chat"

        list_arguments = {"command": f"ls {home}/rota.db", "description": "look"}
        assert (await call_tool("run_terminal_cmd", **list_arguments))["exit_code"] == 2
        escalated = {"sandbox_permissions": "require_escalated", "justification": "Please."}
        assert (
            "no user can approve"
            in (await call_tool("run_terminal_cmd", **list_arguments, **escalated))["error"]
        )
        assert (
            "no tool 'sendScheduledMessage'" in (await call_tool("sendScheduledMessage"))["error"]
        )


async def test_research_failure_is_reported_once(connect_client, model):
    model.set_script(build_http_error_reply(400, "No such model"))
    async with connect_client() as call_tool:
        await call_tool("workflow", name="deep-research", args="Why?")
        await call_tool.wait_for_notice("ended: failed")
        assert call_tool.notices.count("No such model") == 1
