"""Background tasks in scheduled runs, and their recovery after SIGKILL."""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from rota.agent.prompts import render_prompt
from rota.store import tasks
from tests.fakes.model import HANG, build_call_reply, build_report_reply, build_text_reply
from tests.harness import async_wait_until, wait_until
from tests.sandbox.calls import build_command_reply
from tests.sessions.driver import parse_results
from tests.sessions.test_commands import ESCALATED
from tests.sessions.test_monitors import build_monitor_reply
from tests.sessions.test_subagents import build_task_reply


def script_agents(model, parent_replies, subagent_replies=()):
    """Script `model` with `parent_replies` and `subagent_replies`, each indexed by step."""

    def select_reply(request):
        replies = (
            subagent_replies
            if request.system.startswith(render_prompt("subagent"))
            else parent_replies
        )
        reply = replies[min(request.step, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    model.respond = select_reply


def list_task_statuses(engine, run):
    return [task.status for task in engine.read(tasks.list_recent_tasks, run.id, 9)]


@pytest.mark.parametrize(
    ("final_reply", "status"),
    [(build_report_reply("Done."), "success"), (build_call_reply("fail", reason="No."), "error")],
)
async def test_tasks_are_killed_when_run_ends(engine, model, sleep_processes, final_reply, status):
    async def reply_after_start(request):
        await async_wait_until(lambda: sleep_processes.count_alive() == 4)
        return final_reply

    model.set_script(
        build_command_reply(sleep_processes.three_process_command, background=True)
        + build_monitor_reply(sleep_processes.single_process_command),
        reply_after_start,
    )
    engine.add_schedule(prompt="Work.")
    run = await engine.fire_schedule()
    assert (run.status, list_task_statuses(engine, run)) == (status, ["killed", "killed"])
    await async_wait_until(lambda: not sleep_processes.count_alive())


async def test_report_is_rejected_while_subagent_is_running(engine, model, sleep_processes):
    async def reply_after_start(request):
        await async_wait_until(lambda: sleep_processes.count_alive() == 3)
        return build_report_reply("Too early.")

    def build_kill_task_reply(request):
        return build_call_reply(
            "kill_task", task_id=re.search(r"still running: (\w+)", request.results[-1])[1]
        )

    script_agents(
        model,
        [
            build_task_reply(),
            reply_after_start,
            build_kill_task_reply,
            build_report_reply("Gave up."),
        ],
        [build_command_reply(sleep_processes.three_process_command)],
    )
    engine.add_schedule(prompt="Work.")
    run = await engine.fire_schedule()
    assert engine.read_inbox() == ["Gave up."]
    [subagent_task] = engine.read(tasks.list_recent_tasks, run.id, 9)
    assert subagent_task.status == "killed" and subagent_task.finished_at <= run.finished_at
    await async_wait_until(lambda: not sleep_processes.count_alive())


async def test_run_without_report_waits_for_subagent(engine, model):
    async def reply_after_parent(request):
        await async_wait_until(lambda: any(sent.step == 1 for sent in model.requests))
        return build_text_reply("It is 42.")

    def reply_when_notified(request):
        return (
            build_report_reply("42")
            if "It is 42." in request.user
            else build_text_reply("Waiting.")
        )

    script_agents(model, [build_task_reply(), reply_when_notified], [reply_after_parent])
    engine.add_schedule(prompt="Work.")
    assert (await engine.fire_schedule()).status == "success"
    assert engine.read_inbox() == ["42"]


async def test_run_timeout_kills_subagent_and_delivers_no_report(
    engine, model, advance_loop_time, sleep_processes
):
    async def trigger_timeout(request):
        await async_wait_until(lambda: sleep_processes.count_alive() == 3)
        loop.call_soon_threadsafe(advance_loop_time, 601)
        return HANG

    loop = asyncio.get_running_loop()
    script_agents(
        model,
        [build_task_reply(), trigger_timeout],
        [build_command_reply(sleep_processes.three_process_command, timeout=10**7)],
    )
    engine.add_schedule(prompt="Work.")
    run = await engine.fire_schedule()
    assert (run.status, list_task_statuses(engine, run), engine.read_inbox("report")) == (
        "timeout",
        ["killed"],
        [],
    )
    await async_wait_until(lambda: not sleep_processes.count_alive())


async def test_run_cannot_escalate_schedule_or_widen_subagent_tools(engine, model):
    attempts = build_command_reply("true", **ESCALATED) + build_call_reply(
        "scheduleReminder", text="Hi", seconds=60
    )
    script_agents(
        model,
        [attempts + build_task_reply(run_in_background=False), build_report_reply("Done.")],
        [build_text_reply("Done.")],
    )
    engine.add_schedule(prompt="Work.", tools=["run_terminal_cmd", "task"])
    await engine.fire_schedule()
    escalated, scheduled, _ = parse_results(model.requests[-1])
    assert "no user can approve" in escalated["error"]
    assert "You have no tool" in scheduled["error"]
    assert model.requests[1].tools == ["run_terminal_cmd"]


async def test_secret_split_by_ansi_codes_is_masked_in_monitor_event(engine, model):
    def reply_when_notified(request):
        return (
            build_report_reply("Done.") if "ended" in request.user else build_text_reply("Waiting.")
        )

    os.environ["TOKEN"] = "hunter2-password"
    model.set_script(
        build_monitor_reply(r'printf "%s\e[0m%s\n" "${TOKEN:0:4}" "${TOKEN:4}"'),
        reply_when_notified,
    )
    engine.add_schedule(prompt="Work.", secrets=["TOKEN"])
    await engine.fire_schedule()
    assert "says:\n[secret]" in model.requests[-1].user


def test_sigkill_of_chat_kills_tasks_and_resumed_chat_gets_notices(
    model, project_directory, sleep_processes
):
    chat_command = [sys.executable, "-m", "rota", "chat"]
    script_agents(
        model,
        [
            build_command_reply(sleep_processes.three_process_command, background=True)
            + build_task_reply(),
            build_text_reply("Started."),
        ],
        [build_command_reply(sleep_processes.single_process_command)],
    )
    with subprocess.Popen([*chat_command, "-p", "Go."], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: sleep_processes.count_alive() == 4)
        finally:
            process.kill()
    wait_until(lambda: not sleep_processes.count_alive())
    subprocess.run([*chat_command, "--resume", "-p", "Well?"], check=True, capture_output=True)
    model_input = model.requests[-1].user
    assert (
        model_input.count("(work) ended: interrupted")
        == model_input.count("(job) ended: interrupted")
        == 1
    )
    assert not sleep_processes.count_alive()


def test_run_resumed_after_sigkill_gets_interrupted_task_notice(rota, model, sleep_processes):
    def reply_when_notified(request):
        return (
            build_report_reply("It was cut off.")
            if "ended: interrupted" in request.user
            else build_text_reply("Waiting.")
        )

    model.set_script(
        build_command_reply(sleep_processes.three_process_command, background=True),
        reply_when_notified,
    )
    rota("add", "job", "--every", "1d", "--prompt", "Work.")
    rota("trigger", "job")
    server = rota.start_server()
    wait_until(lambda: sleep_processes.count_alive() == 3)
    server.kill()
    wait_until(lambda: not sleep_processes.count_alive())
    rota.start_server()
    rota.wait_for_runs("job")
    assert [item["content"] for item in rota.run_json("inbox")] == ["It was cut off."]
    assert not sleep_processes.count_alive()


async def test_tasks_of_killed_foreground_run_are_recorded_as_killed(
    engine, model, sleep_processes
):
    model.set_script(
        build_command_reply(sleep_processes.three_process_command, background=True), HANG
    )
    command = [sys.executable, "-m", "rota", "run", "Work."]
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.DEVNULL)
    try:
        await async_wait_until(
            lambda: sleep_processes.count_alive() == 3 and len(model.requests) == 2
        )
    finally:
        process.kill()
        await process.wait()

    await async_wait_until(lambda: engine.list_runs()[0].status == "cancelled")
    [run] = engine.list_runs()
    assert (run.error, list_task_statuses(engine, run)) == ("Its terminal closed.", ["killed"])
    await async_wait_until(lambda: not sleep_processes.count_alive())
