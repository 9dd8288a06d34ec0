"""A thread's session stays on one server, whichever server receives its events."""

import pytest

from rota.store.tables import slack_messages
from tests.fakes.model import build_call_reply, build_text_reply
from tests.harness import async_wait_until, wait_until
from tests.slack.helpers import (
    ALICE,
    echo_result,
    list_texts,
    script_by_keyword,
    wait_for_post,
    wait_for_result,
)

pytestmark = pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)


def test_message_received_by_another_server_waits_for_running_turn(start_server, model, slack):
    def is_each_message_enqueued():
        return [
            row.fate
            for row in first_server.read(lambda tx: tx.execute(slack_messages.select()).all())
        ] == ["heard"] * 2

    async def reply_when_enqueued(request):
        await async_wait_until(is_each_message_enqueued)
        return build_text_reply(f"Answer {request.step + 1}.")

    model.respond = reply_when_enqueued
    first_server = start_server()
    slack.send_dm(ALICE, "one")
    wait_until(lambda: model.requests)
    second_server = start_server()
    slack.send_dm(ALICE, "two")

    wait_for_post(slack, "Answer 2.")
    assert list_texts(slack) == ["Answer 1.", "Answer 2."]
    assert not second_server.dispatcher.active_session_ids


def test_background_task_is_killed_by_message_to_another_server(
    start_server, model, slack, tmp_path
):
    watch_call = build_call_reply(
        "run_terminal_cmd", command="sleep 600", description="Watch", background=True
    )
    script_by_keyword(model, watch=[watch_call, echo_result])
    first_server = start_server(home=tmp_path / "a")
    slack.send_dm(ALICE, "watch")
    task_id = wait_for_result(slack)["task_id"]

    second_server = start_server(home=tmp_path / "b")
    script_by_keyword(
        model, enough=[build_call_reply("kill_task", task_id=task_id), build_text_reply("Stopped.")]
    )
    slack.send_dm(ALICE, "enough")

    wait_for_post(slack, "Stopped.")
    assert "killed" in model.requests[-1].results[-1]
    assert first_server.dispatcher.active_session_ids
    assert not second_server.dispatcher.active_session_ids
