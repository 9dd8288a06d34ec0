"""Attachments, progress cards, conversation tools, background tasks and escalation in Slack."""

import json

import pytest
from aiohttp import web

from rota.agent.tasks import supervisor
from rota.slack import attachments, progress
from rota.store.tables import sessions, slack_messages
from tests.fakes.model import HANG, build_call_reply, build_text_reply
from tests.fakes.slack import Fault
from tests.fakes.slack_events import extract_text
from tests.harness import wait_until
from tests.slack.helpers import (
    ALICE,
    BOB,
    echo_result,
    list_texts,
    script_by_keyword,
    wait_for_post,
    wait_for_result,
)


def build_command_reply(command, **arguments):
    return build_call_reply(
        "run_terminal_cmd", command=command, **{"description": "work"} | arguments
    )


def list_cards(slack):
    """Return one list per stream in `slack`, with its (title, status) cards and its `open` flag."""
    return [[*stream["cards"].values(), stream["open"]] for stream in slack.streams.values()]


def test_attachments_reach_sandbox_and_model_and_output_file_is_shared(server, model, slack):
    uppercase_call = build_command_reply("cat /attachments/*.csv | tr a-z A-Z > /output/loud.csv")
    script_by_keyword(
        model,
        shout=[
            uppercase_call,
            build_call_reply("reply", content=["Here.", "Loud."], files=["loud.csv"]),
        ],
    )
    files = [
        slack.create_file("../my data.csv", b"a,b\n"),
        slack.create_file("x.png", b"\x89PNG", "image/png"),
    ]
    thread = slack.send_mention(ALICE, "C0GENERAL", "shout this", files=files)["ts"]

    file_messages = wait_until(
        lambda: [
            message for message in slack.messages if "bot_id" in message and "files" in message
        ]
    )
    assert [(message["files"][0]["name"], message["thread_ts"]) for message in file_messages] == [
        ("loud.csv", thread)
    ]
    assert [file["data"] for file in slack.files.values()] == [b"A,B\n"]
    assert list_texts(slack) == ["Here.", "Loud."]
    assert "data:image/png;base64,iVBORw==" in json.dumps(model.requests[0].body)


def test_external_and_oversized_attachments_are_rejected_without_leaking_token(
    server, model, slack, site, monkeypatch
):
    monkeypatch.setattr(attachments, "MAX_FILE_MIB", 1)
    script_by_keyword(model)
    files = [
        slack.create_file("linked", b"", url_private=f"{site.url}/doc"),
        slack.create_file("big", b"", size=2**21),
        slack.create_file("understated", bytes(2**21), size=1),
    ]
    slack.send_dm(ALICE, "look", files=files)
    wait_for_post(slack, "look")

    expected_error = "linked could not be fetched: The file is not hosted by Slack."
    assert expected_error in model.requests[0].user
    assert model.requests[0].user.count("The file exceeds the maximum of 1 MiB.") == 2
    assert len(slack.downloads) == 1
    assert not site.requests


def test_progress_cards_track_tool_calls_and_close_when_turn_ends(
    server, model, slack, monkeypatch
):
    monkeypatch.setattr(progress, "MIN_UPDATE_INTERVAL_SECONDS", 0)
    script_by_keyword(
        model,
        work=[
            build_call_reply("listScheduledTasks"),
            build_command_reply("sleep 600", description="Ping <!here>"),
        ],
    )
    thread = slack.send_mention(ALICE, "C0GENERAL", "work")["ts"]
    first_card, title = ("listScheduledTasks", "complete"), "run_terminal_cmd: Ping <\u200b!here>"
    wait_until(lambda: list_cards(slack) == [[first_card, (title, "in_progress"), True]])

    slack.send_message(ALICE, "C0GENERAL", "stop", thread)
    wait_until(lambda: list_cards(slack) == [[first_card, (title, "error"), False]])


@pytest.mark.parametrize(
    "fault", [Fault("missing_scope"), Fault(drops_connection=True), Fault(delay=3600)]
)
def test_progress_stream_failure_does_not_affect_reply(server, model, slack, fault):
    slack.persistent_faults["chat.startStream"] = fault
    script_by_keyword(model, work=[build_command_reply("true"), build_text_reply("Done.")])
    slack.send_dm(ALICE, "work")
    wait_for_post(slack, "Done.")
    slack.send_dm(ALICE, "thanks")
    wait_for_post(slack, "thanks")

    assert list_texts(slack) == ["Done.", "You said: thanks"]


