"""Each use case has the same effect, and is rejected for the same reason, in every frontend."""

import asyncio
import os

import pytest

from rota import operations
from rota.common.errors import ConflictError, NotFoundError, PermissionDeniedError
from rota.domain.destinations import INBOX
from tests.fakes.model import HANG
from tests.harness import async_wait_until
from tests.operations.conftest import REPORT
from tests.operations.frontends import RejectedError

ONE_OFF_RUN_FRONTENDS = ["cli", "api", "python"]  # these can execute a job with no schedule
OPERATOR_FRONTENDS = [*ONE_OFF_RUN_FRONTENDS, "dashboard"]
ALL_FRONTENDS = [*OPERATOR_FRONTENDS, "mcp", "chat"]
DAILY_FIELDS = {"prompt": "Report.", "cron": "0 9 * * *", "timezone": "Europe/Berlin"}


@pytest.mark.parametrize("name", ALL_FRONTENDS)
async def test_schedule_lifecycle_is_the_same_in_every_frontend(name, open_frontend, engine):
    async with open_frontend(name) as frontend:
        with pytest.raises(RejectedError, match="'daily' is not a cron expression"):
            await frontend.create_schedule("brief", **DAILY_FIELDS | {"cron": "daily"})
        with pytest.raises(RejectedError, match="Schedule 'absent' was not found"):
            await frontend.control_schedule("pause", "absent")

        schedule_id = await frontend.create_schedule("brief", **DAILY_FIELDS)
        await frontend.edit_cron(schedule_id, "30 7 * * *")
        assert engine.get_schedule(schedule_id).spec.dump_fields() == DAILY_FIELDS | {
            "cron": "30 7 * * *"
        }

        await frontend.control_schedule("pause", schedule_id)
        assert engine.get_schedule(schedule_id).next_run_at is None
        await frontend.control_schedule("resume", schedule_id)
        assert engine.get_schedule(schedule_id).next_run_at.minute == 30

        assert await frontend.rehearse_schedule(schedule_id) == REPORT
        assert (engine.list_runs(), engine.read_inbox()) == ([], [])

        await frontend.control_schedule("trigger", schedule_id)
        with pytest.raises(RejectedError, match="already has a live run"):
            await frontend.control_schedule("trigger", schedule_id)

        await frontend.control_schedule("cancel", schedule_id)
        assert [(run.trigger, run.status) for run in engine.list_runs()] == [
            ("manual", "cancelled")
        ]
        with pytest.raises(RejectedError, match="is cancelled, so there is nothing to pause"):
            await frontend.control_schedule("pause", schedule_id)


@pytest.mark.parametrize("name", OPERATOR_FRONTENDS)
async def test_run_controls_are_the_same_in_every_operator_frontend(name, open_frontend, engine):
    engine.add_schedule(message=REPORT, to="slack:C0ABSENT")
    async with engine.run_outbox():
        undelivered = await engine.fire_schedule()
        await async_wait_until(lambda: engine.list_runs()[0].delivery == "failed")
    queued = engine.call_operation(operations.trigger_schedule, "job")

    async with open_frontend(name) as frontend:
        with pytest.raises(RejectedError, match="A schedule named 'job' exists already"):
            await frontend.create_schedule("job", **DAILY_FIELDS)

        await frontend.control_run("stop", queued.id)
        assert engine.get_run(queued.id).status == "cancelled"
        with pytest.raises(RejectedError, match="has ended already"):
            await frontend.control_run("stop", queued.id)

        assert await frontend.get_report(undelivered.id) == REPORT
        await frontend.control_run("dismiss", undelivered.id)
        assert engine.call_operation(operations.list_runs, only_undelivered=True) == []

        engine.call_operation(operations.edit_schedule, "job", {"to": None})
        await frontend.control_run("resend", undelivered.id)
        assert engine.read_inbox("report") == [REPORT]
        with pytest.raises(RejectedError, match="is already delivered"):
            await frontend.control_run("resend", undelivered.id)


@pytest.fixture
def without_slack_token(slack):
    del os.environ["SLACK_BOT_TOKEN"]


@pytest.mark.parametrize("name", ONE_OFF_RUN_FRONTENDS)
async def test_undeliverable_one_off_run_is_rejected_before_spending(
    name, without_slack_token, open_frontend, engine, model
):
    async with open_frontend(name) as frontend:
        with pytest.raises(RejectedError, match="Set SLACK_BOT_TOKEN to deliver to slack:C0ENG"):
            await frontend.run_job(prompt="Report.", to="slack:C0ENG")
        with pytest.raises(RejectedError, match="Set SLACK_BOT_TOKEN to deliver to slack:C0ENG"):
            await frontend.run_job(prompt="Report.", alert="slack:C0ENG")
        assert (model.requests, engine.list_runs()) == ([], [])

        assert await frontend.run_job(prompt="Report.") == REPORT
        assert engine.read_inbox() == [REPORT]


@pytest.mark.parametrize("name", ["api", "python"])
async def test_one_off_run_with_schedule_only_field_is_rejected(name, open_frontend):
    async with open_frontend(name) as frontend:
        with pytest.raises(RejectedError, match="`daily_budget` applies only to a schedule"):
            await frontend.run_job(prompt="Report.", daily_budget=1)


async def test_api_responds_409_to_duplicate_name(api):
    api.engine.add_schedule("brief", message=REPORT)
    assert (
        await api("POST", "/api/schedules", json={"name": "brief", **DAILY_FIELDS})
    ).status == 409


@pytest.mark.parametrize("step_count", [1, 2, 3, 1000])
async def test_cancelled_rehearsal_does_not_block_next_rehearsal(engine, model, step_count):
    engine.add_schedule(prompt="Report.")
    model.set_script(HANG)
    caller, runner = engine.service.caller, engine.service.runner
    first_rehearsal = asyncio.create_task(operations.rehearse_schedule(caller, runner, "job"))
    for _ in range(step_count):  # reaches the read, the validation, the insert or the model call
        if not model.requests:
            await asyncio.sleep(0.002)
    first_rehearsal.cancel()
    await asyncio.gather(first_rehearsal, return_exceptions=True)

    second_rehearsal = await operations.start_rehearsal(caller, runner, "job")
    with pytest.raises(ConflictError, match=f"rehearsed already, as run {second_rehearsal.run_id}"):
        await operations.start_rehearsal(caller, runner, "job")
    second_rehearsal.task.cancel()
    await asyncio.gather(second_rehearsal.task, return_exceptions=True)
    assert await operations.list_live_runs(caller, "job") == []


async def test_chat_caller_is_denied_grants_inbox_and_other_owners_data(engine):
    engine.add_schedule("alice-job", owner="U0ALICE", message=REPORT)
    run = engine.call_operation(operations.trigger_schedule, "alice-job")
    caller = engine.service.caller.restrict_to_chat("operator", INBOX)

    with pytest.raises(PermissionDeniedError):
        await operations.create_schedule(caller, "host", {"every": "1h", "command": "id"})
    with pytest.raises(PermissionDeniedError):
        await operations.list_inbox(caller)
    with pytest.raises(NotFoundError):
        await operations.stop_run(caller, run.id)
    assert await operations.list_schedules(caller) == []
