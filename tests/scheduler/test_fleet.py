"""Several workers on one Postgres, with separate home directories as on separate machines."""

import asyncio
import shutil

import pytest

from tests.fakes.model import build_call_reply, build_report_reply
from tests.harness import async_wait_until, wait_until

pytestmark = pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)


def test_backlog_is_balanced_and_runs_of_killed_server_resume_on_others(
    rota, database_backend, model, tmp_path
):
    async def generate_reply(request):
        await async_wait_until(lambda: is_unblocked)
        return build_report_reply("Done.")

    model.respond, is_unblocked = generate_reply, False
    first, second, killed_server = (
        rota.start_server(ROTA_HOME=str(tmp_path / name), ROTA_MAX_CONCURRENT_RUNS="4")
        for name in "abc"
    )
    for number in range(12):
        rota("add", f"job{number}", "--every", "1d", "--prompt", "Report.", "--fire-immediately")
    wait_until(lambda: len(model.requests) == 12)
    killed_server.kill()
    is_unblocked = True

    assert [run["status"] for run in rota.wait_for_runs(count=12)] == ["success"] * 12
    assert len(model.requests) == 12 + 4
    assert len(rota.run_json("inbox")) == 12
    assert min(len(server.list_events("run finished")) for server in (first, second)) >= 4


async def test_concurrent_workers_stay_within_shared_daily_budget(start_engine, model, tmp_path):
    limits = {"daily_budget": 0.05, "max_output_tokens": 1_000}
    fleet = [await start_engine(home=tmp_path / name, **limits) for name in "abc"]
    model.set_script(
        lambda request: build_report_reply("Done.").with_changes(
            usage=(100, request.body["max_completion_tokens"])
        )
    )
    for number in range(12):
        fleet[0].add_schedule(f"job{number}", prompt="Report.", fire_immediately=True)
    assignments = zip(fleet * 4, fleet[0].record_due_runs(), strict=True)
    await asyncio.gather(*(worker.service.runner.execute_run(run) for worker, run in assignments))

    billed_microdollars = sum(
        100 + 10 * request.body["max_completion_tokens"] for request in model.requests
    )
    assert 30_000 < billed_microdollars <= 50_000
    assert len(fleet[0].read_inbox("alert")) == 1


async def test_report_files_are_delivered_after_workspace_is_deleted(
    start_engine, model, slack, tmp_path
):
    producer, sender = [await start_engine(home=tmp_path / name) for name in "ab"]
    write_file_reply = build_call_reply(
        "run_terminal_cmd", command="echo 1,2 > /output/table.csv", description="Count"
    )
    model.set_script(write_file_reply, build_report_reply("Here it is.", files=["table.csv"]))
    producer.add_schedule(prompt="Report.", to="slack:C0ENG", fire_immediately=True)
    await producer.execute_due_runs()
    shutil.rmtree(tmp_path / "a/workspaces")
    async with sender.run_outbox():
        await async_wait_until(slack.list_shared_files)

    assert slack.list_shared_files() == [("table.csv", b"1,2\n", slack.list_posts()[0]["ts"])]