def test_reply_react_and_leave_channel_tools_update_slack_state(server, model, slack):
    script_by_keyword(
        model,
        earlier=[
            build_call_reply("react", emojis=[":eyes:", "eyes"]),
            build_call_reply("reply", content="That.", offset=2),
        ],
        announce=[build_call_reply("reply", content=["<!channel> Hello."], type="message")],
        leave=[build_call_reply("leaveChannel", reason="asked to")],
    )
    earlier_ts = slack.send_message(BOB, "C0RANDOM", "one")["ts"]
    slack.send_message(BOB, "C0RANDOM", "two")
    thread = slack.send_mention(ALICE, "C0RANDOM", "answer the earlier one")["ts"]
    assert wait_for_post(slack, "That.")["thread_ts"] == earlier_ts
    assert slack.reactions == [(thread, "eyes")]

    slack.send_message(ALICE, "C0RANDOM", "announce", thread)
    assert "thread_ts" not in wait_for_post(slack, "<\u200b!channel> Hello.")
    slack.send_message(ALICE, "C0RANDOM", "leave", thread)
    wait_until(lambda: not slack.channels["C0RANDOM"]["is_member"])
    assert len(slack.list_posts()) == 2


def test_repeated_reply_calls_in_one_turn_post_once(server, model, slack):
    script_by_keyword(
        model,
        twice=[
            build_call_reply("reply", content="Once.") + build_call_reply("reply", content="Once.")
        ],
    )
    slack.send_dm(ALICE, "twice")
    wait_for_post(slack, "Once.")
    slack.send_dm(ALICE, "thanks")
    wait_for_post(slack, "thanks")

    assert list_texts(slack) == ["Once.", "You said: thanks"]


def test_goal_set_in_thread_posts_completion_to_same_thread(server, model, slack):
    model.set_script(
        build_call_reply("update_goal", completed=True, message="Tidied."),
        build_text_reply("All tidy."),
    )
    thread = slack.send_mention(ALICE, "C0GENERAL", "/goal tidy up &amp; rest")["ts"]

    assert wait_for_post(slack, "Goal completed")["thread_ts"] == thread
    assert "tidy up & rest" in model.requests[0].user


def test_search_uses_event_action_token_and_deletes_token_after_turn(server, model, slack):
    def build_search_reply(request):
        wait_until(
            lambda: len(slack.ack_latencies) == 2
        )  # the mention's second event has the token
        return build_call_reply("searchSlack", query="launch")

    script_by_keyword(model, find=[build_search_reply, echo_result])
    slack.add_message("C0ENG", user=BOB, text="launch is on Friday")
    slack.add_message("C0SECRET", user=BOB, text="launch is doomed")
    thread = slack.send_mention(ALICE, "C0GENERAL", "find it")["ts"]

    assert [hit["text"] for hit in wait_for_result(slack)["messages"]] == ["launch is on Friday"]
    [token] = slack.action_tokens
    assert token not in str(server.read(lambda tx: tx.execute(slack_messages.select()).all()))
    assert not any(token in json.dumps(request.body) for request in model.requests)

    script_by_keyword(model, find=[build_call_reply("searchSlack", query="launch"), echo_result])
    slack.send_message(ALICE, "C0GENERAL", "find more", thread)
    wait_for_post(slack, "only after a mention")

    slack.channels["C0RANDOM"]["is_ext_shared"] = True
    slack.run_coroutine(
        slack.emit_event(slack.build_message(ALICE, "C0RANDOM", "<@U0ROTA> find it")[1][-1])
    )
    wait_for_post(slack, "another organisation")


def test_background_task_result_is_posted_to_originating_thread(server, model, slack):
    def reply_to_notice(request):
        return build_text_reply(
            "It printed 42." if "42" in request.get_text("user")[-1] else "Nothing."
        )

    script_by_keyword(
        model,
        News=[reply_to_notice],
        compute=[
            build_command_reply("echo $((6*7))", background=True),
            build_text_reply("Started."),
        ],
    )
    thread = slack.send_mention(ALICE, "C0GENERAL", "compute")["ts"]

    assert wait_for_post(slack, "It printed 42.")["thread_ts"] == thread


def test_stay_quiet_turn_creates_no_post_or_card(server, model, slack):
    script_by_keyword(
        model,
        News=[build_call_reply("stay_quiet")],
        compute=[build_command_reply("true", background=True), build_text_reply("Started.")],
    )
    thread = slack.send_mention(ALICE, "C0GENERAL", "compute")["ts"]
    wait_until(lambda: len(model.requests) == 3)
    slack.send_message(ALICE, "C0GENERAL", "thanks", thread)
    wait_for_post(slack, "thanks")

    assert list_texts(slack) == ["Started.", "You said: thanks"]
    assert "stay_quiet" not in str(list_cards(slack))


def test_leave_channel_is_denied_in_unprompted_turn(server, model, slack):
    script_by_keyword(
        model,
        News=[build_call_reply("leaveChannel"), echo_result],
        compute=[build_command_reply("true", background=True), build_text_reply("Started.")],
    )
    slack.send_mention(ALICE, "C0RANDOM", "compute")

    assert "only in a turn that a user's message started" in wait_for_result(slack)["error"]
    assert slack.channels["C0RANDOM"]["is_member"]


