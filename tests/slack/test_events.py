"""Which Slack events are answered, for which users, and with what context."""

import asyncio
import json
import threading
from datetime import timedelta

import pytest
from slack_sdk.errors import SlackApiError

from rota.sessions import slash_commands
from rota.slack import thread_history
from rota.store import retention
from rota.store.tables import slack_messages
from tests.fakes.model import HANG, build_http_error_reply, build_report_reply
from tests.fakes.slack import Fault
from tests.harness import wait_until
from tests.slack.helpers import (
    ALICE,
    BOB,
    get_latest_message,
    list_texts,
    script_by_keyword,
    wait_for_post,
)


def test_only_mentions_dms_and_followed_threads_are_answered(server, model, slack):
    script_by_keyword(model)
    unrelated_thread = slack.send_message(BOB, "C0GENERAL", "lunch?")["ts"]
    mention_thread = slack.send_mention(
        ALICE, "C0GENERAL", "one &amp; <http://a.example|a.example>"
    )["ts"]
    wait_for_post(slack, "one")
    slack.send_mention(ALICE, "C0GENERAL", "two", unrelated_thread)
    wait_for_post(slack, "two")
    slack.send_message(BOB, "C0GENERAL", "not a thread of Rota's", unrelated_thread)
    slack.send_message(BOB, "C0GENERAL", "## an aside", mention_thread)
    slack.send_message(BOB, "C0GENERAL", "a bot", mention_thread, bot_id="B0OTHER")
    slack.send_message(BOB, "C0GENERAL", "an edit", mention_thread, subtype="message_changed")
    slack.send_mention(BOB, "C0GENERAL", "an edited mention", edited={"user": BOB})
    slack.send_message(BOB, "C0GENERAL", "three", mention_thread)
    wait_for_post(slack, "three")
    slack.send_dm(BOB, "four")
    wait_for_post(slack, "four")

    assert [(post["markdown"], post.get("thread_ts")) for post in slack.list_posts()] == [
        ("You said: one & a.example", mention_thread),
        ("You said: two", unrelated_thread),
        ("You said: three", mention_thread),
        ("You said: four", None),
    ]
    assert "an aside" not in model.requests[2].user
    assert "You said" not in model.requests[2].user


def test_event_is_stored_and_acknowledged_while_slack_api_hangs(server, model, slack):
    script_by_keyword(model)
    slack.persistent_faults["users.info"] = slack.persistent_faults["auth.test"] = Fault(delay=3600)
    slack.send_mention(ALICE, "C0GENERAL", "hello")

    assert len(server.read(lambda tx: tx.execute(slack_messages.select()).all())) == 1
    assert not model.requests


def test_http_event_is_rejected_if_malformed_stale_or_wrongly_signed(server, slack):
    body = json.dumps({"type": "url_verification", "challenge": "abc"})

    def post_event(data=body, **signing_options):
        return slack.run_coroutine(slack.post_signed(data, "application/json", **signing_options))

    assert post_event() == (200, '{"challenge": "abc"}')
    assert post_event(secret="another")[0] == post_event(age_seconds=600)[0] == 401
    assert post_event("{not JSON")[0] == 400


def test_invalid_app_token_fails_socket_mode_loop(start_server):
    server = start_server(slack_app_token="xapp-wrong")
    with pytest.raises(SlackApiError, match="invalid_auth"):
        server.run(server.service.chat_listeners["slack"].receive_events)


def test_unauthorized_user_message_is_not_sent_to_model(server, model, slack):
    script_by_keyword(model)
    slack.users[BOB]["is_restricted"] = True
    thread = slack.send_mention(ALICE, "C0GENERAL", "hello")["ts"]
    wait_for_post(slack, "hello")
    slack.send_mention(BOB, "C0GENERAL", "forbidden words", thread)
    slack.send_mention(BOB, "C0GENERAL", "/usage")
    slack.open_home(BOB)
    wait_until(lambda: len(slack.ephemeral_messages) == 2 and slack.home_blocks)
    slack.send_message(ALICE, "C0GENERAL", "again", thread)
    wait_for_post(slack, "again")

    assert {user for user, _ in slack.ephemeral_messages} == {BOB}
    assert len(slack.list_posts()) == 2
    assert not any("forbidden" in json.dumps(request.body) for request in model.requests)


