import asyncio
import subprocess

import pytest

from rota.store import tasks
from tests.fakes.model import build_call_reply
from tests.harness import async_wait_until
from tests.sandbox.calls import build_command_reply
from tests.sessions.driver import GATED_COMMAND, RecordingFrontend

ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It needs the host."}


async def test_documented_run_terminal_cmd_example_returns_output(chat, project_directory):
    subprocess.run(["git", "init", "-q"], check=True)
    (project_directory / "new.txt").touch()
    example = '{"command":"git status --short","description":"Inspect the checkout without changing it","background":false}'  # noqa: E501
    assert await chat.call_tools(build_call_reply("run_terminal_cmd", example)) == [
        {"exit_code": 0, "output": "?? new.txt\n"}
    ]


async def test_documented_get_task_output_example_leaves_task_running(chat):
    task_id = await chat.start_command(f"echo so far; {GATED_COMMAND}")
    await async_wait_until(chat.session.tasks.running_tasks[task_id].get_output)
    example = '{"task_ids":["REPLACE_WITH_RETURNED_TASK_ID"],"timeout_ms":1000}'
    unknown_result, known_result = await chat.call_tools(
        build_call_reply("get_task_output", example),
        build_call_reply(
            "get_task_output", example.replace("REPLACE_WITH_RETURNED_TASK_ID", task_id)
        ),
    )
    assert f"Known tasks: {task_id} (running)" in unknown_result["error"]
    assert [
        (task_result["status"], task_result["output"]) for task_result in known_result["tasks"]
    ] == [("running", "so far\n")]


async def test_only_foreground_commands_persist_working_directory_and_exports(
    chat, project_directory
):
    await chat.run_command("mkdir sub; cd sub; export A=1")
    await chat.start_command("cd ..; export A=2")
    await chat.wait_until_idle()
    assert (await chat.run_command("echo $A $PWD"))["output"] == f"1 {project_directory}/sub\n"


async def test_default_timeout_kills_foreground_command_but_not_background_command(
    chat, advance_loop_time, sleep_processes
):
    task_id = await chat.start_command(GATED_COMMAND, timeout=0)
    pending = await chat.start_slow_call(
        build_command_reply(sleep_processes.single_process_command)
    )
    await async_wait_until(sleep_processes.count_alive)
    advance_loop_time(121)
    [result] = await pending
    assert result["exit_code"] is None
    assert result["output"] == "The command was killed at its timeout of 120,000 ms."
    assert chat.get_task(task_id).status == "running"


async def test_explicit_timeout_kills_background_command(chat):
    task_id = await chat.start_command(GATED_COMMAND, timeout=50)
    await chat.wait_until_idle()
    assert chat.get_task(task_id).status == "failed"
    assert "killed at its timeout of 50 ms" in chat.model_input


async def test_task_result_returned_by_tool_produces_no_notice(chat, project_directory):
    quick_task_id, slow_task_id = (
        await chat.start_command(f"{GATED_COMMAND}; echo one"),
        await chat.start_command("sleep 300"),
    )
    pending = await chat.start_slow_call(
        build_call_reply("wait_tasks", task_ids=[quick_task_id, slow_task_id], mode="wait_any")
    )
    (project_directory / "go").touch()
    [result] = await pending
    assert not result["timed_out"]
    assert [
        (task_result["status"], task_result["exit_code"]) for task_result in result["tasks"]
    ] == [
        ("completed", 0),
        ("running", None),
    ]
    wait_all_result = await chat.call_tool(
        "wait_tasks", task_ids=[quick_task_id, slow_task_id], mode="wait_all", timeout_ms=10
    )
    assert wait_all_result["timed_out"]
    await chat.call_tool("kill_task", task_id=slow_task_id)
    await chat.wait_until_idle()
    assert "ended" not in chat.model_input


@pytest.mark.parametrize(
    ("tool", "mode"), [("get_task_output", {}), ("wait_tasks", {"mode": "wait_all"})]
)
async def test_wait_timeout_is_limited_to_ten_minutes(chat, advance_loop_time, tool, mode):
    task_id = await chat.start_command(GATED_COMMAND)
    pending = await chat.start_slow_call(
        build_call_reply(tool, task_ids=[task_id], timeout_ms=10**9, **mode)
    )
    await async_wait_until(chat.session.tasks.running_tasks[task_id].ended._waiters.__len__)
    advance_loop_time(601)
    [result] = await pending
    assert result["tasks"][0]["status"] == "running"


