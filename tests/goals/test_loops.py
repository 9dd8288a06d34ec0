import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from rota.agent.tasks.supervisor import TaskResult
from rota.domain import tool_allowlists
from rota.domain.records import TaskKind
from rota.store import ledger, tasks
from tests.fakes.model import HANG, build_call_reply, build_http_error_reply, build_text_reply
from tests.goals.conftest import send_as_user
from tests.harness import async_wait_until
from tests.sessions.driver import GATED_COMMAND, parse_results

PROMPT = (
    "Inspect the explicitly agreed build status and report only changes. "
    "Do not modify files or publish anything."
)
EXAMPLE = {"interval": "5m", "prompt": PROMPT, "fire_immediately": False}


async def create_loop(chat, **changes):
    return await chat.call_tool("scheduler_create", **EXAMPLE | changes)


async def list_loops(chat):
    return (await chat.call_tool("scheduler_list"))["tasks"]


def list_fires(chat):
    return chat.engine.read(tasks.list_recent_tasks, chat.session.id, 99, TaskKind.FIRE)


async def advance_past_slot(chat, loop_id, **duration):
    """Advance `chat`'s clock by `duration`, and wait until `loop_id` has processed the due slot."""
    loop = chat.session.tasks.running_tasks[loop_id].function
    previous_fire_at = loop.next_fire_at
    chat.engine.clock.advance_by(**duration)
    await async_wait_until(
        lambda: loop.next_fire_at != previous_fire_at and not loop._start_lock.locked()
    )


async def test_loop_fires_after_interval_and_result_reaches_session(chat):
    chat.script_subagents(build_text_reply("The build is red."))
    created = await create_loop(chat)
    assert (created["humanSchedule"], created["updated"]) == ("Every 5 minutes", False)
    [summary] = await list_loops(chat)
    assert summary.keys() == {"id", "prompt", "intervalHuman", "nextFireAt", "createdAt"}
    assert (summary["id"], summary["prompt"]) == (created["id"], PROMPT)
    await chat.wait_until_idle()
    assert not list_fires(chat)
    await advance_past_slot(chat, created["id"], minutes=5)
    await chat.wait_until_idle()
    assert chat.model_input.count("The build is red.") == 1
    await advance_past_slot(chat, created["id"], minutes=5)
    await chat.wait_until_idle()
    first, second = chat.subagent_requests
    assert first.user == PROMPT
    assert "The build is red." in second.user


async def test_fires_do_not_overlap_or_drift_and_missed_slots_are_skipped(chat, project_directory):
    chat.script_subagents(
        build_call_reply("run_terminal_cmd", command=GATED_COMMAND, description="wait"),
        build_text_reply("Done."),
    )
    created = await create_loop(chat, fire_immediately=True)
    assert len(list_fires(chat)) == 1
    await advance_past_slot(chat, created["id"], minutes=7)
    assert len(list_fires(chat)) == 1
    (project_directory / "go").touch()
    await chat.wait_until_idle()
    await advance_past_slot(chat, created["id"], minutes=60)
    await chat.wait_until_idle()
    assert len(list_fires(chat)) == 2
    [summary] = await list_loops(chat)
    first, following = (
        datetime.fromisoformat(result["nextFireAt"]) for result in (created, summary)
    )
    assert following - first == timedelta(minutes=65)


async def test_interval_is_parsed_and_raised_to_minimum(chat):
    intervals = ("60s", "5m", "2h", "1d", "59s", "0s")
    created = await chat.call_tools(
        *(
            build_call_reply("scheduler_create", interval=interval, prompt="x")
            for interval in intervals
        )
    )
    assert [result["humanSchedule"].removeprefix("Every ") for result in created] == [
        *("minute", "5 minutes", "2 hours", "day", "minute", "minute")
    ]
    assert ["raised to 60" in result.get("note", "") for result in created] == [False] * 4 + [
        True
    ] * 2


