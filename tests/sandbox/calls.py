"""Helpers that script model replies for commands and subagents."""

from tests.fakes.model import build_call_reply


def build_command_reply(command, **options):
    return build_call_reply("run_terminal_cmd", command=command, description="work", **options)


def is_subagent(request):
    return "sendScheduledMessage" not in request.tools


def script_subagent(model, parent_replies, subagent_replies):
    """Script `model` with `parent_replies` and `subagent_replies`.

    The last reply of each list repeats for all later steps.
    """

    def select_reply(request):
        replies = subagent_replies if is_subagent(request) else parent_replies
        reply = replies[min(request.step, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    model.respond = select_reply
