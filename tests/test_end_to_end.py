"""End-to-end tests, from a schedule's slot to the delivered report."""

from tests.fakes.model import HANG, build_call_reply, build_report_reply
from tests.harness import async_wait_until, wait_until


def test_run_killed_during_second_model_call_resumes_and_posts_once(
    rota, database_backend, model, slack
):
    model.set_script(build_call_reply("recall"), HANG)
    server = rota.start_server()
    rota("add", "brief", "--in", "2s", "--prompt", "What broke?", "--to", "slack:#eng")
    wait_until(lambda: len(model.requests) == 2)
    server.kill()

    model.set_script(build_call_reply("recall"), build_report_reply("Nothing broke."))
    server = rota.start_server()
    [run] = rota.wait_for_runs()

    assert (run["status"], run["delivery"]) == ("success", "delivered")
    assert [request.step for request in model.requests] == [0, 1, 1]
    assert [post["markdown"] for post in slack.list_posts("C0ENG")] == ["Nothing broke."]
    assert server.terminate() == 0


async def test_command_output_reaches_model_and_report_reaches_slack(engine, model, slack):
    model.set_script(build_report_reply("Two builds failed."))
    engine.add_schedule(command="echo 2 failures", prompt="Summarise.", to="slack:U0ALICE")

    run = await engine.fire_schedule()
    assert (run.status, run.delivery, run.tokens, run.cost_usd) == (
        "success",
        "pending",
        150,
        0.0006,
    )
    assert "2 failures" in model.requests[0].user

    async with engine.run_outbox():
        await async_wait_until(lambda: engine.list_runs()[0].delivery == "delivered")
    assert [post["markdown"] for post in slack.list_posts("D0ALICE")] == ["Two builds failed."]
