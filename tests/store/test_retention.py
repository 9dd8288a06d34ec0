from datetime import timedelta

from rota import operations
from rota.store import retention, tables, transcripts, view_queries
from tests.fakes.model import build_report_reply
from tests.harness import async_wait_until


def delete_all_expired(engine):
    while engine.write(retention.delete_expired_rows, engine.clock.now() - timedelta(days=90)):
        pass


async def test_expired_run_is_deleted_with_transcript_report_and_charges(engine, model):
    model.set_script(build_report_reply("Done."))
    engine.add_schedule(every="60d", prompt="Report.")
    expired_id, *recent_ids = [(await engine.fire_schedule()).id for _ in range(3)]
    delete_all_expired(engine)

    assert [run.id for run in reversed(engine.list_runs())] == recent_ids
    assert engine.read(transcripts.list_entries, expired_id) == []
    assert engine.read(transcripts.list_entries, recent_ids[0]) != []
    assert engine.read_inbox() == ["Done.", "Done."]
    assert [
        usage.calls for usage in engine.read(view_queries.sum_usage, "2000-01-01", ("model",))
    ] == [2]


async def test_last_run_and_unfinished_run_are_kept_past_retention(engine, clock):
    engine.add_schedule(command="echo hi")
    await engine.fire_schedule()
    engine.call_operation(operations.trigger_schedule, "job")
    clock.advance_by(days=400)
    delete_all_expired(engine)

    assert [run.status for run in engine.list_runs()] == ["queued", "success"]
    assert engine.get_schedule_view().last_status == "success"


async def test_undelivered_report_is_kept_until_dismissed(engine):
    engine.add_schedule(every="100d", command="echo hi", to="slack:C0OLD")
    undelivered_id = (await engine.fire_schedule()).id
    async with engine.run_outbox():
        await async_wait_until(lambda: engine.list_runs()[0].delivery == "failed")
    latest_id = (await engine.fire_schedule()).id
    delete_all_expired(engine)
    assert [run.id for run in engine.list_runs()] == [latest_id, undelivered_id]

    engine.call_operation(operations.dismiss_report, undelivered_id)
    delete_all_expired(engine)
    assert [run.id for run in engine.list_runs()] == [latest_id]


async def test_expired_runs_are_deleted_across_multiple_batches(engine, clock):
    engine.add_schedule(every="1m", command="true")
    clock.advance_by(minutes=700)
    await engine.execute_due_runs()
    clock.advance_by(days=91)
    delete_all_expired(engine)

    assert [run.status for run in engine.list_runs()] == ["quiet"]


async def test_retention_under_one_day_deletes_charges_and_keeps_daily_totals(engine, model):
    model.set_script(build_report_reply("Done."))
    engine.add_schedule(every="1s", prompt="Report.")
    engine.clock.set_time(engine.clock.now().replace(hour=12) + timedelta(days=1))
    *_, last_run = [await engine.fire_schedule() for _ in range(3)]
    engine.write(retention.delete_expired_rows, engine.clock.now())

    with engine.db.begin_read() as tx:
        assert [charge.payer for charge in tx.execute(tables.charges.select())] == [last_run.id]
        spent = {account.name: account.spent for account in tx.execute(tables.accounts.select())}
    assert spent == {last_run.id: 600, f"all/{last_run.scheduled_for:%F}": 1_800}
