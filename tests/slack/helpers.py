"""Helpers that wait for Rota's Slack posts and script the model's replies for each turn."""

import json

from tests.fakes.model import build_call_reply, build_text_reply
from tests.harness import wait_until

ALICE, BOB = "U0ALICE", "U0BOB"


def wait_for_post(slack, text, channel=None):
    """Wait for a `slack` post in `channel` that contains `text`, and return the first match."""
    return wait_until(
        lambda: [post for post in slack.list_posts(channel) if text in post["markdown"]]
    )[0]


def list_texts(slack, channel=None):
    return [post["markdown"] for post in slack.list_posts(channel)]


def get_latest_message(request):
    """Return the user message that started the latest turn of `request`, without its context."""
    return request.get_text("user")[-1].rpartition("[From ")[2]


def script_by_keyword(model, **scripts):
    """Script `model` with `scripts`, which maps a keyword of a user message to the turn's replies.

    A message that contains no keyword is echoed.
    """

    def select_reply(request):
        roles = [message["role"] for message in request.body["messages"]]
        step_index = roles[::-1][: roles[::-1].index("user")].count("assistant")
        for keyword, replies in scripts.items():
            if keyword in get_latest_message(request):
                reply = replies[min(step_index, len(replies) - 1)]
                return reply(request) if callable(reply) else reply
        return build_text_reply("You said: " + get_latest_message(request).split("\n\n")[-2])

    model.respond = select_reply


def echo_result(request):
    """Return a model reply that contains the last tool result in `request`."""
    return build_text_reply(f"Result: {request.results[-1]}")


def wait_for_result(slack, channel=None):
    """Wait for the post of `echo_result` in `channel`, and return the parsed tool result."""
    return json.loads(
        wait_for_post(slack, "Result: ", channel)["markdown"].removeprefix("Result: ")
    )


def build_schedule_reply(**arguments):
    """Return a model reply that calls scheduleTask, with `arguments` overriding the defaults."""
    defaults = {"task": "Write the digest", "cronExpression": "0 9 * * 1-5", "timezone": "UTC"}
    return build_call_reply("scheduleTask", **defaults | arguments)
