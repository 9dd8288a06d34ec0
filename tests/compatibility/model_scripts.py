"""Model replies that call every tool. A prompt selects its script with `script:NAME`."""

import json
import re

from tests.fakes.model import HANG, build_call_reply, build_report_reply, build_text_reply

PAGE_TEXT = "The harbour installed six electric cranes in March 2026."


def get_result(request, key):
    """Return the value of `key` in the first tool result of `request` that has it, or "missing"."""
    results = [json.loads(text) for text in request.results if text.startswith("{")]
    return next((result[key] for result in results if key in result), "missing")


def build_step_with_id(tool, parameter, result_key, **arguments):
    """Return a step that passes an earlier result's `result_key` as `parameter` of `tool`.

    `arguments` are the other arguments of the tool call.
    """

    def build_reply(request):
        value = get_result(request, result_key)
        return build_call_reply(
            tool, **{parameter: [value] if parameter == "task_ids" else value}, **arguments
        )

    return build_reply


def build_scripts(site_url, thread_ts):
    """Return the list of replies for each script name. A reply can be a function of the request.

    The tool calls fetch pages from `site_url` and summarise the Slack thread `thread_ts`.
    """
    thread = {"channelId": "C0ENG", "threadTs": thread_ts}
    escalation = {"sandbox_permissions": "require_escalated", "justification": "A test."}
    return {
        "run": [
            build_call_reply("write_file", path="/output/a.txt", content="a")
            + build_call_reply("remember", notes="A note.")
            + build_call_reply("recall")
            + build_call_reply("searchWeb", query="cranes")
            + build_call_reply("fetchUrl", url=f"{site_url}/long")
            + build_call_reply("getWeather", latitude=0, longitude=0)
            + build_call_reply("getUserInfo", userId="U0ALICE")
            + build_call_reply("readConversationHistory", channelId="C0ENG")
            + build_call_reply("summariseThread", **thread)
            + build_call_reply("mermaid", code="graph TD")
            + build_call_reply("sandbox", task="script:sandbox-child")
            + build_call_reply("unknown_tool"),
            build_call_reply("edit_file", path="/output/a.txt", old_string="a", new_string="b")
            + build_call_reply(
                "run_terminal_cmd",
                command="ls -d /workspace /output /logs /attachments",
                description="List",
            ),
            build_report_reply("Done.", files=["/output/a.txt"]),
        ],
        "tasks": [
            build_call_reply(
                "run_terminal_cmd", command="sleep 600", description="Sleep", background=True
            ),
            build_step_with_id("get_task_output", "task_ids", "task_id"),
            build_step_with_id("kill_task", "task_id", "task_id"),
            build_step_with_id("wait_tasks", "task_ids", "task_id", mode="wait_all"),
            build_call_reply("monitor", command="true", description="Exit")
            + build_call_reply(
                "task",
                prompt="script:plan-child",
                description="Plan",
                subagent_type="plan",
                run_in_background=False,
            ),
            build_call_reply("skip"),
        ],
        "failure": [build_call_reply("fail", reason="The shop is closed.")],
        "hang": [HANG],
        "research": [build_call_reply("plan", questions=["script:researcher"])],
        "researcher": [
            build_call_reply("fetchUrl", url=f"{site_url}/page"),
            build_call_reply(
                "claim", statement="Cranes exist.", quotation=PAGE_TEXT, url=f"{site_url}/page"
            ),
            build_text_reply("Done."),
        ],
        "judge": [build_call_reply("judge", supported=[1])],
        "schedules": [
            build_call_reply(
                "scheduleTask", task="script:report", cronExpression="0 9 1 1 *", timezone="UTC"
            ),
            build_call_reply("scheduleReminder", text="A reminder.", seconds=86_400)
            + build_call_reply("listScheduledTasks")
            + build_call_reply("searchSlack", query="cranes")
            + build_call_reply("react", emojis=["eyes"]),
            build_step_with_id("runScheduledTask", "taskId", "taskId", rehearse=True),
            build_step_with_id("runScheduledTask", "taskId", "taskId"),
            build_step_with_id("getScheduledTaskRuns", "taskId", "taskId"),
            build_step_with_id("updateScheduledTask", "taskId", "taskId", enabled=False),
            build_step_with_id("cancelScheduledTask", "taskId", "taskId"),
            build_call_reply("reply", content=["Done."]),
            build_text_reply("Done."),
        ],
        "chat": [build_call_reply("list_dir"), build_text_reply("Done.")],
        "report": [build_report_reply("Done.")],
        "loops": [
            build_call_reply(
                "scheduler_create", interval="1s", prompt="Check.", fire_immediately=True
            ),
            build_call_reply("scheduler_list")
            + build_call_reply("workflow", name="deep-research", args="Why?", validate_only=True)
            + build_call_reply("workflow", name="deep-research", args="script:hang"),
            build_step_with_id("scheduler_delete", "id", "id"),
            build_text_reply("Done."),
        ],
        "approval": [
            build_call_reply("run_terminal_cmd", command="true", description="Exit", **escalation),
            build_text_reply("Done."),
        ],
        "completed-goal": [
            build_call_reply("update_goal", completed=True),
            build_text_reply("Done."),
        ],
        "blocked-goal": [
            build_call_reply("update_goal", blocked_reason="No access."),
            build_text_reply("Done."),
        ],
    }


def get_script_name(request):
    """Return the script name in the first user message of `request`, or None if it has none.

    Slack history in that message is ignored. A request that offers the tool `judge` has the script
    name "judge".
    """
    if "judge" in request.tools:
        return "judge"
    names = re.findall(r"script:([a-z-]+)", request.get_text("user")[0].rpartition("[From ")[2])
    return names[-1] if names else None


def select_reply(scripts, request):
    """Return the reply in `scripts` for the script name and step of `request`.

    If the step exceeds the script's length, return the script's last reply.
    """
    script = scripts.get(get_script_name(request), [build_text_reply("Done.")])
    reply = script[min(request.step, len(script) - 1)]
    return reply(request) if callable(reply) else reply