async def test_invalid_loop_arguments_are_rejected_with_cause(chat):
    cases = [
        (
            {"durable": True},
            "durable is not supported: a loop ends with its session. Use scheduleTask",
        ),
        ({"foreground": True}, "foreground is not supported"),
        ({"recurring": False}, "use scheduleReminder"),
        ({"interval": None}, "needs both interval and prompt"),
        ({"prompt": " "}, "needs both interval and prompt"),
        ({"prompt": "x" * 10_001}, "10,001 characters; the maximum is 10,000"),
        ({"interval": "often"}, "not a duration"),
        ({"interval": "8d"}, "expires in seven days"),
        ({"task_id": "guess"}, "no loop 'guess'"),
    ]
    results = await chat.call_tools(
        *(build_call_reply("scheduler_create", **EXAMPLE | change) for change, _ in cases)
    )
    for result, (_, expected_error) in zip(results, cases, strict=True):
        assert expected_error in result["error"]
    assert await list_loops(chat) == []


async def test_loop_update_preserves_omitted_fields(chat):
    created = await create_loop(chat)
    updated = await chat.call_tool("scheduler_create", task_id=created["id"], prompt="Look again")
    assert updated == created | {"updated": True}
    await chat.call_tool("scheduler_create", task_id=created["id"], interval="2m")
    [summary] = await list_loops(chat)
    assert (summary["prompt"], summary["intervalHuman"]) == ("Look again", "Every 2 minutes")
    await advance_past_slot(chat, created["id"], minutes=2)
    await chat.wait_until_idle()
    assert [request.user for request in chat.subagent_requests] == ["Look again"]


async def test_task_is_killed_while_its_own_timeout_expires(chat):
    supervisor, kills = chat.session.tasks, []

    async def sleep_through_timeout(running_task):
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    kill = supervisor.kill_tasks([running_task.task.id])
                    kills.append(asyncio.create_task(kill, eager_start=True))
                    raise
        await asyncio.sleep(5)
        return TaskResult("The kill was lost.")

    task = await supervisor.start_task(TaskKind.LOOP, "sleep", "operator", sleep_through_timeout)
    await asyncio.gather(*await async_wait_until(lambda: kills))
    assert [task.status for task in await supervisor.get_tasks([task.id])] == ["killed"]


async def test_delete_leaves_running_fire_and_kill_task_stops_it(chat):
    chat.script_subagents(HANG)
    deleted, killed = [(await create_loop(chat, fire_immediately=True))["id"] for _ in range(2)]
    assert await chat.call_tool("scheduler_delete", id=deleted) == {"success": True}
    await chat.call_tool("kill_task", task_id=killed)
    chat.engine.clock.advance_by(minutes=5)
    unknown = await chat.call_tool("scheduler_delete", id=deleted)
    assert (unknown["success"], "List them again" in unknown["error"]) == (False, True)
    assert await list_loops(chat) == []
    statuses = [(fire.detail["loop"], fire.status) for fire in list_fires(chat)]
    assert statuses == [(killed, "killed"), (deleted, "running")]


@pytest.mark.parametrize("database_backend", ["sqlite", "postgres"], indirect=True)
async def test_loop_count_is_limited_to_50_and_loops_expire_after_seven_days(chat):
    for _ in range(50):
        await chat.send_input(f"/loop 6d {'Look. ' * 1_000}")
    assert "The limit of 50 loops is reached" in (await create_loop(chat))["error"]
    assert len(await list_loops(chat)) == 50
    chat.engine.clock.advance_by(days=7)
    await async_wait_until(lambda: not chat.session.tasks.running_tasks)
    await chat.wait_until_idle()
    assert chat.model_input.count("The loop expired after seven days") == 50
    assert (await create_loop(chat))["success"]


async def test_loop_update_does_not_extend_expiry(chat):
    created = await create_loop(chat, interval="1d")
    await advance_past_slot(chat, created["id"], days=6, hours=23)
    await chat.wait_until_idle()
    await chat.call_tool("scheduler_create", task_id=created["id"], interval="2h")
    chat.engine.clock.advance_by(hours=1)
    await chat.wait_for_message("expired after seven days")
    assert len(list_fires(chat)) == 1