def test_context_includes_last_50_messages_once_and_sender_timezone(server, model, slack):
    script_by_keyword(model)
    slack.users[ALICE]["tz"] = "Asia/Tokyo"
    thread = slack.add_message("C0GENERAL", user=BOB, text="note 0.")["ts"]
    for number in range(1, 60):
        slack.add_message("C0GENERAL", user=BOB, text=f"note {number}.", thread_ts=thread)
    slack.send_mention(ALICE, "C0GENERAL", "first", thread)
    wait_for_post(slack, "first")
    slack.send_message(BOB, "C0GENERAL", "note 60.", thread)
    slack.send_mention(ALICE, "C0GENERAL", "second", thread)
    wait_for_post(slack, "second")

    included_numbers = [
        number
        for number in range(61)
        for _ in range(model.requests[1].user.count(f"note {number}."))
    ]
    assert included_numbers == list(range(10, 61))
    assert "Asia/Tokyo" in get_latest_message(model.requests[0])


def test_history_and_model_failures_produce_error_reply(server, model, slack):
    model.set_script(build_http_error_reply(400, "No such model"))
    slack.persistent_faults["conversations.history"] = Fault("missing_scope")
    slack.send_dm(ALICE, "hello")

    assert wait_for_post(slack, "No such model")["markdown"].startswith("⚠️")
    assert "could not be read: missing_scope" in model.requests[0].user


def test_history_request_timeout_does_not_block_reply(server, model, slack, monkeypatch):
    script_by_keyword(model)
    monkeypatch.setattr(thread_history, "_TIMEOUT_SECONDS", 0.01)
    slack.persistent_faults["conversations.history"] = Fault(delay=3600)
    slack.send_dm(ALICE, "hello")

    wait_for_post(slack, "hello")
    assert "could not be read: timeout." in model.requests[0].user


def test_slash_command_interrupted_by_crash_is_not_repeated(
    start_server, model, slack, monkeypatch
):
    handle_command, command_results = slash_commands.handle_command, []

    async def handle_command_and_hang(*command):
        command_results.append(await handle_command(*command))
        await asyncio.Event().wait()

    script_by_keyword(model)
    monkeypatch.setattr(slash_commands, "handle_command", handle_command_and_hang)
    first_server = start_server()
    slack.send_dm(ALICE, "/loop 5m Look")
    wait_until(lambda: command_results)
    first_server.stop()
    start_server()

    wait_for_post(slack, "did not repeat it")
    assert len(command_results) == 1


def test_oversized_message_is_rejected_and_next_message_is_answered(server, model, slack):
    script_by_keyword(model)
    slack.send_dm(ALICE, "x" * 100_001)
    slack.send_dm(ALICE, "hello")

    wait_for_post(slack, "hello")
    assert "the maximum is 100,000" in slack.ephemeral_messages[0][1]


def test_failed_channel_reply_alerts_sender_by_dm(server, model, slack):
    script_by_keyword(model)
    slack.faults["chat.postMessage"].append(Fault("restricted_action"))
    slack.send_mention(ALICE, "C0GENERAL", "hello")

    assert "hello" not in wait_for_post(slack, "restricted_action", "D0ALICE")["markdown"]


def test_report_thread_context_includes_run_steps_only_for_owner(server, model, slack):
    script_by_keyword(model, digest=[build_report_reply("1. Apples\n2. Pears")])
    server.add_schedule(owner=ALICE, prompt="A digest, by my private recipe", to="slack:C0ENG")
    server.run(server.fire_schedule)
    thread = wait_for_post(slack, "Pears")["ts"]
    wait_until(lambda: server.list_runs()[0].delivery == "delivered")

    slack.send_message(BOB, "C0ENG", "explain item 2", thread)
    assert wait_for_post(slack, "explain item 2")["thread_ts"] == thread
    assert model.requests[-1].user.count("2. Pears") == 1
    assert "private recipe" not in model.requests[-1].user

    slack.send_message(ALICE, "C0ENG", "why pears?", thread)
    wait_for_post(slack, "why pears?")
    assert "private recipe" in model.requests[-1].user


def test_dm_context_after_long_report_includes_full_report(server, model, slack):
    script_by_keyword(model, digest=[build_report_reply("Apples. " * 100 + "Pears.")])
    server.add_schedule(owner=ALICE, prompt="A digest", to="slack:U0ALICE")
    server.run(server.fire_schedule)
    wait_until(lambda: server.list_runs()[0].delivery == "delivered")
    slack.send_dm(ALICE, "explain the last")

    wait_for_post(slack, "explain the last")
    assert "Pears." in model.requests[-1].user


