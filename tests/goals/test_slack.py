"""Tests of `/goal`, `/loop` and `/workflow` in Slack mentions and DMs."""

from tests.fakes.model import HANG, build_call_reply, build_text_reply
from tests.harness import wait_until
from tests.sessions.driver import ChatScript
from tests.slack.conftest import server, slack, start_server  # noqa: F401
from tests.slack.helpers import ALICE, list_texts, wait_for_post


def test_goal_and_loop_post_results_to_slack_thread(server, model, slack, clock):  # noqa: F811
    script = ChatScript(model)
    script.replies.extend(
        [
            build_text_reply("Not yet."),
            build_call_reply("update_goal", completed=True),
            build_text_reply("Finished."),
        ]
    )
    script.subagent_replies = [build_text_reply("The build is red.")]
    slack.send_mention(ALICE, "C0GENERAL", "/goal Tidy up --verify true &amp;&amp; true")
    wait_for_post(slack, "Finished.")
    assert "Goal completed. Verified by `true && true`." in list_texts(slack)

    script.replies.append(
        lambda request: build_text_reply(f"Red: {'The build is red.' in request.user}")
    )
    slack.send_dm(ALICE, "/loop 5m Look")
    wait_until(lambda: any("Every 5 minutes" in text for text in list_texts(slack)))
    clock.advance_by(minutes=5)
    wait_for_post(slack, "Red: True")
    assert "scheduleTask" not in model.requests[0].tools
    assert "scheduleTask" in model.requests[-1].tools


def test_research_streams_progress_until_killed(server, model, slack):  # noqa: F811
    model.set_script(HANG)
    slack.send_dm(ALICE, "/workflow deep-research Why is the sky blue?")
    [stream] = wait_until(lambda: list(slack.streams.values()))
    [start_message] = wait_until(lambda: list_texts(slack))
    assert stream["open"] and stream["cards"]

    slack.send_dm(ALICE, start_message.split("`")[3])
    wait_until(lambda: not stream["open"])