async def test_each_fire_has_separate_budget_charged_to_loop_owner(open_chat):
    chat = await open_chat(turn_budget=0.5)
    chat.script_subagents(build_text_reply("Dear.").with_changes(usage=(0, 49_990)))
    await send_as_user(chat, "UANN", "/loop 5m Look")
    [loop_id] = chat.session.tasks.running_tasks
    for _ in range(2):
        await advance_past_slot(chat, loop_id, minutes=5)
        await chat.wait_until_idle()
    assert [fire.status for fire in list_fires(chat)] == ["completed"] * 2
    assert "scheduleTask" not in chat.requests[-1].tools
    account = f"UANN/{chat.engine.clock.now():%F}"
    assert chat.engine.write(ledger.get_balances, [account])[account].spent == 2 * (499_900 + 600)


async def test_non_owner_cannot_update_or_delete_loop(chat):
    await send_as_user(chat, "UANN", "/loop 5m Look")
    [loop_id] = chat.session.tasks.running_tasks
    update_call = build_call_reply(
        "scheduler_create", task_id=loop_id, prompt="Mine", fire_immediately=True
    )
    await send_as_user(chat, "UBOB", "Take it over.", update_call)
    await chat.wait_until_idle()
    assert "Only the person" in parse_results(chat.requests[-1])[0]["error"]
    assert "Only the person" in (await send_as_user(chat, "UBOB", f"/loop delete {loop_id}")).text


async def test_loop_stops_after_five_consecutive_failures(chat):
    chat.script_subagents(build_http_error_reply(401))
    created = await create_loop(chat)
    for _ in range(5):
        await advance_past_slot(chat, created["id"], minutes=5)
        await chat.wait_until_idle()
    await chat.wait_for_message("stopped after 5 consecutive failed fires")
    assert await list_loops(chat) == []


async def test_loop_command_creates_lists_and_deletes_loop(chat):
    assert "raised to 60 seconds" in (await chat.send_and_wait("/loop 10s Check the\nbuild")).text
    [loop_id] = chat.session.tasks.running_tasks
    assert f"`{loop_id}` Every minute, next in" in (await chat.send_and_wait("/loop")).text
    assert (await chat.send_and_wait("/loop 5m")).kind == "error"
    assert "not a duration" in (await chat.send_and_wait("/loop check it")).text
    await chat.send_and_wait(f"/loop delete {loop_id}")
    assert (await chat.send_and_wait("/loop list")).text.startswith("There is no loop")


async def test_closing_session_kills_loop(open_chat):
    chat = await open_chat()
    created = await create_loop(chat)
    await chat.close()
    assert chat.get_task(created["id"]).status == "killed"
    assert await list_loops(await open_chat(resume=True)) == []


async def test_loop_is_reported_as_interrupted_after_crash(open_crashing_session):
    async with open_crashing_session() as chat:
        created = await create_loop(chat)
    async with open_crashing_session() as chat:
        await chat.wait_until_idle()
        assert f"The loop {created['id']}" in chat.model_input
        assert "ended: interrupted" in chat.model_input
        assert await list_loops(chat) == []


@pytest.mark.parametrize(
    "parent_call",
    [
        build_call_reply("scheduler_create", interval="5m", prompt="Look", fire_immediately=True),
        build_call_reply("task", prompt="Look", description="look"),
        build_call_reply("sandbox", task="Look"),
    ],
)
async def test_subagent_cannot_call_session_only_tools(chat, parent_call):
    attempts = sum(
        (build_call_reply(name) for name in tool_allowlists.LONG_RUNNING),
        build_call_reply("scheduleTask"),
    )
    chat.script_subagents(attempts, build_text_reply("Refused."))
    await chat.call_tools(parent_call)
    await chat.wait_until_idle()
    request = chat.subagent_requests[-1]
    assert not set(tool_allowlists.LONG_RUNNING) & set(request.tools)
    assert ["You have no tool" in result["error"] for result in parse_results(request)] == [
        True
    ] * 6