def test_failure_alert_is_sent_to_owner_and_included_in_reply_context(server, model, slack):
    script_by_keyword(model, digest=[build_http_error_reply(400, "No such model")])
    server.add_schedule(owner=ALICE, prompt="A digest", to="slack:C0ENG")
    server.run(server.fire_schedule)
    slack.send_dm(ALICE, "why?", wait_for_post(slack, "No such model", "D0ALICE")["ts"])

    wait_for_post(slack, "why?")
    assert "No such model" in model.requests[-1].user
    assert not slack.list_posts("C0ENG")


def test_slash_command_and_stop_are_handled_during_running_turn(server, model, slack):
    script_by_keyword(model, forever=[HANG])
    thread = slack.send_mention(ALICE, "C0GENERAL", "think forever")["ts"]
    wait_until(lambda: model.requests)
    slack.send_mention(ALICE, "C0GENERAL", "/tasks", thread)
    wait_for_post(slack, "No tasks yet.")
    slack.send_message(ALICE, "C0GENERAL", "Stop!", thread)
    wait_for_post(slack, "Interrupted.")
    slack.send_message(ALICE, "C0GENERAL", "next", thread)
    wait_for_post(slack, "next")

    assert list_texts(slack) == ["No tasks yet.", "Interrupted.", "You said: next"]


@pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)
def test_two_servers_deduplicate_events_share_rate_limit_and_fail_over(
    start_server, model, slack, clock
):
    script_by_keyword(model, slowly=[HANG])
    first_server = start_server(user_messages_per_hour=3)
    thread = slack.send_mention(ALICE, "C0GENERAL", "one")["ts"]
    wait_for_post(slack, "one")
    second_server = start_server(user_messages_per_hour=3)
    _, mention_events = slack.build_message(ALICE, "C0GENERAL", "<@U0ROTA> slowly", thread)
    sender_threads = [
        threading.Thread(target=slack.run_coroutine, args=[slack.emit_event(event)])
        for event in mention_events
    ]
    for thread_method in (threading.Thread.start, threading.Thread.join):
        list(map(thread_method, sender_threads))
    wait_until(lambda: len(model.requests) == 2)
    assert first_server.dispatcher.active_session_ids

    script_by_keyword(model)
    first_server.stop()
    wait_for_post(slack, "slowly")
    assert second_server.dispatcher.active_session_ids
    slack.send_dm(ALICE, "three")
    wait_for_post(slack, "three")
    slack.send_dm(ALICE, "four")
    assert wait_until(lambda: slack.ephemeral_messages) == [
        (ALICE, "The limit is 3 messages an hour. Please try again later.")
    ]
    clock.advance_by(minutes=61)
    slack.send_dm(ALICE, "five")
    wait_for_post(slack, "five")
    assert list_texts(slack) == [f"You said: {word}" for word in ("one", "slowly", "three", "five")]


@pytest.mark.parametrize("database_backend", ["sqlite", "postgres"], indirect=True)
def test_idle_session_is_released_and_retention_deletes_message_rows(server, model, slack, clock):
    def list_stored_messages():
        return server.read(lambda tx: tx.execute(slack_messages.select()).all())

    def is_idle_after_timeout():
        """Advance the clock past the idle timeout, and return whether no session is active."""
        clock.advance_by(minutes=11)
        return not server.dispatcher.active_session_ids

    script_by_keyword(model)
    thread = slack.send_mention(ALICE, "C0GENERAL", "one")["ts"]
    for word in ("one", "two"):
        wait_for_post(slack, word)
        wait_until(is_idle_after_timeout)
        slack.send_message(ALICE, "C0GENERAL", "two" if word == "one" else "three", thread)
    wait_for_post(slack, "three")
    assert model.requests[-1].get_text("assistant") == ["You said: one", "You said: two"]

    server.write(retention.delete_expired_rows, clock.now())
    assert [row.ts for row in list_stored_messages()] == [thread]
    wait_until(is_idle_after_timeout)
    server.write(retention.delete_expired_rows, clock.now() - timedelta(minutes=1))
    assert not list_stored_messages()