def test_background_tasks_are_limited_per_user_and_killed_after_24_idle_hours(
    server, model, slack, clock, monkeypatch
):
    monkeypatch.setattr(supervisor, "MAX_RUNNING_TASKS", 1)
    script_by_keyword(
        model,
        watch=[
            build_command_reply("sleep 600", background=True, description="the vigil"),
            echo_result,
        ],
    )
    thread = slack.send_mention(ALICE, "C0GENERAL", "watch")["ts"]
    wait_for_post(slack, "task_id", "C0GENERAL")
    slack.send_dm(ALICE, "watch")
    wait_for_post(slack, "The limit of 1 running", "D0ALICE")
    slack.send_dm(BOB, "watch")
    wait_for_post(slack, "task_id", "D0BOB")

    clock.advance_by(hours=24, minutes=1)
    assert "- the vigil" in wait_for_post(slack, "24 hours", "C0GENERAL")["markdown"]
    wait_until(lambda: not server.dispatcher.active_session_ids)
    assert all(row.closed for row in server.read(lambda tx: tx.execute(sessions.select()).all()))
    assert len(slack.list_posts("D0ALICE")) == 1

    slack.send_message(ALICE, "C0GENERAL", "back", thread)
    wait_for_post(slack, "You said")
    assert "ended: killed" in model.requests[-1].user


def script_escalation(model, marker_path):
    """Script `model` to request an unsandboxed command that appends a line to `marker_path`."""
    escalation_arguments = {
        "sandbox_permissions": "require_escalated",
        "justification": "It needs the host",
    }
    script_by_keyword(
        model,
        outside=[
            build_command_reply(f"echo ran >> {marker_path}", **escalation_arguments),
            echo_result,
        ],
        wait=[HANG],
    )


@pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)
def test_admin_approval_through_another_server_runs_command_once(
    start_server, model, slack, tmp_path
):
    script_escalation(model, marker_path := tmp_path / "marker")
    start_server(slack_admins=[ALICE])
    slack.send_dm(BOB, "go outside")
    approval_post = wait_for_post(slack, "approve a command", "D0ALICE")
    assert f"echo ran >> {marker_path}" in extract_text(approval_post["blocks"])
    stale_post = dict(approval_post)

    start_server(slack_admins=[ALICE])
    slack.click_button(BOB, "Approve once", approval_post)
    assert wait_until(lambda: slack.ephemeral_messages) == [
        (BOB, "Only an admin of Rota can decide this.")
    ]
    assert not marker_path.exists()
    slack.click_button(ALICE, "Approve once", approval_post)
    assert wait_for_result(slack, "D0BOB")["exit_code"] == 0
    wait_until(lambda: f"Approved by @{ALICE}" in extract_text(approval_post["blocks"]))

    slack.click_button(ALICE, "Approve once", stale_post)
    wait_until(lambda: "decided already" in slack.ephemeral_messages[-1][1])
    assert marker_path.read_text() == "ran\n"


@pytest.mark.parametrize("button_label", ["Deny", None])
def test_denied_or_expired_approval_does_not_run_command(
    start_server, model, slack, clock, tmp_path, button_label
):
    script_escalation(model, marker_path := tmp_path / "marker")
    start_server(slack_admins=[ALICE])
    slack.send_mention(ALICE, "C0GENERAL", "go outside")
    approval_post = dict(wait_for_post(slack, "approve a command", "C0GENERAL"))
    if button_label:
        slack.click_button(ALICE, button_label, approval_post)
    else:
        clock.advance_by(minutes=10)

    assert "was not approved" in wait_for_result(slack)["error"]
    slack.click_button(ALICE, "Approve once", approval_post)
    assert "expired" in wait_until(lambda: slack.ephemeral_messages)[0][1]
    assert not marker_path.exists()


def test_rehearsal_of_dm_schedule_is_denied_in_channel(server, model, slack):
    server.add_schedule("mine", ALICE, prompt="Read my private channels.", to=f"slack:{ALICE}")
    script_by_keyword(
        model,
        rehearse=[
            build_call_reply("runScheduledTask", taskId="mine", rehearse=True),
            build_text_reply("No."),
        ],
    )
    slack.send_mention(ALICE, "C0GENERAL", "rehearse it")
    wait_for_post(slack, "No.")
    assert "only in your DM" in model.requests[-1].results[0]


def test_generated_image_is_attached_to_plain_text_reply(start_server, model, slack, site):
    site.pages["/mermaid/png"] = lambda request: web.Response(body=b"\x89PNG\r\n\x1a\n")
    start_server(mermaid_url=site.url)
    script_by_keyword(
        model, draw=[build_call_reply("mermaid", code="graph TD; A-->B"), build_text_reply("Here.")]
    )
    slack.send_dm(ALICE, "draw it")
    assert [data for _, data, _ in wait_until(slack.list_shared_files)] == [b"\x89PNG\r\n\x1a\n"]
