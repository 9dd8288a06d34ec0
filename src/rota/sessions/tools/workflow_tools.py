"""Named workflows that run as session tasks. Unlike other tasks, they resume after a crash."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from rota.agent.prompts import render_prompt
from rota.agent.tasks.supervisor import RunningTask, TaskResult
from rota.agent.tool import Json, Tool, ToolReturn, tool
from rota.common.errors import BadInput, ExecutionError
from rota.common.text import format_preview
from rota.domain.records import NoticeKind, Task, TaskKind
from rota.sessions.frontend import OutgoingMessage, Turn
from rota.sessions.tool_context import SessionToolContext
from rota.tools.research import run_research
from rota.tools.toolset import Toolset

WORKFLOW_NAME = "deep-research"
MAX_QUESTION_CHARS = 10_000
_UNSUPPORTED_PARAMETERS = ("agent_budget", "script", "script_path", "resume_from_run_id")


def _reject_unsupported_parameters(
    wrapped_tool: Tool[SessionToolContext],
) -> Tool[SessionToolContext]:
    """Return `wrapped_tool` with a check that rejects _UNSUPPORTED_PARAMETERS by name.

    The schema omits those parameters, but a prompt written for another implementation of this tool
    may use them. The wrapper also decodes a JSON-encoded `args`.
    """

    async def invoke_tool(context: SessionToolContext, arguments: Json) -> ToolReturn:
        if unsupported := [name for name in _UNSUPPORTED_PARAMETERS if name in arguments]:
            raise BadInput(
                f"Unsupported parameters: {', '.join(unsupported)}. "
                f"Only the built-in {WORKFLOW_NAME} workflow can run."
            )
        with suppress(KeyError, TypeError, ValueError):  # models may JSON-encode `args`
            arguments = arguments | {"args": {**json.loads(arguments["args"])}}
        return await wrapped_tool.invoke(context, arguments)

    return replace(wrapped_tool, invoke=invoke_tool)


@_reject_unsupported_parameters
@tool("workflow", has_effects=True)
async def start_workflow(
    context: SessionToolContext, name: str, args: str | dict[str, Any], validate_only: bool = False
) -> Json:
    """Launch deep-research, the only name: web research that ends in a cited report, which the
    person is shown. It takes minutes. args is the question, or {"query": …}."""
    question = parse_question(name, args)
    if validate_only:
        return {"success": True, "validated": True, "launched": False, "query": question}
    task = await launch_workflow(context, question, starts_turn=True)
    return {"success": True, "run_id": task.id, "task_id": task.id, "status": task.status}


def resume_workflow(task: Task, create_context: Callable[[Turn], SessionToolContext]) -> None:
    """Resume the interrupted workflow `task`, with the remainder of its original budget.

    `create_context` builds the tool context from a turn that has the original payer.
    """
    context = create_context(Turn(task.detail["payer"], task.sender))
    context.tasks.start_stored_task(task, partial(_execute_workflow, context))


def parse_question(name: str, args: str | dict[str, Any]) -> str:
    """Return the question in `args`. Raise BadInput if `args` is invalid or `name` is unknown."""
    if name != WORKFLOW_NAME:
        raise BadInput(
            f"There is no workflow {format_preview(name)!r}. The only one is {WORKFLOW_NAME}."
        )
    question = args.get("query") or args.get("objective") if isinstance(args, dict) else args
    if not (isinstance(question, str) and question.strip()):
        raise BadInput(
            f"{WORKFLOW_NAME} needs a question: a string, or an object with query or objective."
        )
    if len(question) > MAX_QUESTION_CHARS:
        raise BadInput(
            f"The question has {len(question):,} characters; the maximum is {MAX_QUESTION_CHARS:,}."
        )
    return question.strip()


async def launch_workflow(context: SessionToolContext, question: str, *, starts_turn: bool) -> Task:
    """Start and return a task that researches `question`.

    If `starts_turn` is true, the task's completion starts a turn.
    """
    metadata = {"question": question, "payer": context.turn.payer, "wakes": starts_turn}
    function = partial(_execute_workflow, context)
    return await context.tasks.start_task(
        TaskKind.WORKFLOW, question, context.sender, function, **metadata
    )


async def _execute_workflow(context: SessionToolContext, running_task: RunningTask) -> TaskResult:
    """Research the question of `running_task`, and return the task's result.

    The result's commit hook posts the report or the error message.
    """
    task, frontend = running_task.task, context.frontend
    steps: list[str] = []
    running_task.get_output = lambda: "\n".join(steps)

    def record_progress(step: str) -> None:
        steps.append(step)
        frontend.show_progress(task, step)

    try:
        report = await run_research(context, task.id, task.detail["question"], record_progress)
    except ExecutionError as error:
        message = OutgoingMessage("error", f"Research `{task.id}` failed. {error}")
        output = str(error)
    else:
        message = OutgoingMessage("answer", report.markdown)
        output = (
            render_prompt("report_delivered", report=message.text)
            if frontend.is_attended
            else message.text
        )
    # An unattended frontend already queues the message as a notice.
    if not (task.detail["wakes"] and frontend.is_attended):
        running_task.end_notice_kind = NoticeKind.NOTE
    return TaskResult(
        output, message.kind == "answer", on_commit=lambda tx: frontend.post_message(tx, message)
    )


TOOLSET = Toolset([start_workflow])