async def test_get_task_output_accepts_1_to_20_task_ids(chat):
    task_id = await chat.start_command(GATED_COMMAND)
    results = await chat.call_tools(
        *(build_call_reply("get_task_output", task_ids=[task_id] * count) for count in (0, 20, 21))
    )
    assert ["tasks" in result for result in results] == [False, True, False]


async def test_kill_task_kills_descendants_and_is_idempotent(chat, sleep_processes):
    task_id = await chat.start_command(sleep_processes.three_process_command)
    await async_wait_until(lambda: sleep_processes.count_alive() == 3)
    results = await chat.call_tools(*[build_call_reply("kill_task", task_id=task_id)] * 2)
    assert [result["status"] for result in results] == ["killed", "killed"]
    await async_wait_until(lambda: not sleep_processes.count_alive())


async def test_long_output_is_truncated_in_result_and_complete_in_log_file(chat):
    output = (await chat.run_command("seq 100000"))["output"]
    assert output.startswith("1\n2\n") and output.endswith("99999\n100000\n")
    assert 16 * 1024 < len(output) < 16 * 1024 + 100
    log_path = output.split("All of it is in ")[1].split()[0]
    assert (await chat.run_command(f"wc -l < {log_path}"))["output"] == "100000\n"


async def test_unbounded_background_output_is_truncated_at_64_mib(chat):
    task_id = await chat.start_command("yes")
    await async_wait_until(
        lambda: "The first 64 MiB" in chat.session.tasks.running_tasks[task_id].get_output()
    )
    await chat.call_tool("kill_task", task_id=task_id)
    log_bytes = (
        chat.session.shell.sandbox.workspace.logs_directory / f"{task_id}.log"
    ).read_bytes()
    assert log_bytes[64 * 2**20 :] == b"\n[cut at 64 MiB]\n"
    assert len(chat.get_task(task_id).output) < 17 * 1024


async def test_session_rejects_more_than_64_running_tasks(open_chat):
    chat = await open_chat(sandbox="none")  # commands start faster without a sandbox
    calls = [build_command_reply("exec sleep 300", background=True)] * 40
    results = await chat.call_tools(*calls) + await chat.call_tools(*calls)
    started = [result["task_id"] for result in results if "task_id" in result]
    assert len(started) == 64
    assert {result["error"] for result in results if "error" in result} == {
        "The limit of 64 running tasks is reached. Stop one first."
    }
    await chat.call_tool("kill_task", task_id=started[0])
    assert await chat.start_command("true")


async def test_task_of_other_session_cannot_be_read_or_killed(chat, open_chat):
    task_id = await chat.start_command(GATED_COMMAND)
    other_chat = await open_chat()
    results = await other_chat.call_tools(
        build_call_reply("kill_task", task_id=task_id),
        build_call_reply("get_task_output", task_ids=task_id),
    )
    assert all("There is no task" in result["error"] for result in results)
    assert (
        other_chat.engine.read(tasks.get_tasks, chat.session.id, [task_id])[0].status == "running"
    )


async def test_escalation_requires_justification_and_approval_per_command(chat, tmp_path):
    command = f"echo ran >> {tmp_path}/outside"
    assert (
        "justification"
        in (await chat.run_command(command, **ESCALATED | {"justification": " "}))["error"]
    )
    assert "not approved" in (await chat.run_command(command, **ESCALATED))["error"]
    chat.frontend.approves = True
    assert (await chat.run_command(command, **ESCALATED))["exit_code"] == 0
    chat.frontend.approves = False
    assert "not approved" in (await chat.run_command(command, **ESCALATED))["error"]
    assert (tmp_path / "outside").read_text() == "ran\n"
    assert chat.frontend.approval_requests == [(command, "It needs the host.")] * 3


async def test_escalated_command_inherits_working_directory_but_not_exports(
    chat, project_directory
):
    chat.frontend.approves = True
    await chat.run_command("mkdir sub; cd sub; export UNSEEN=1")
    result = await chat.run_command("echo $PWD $UNSEEN $OPENAI_API_KEY", **ESCALATED)
    assert result["output"] == f"{project_directory}/sub\n"
    assert chat.frontend.approval_requests[0][0].startswith("cd -- sub || exit\n")


async def test_unanswered_approval_is_denied_at_timeout(open_chat, advance_loop_time):
    class UnresponsiveFrontend(RecordingFrontend):
        async def request_approval(self, command, reason):
            self.approval_requests.append(command)
            await asyncio.Future()

    chat = await open_chat(UnresponsiveFrontend())
    pending = await chat.start_slow_call(build_command_reply("true", **ESCALATED))
    await async_wait_until(lambda: chat.frontend.approval_requests)
    advance_loop_time(601)
    assert "not approved" in (await pending)[0]["error"]
