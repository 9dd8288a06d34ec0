"""Loops: a session's recurring prompts. Each loop is a task, and so is each of its fires."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import Annotated

from pydantic import Field

from rota.agent import prompts
from rota.agent.tasks.supervisor import RunningTask, TaskResult
from rota.agent.tool import Json, tool
from rota.common.clock import format_iso
from rota.common.errors import BadInput, ExecutionError, NotFoundError, PermissionDeniedError
from rota.common.text import format_preview, truncate_middle
from rota.domain import durations, tool_allowlists
from rota.domain.cadence import IntervalCadence
from rota.domain.records import TaskKind
from rota.sessions.tool_context import SessionToolContext
from rota.store import tasks
from rota.store.tx import Tx
from rota.tools.subagents import run_subagent
from rota.tools.toolset import Toolset

MIN_INTERVAL = timedelta(seconds=60)
MAX_LIFETIME = timedelta(days=7)
MAX_PROMPT_CHARS = 10_000
MAX_CONSECUTIVE_FAILURES = 5  # each starts a turn, so a broken loop must not run for days


class Loop:
    """The callable of a loop task, which runs `prompt` in a subagent at each slot of `cadence`."""

    def __init__(self, context: SessionToolContext, prompt: str, cadence: IntervalCadence) -> None:
        self.prompt = prompt
        self.cadence = cadence
        self._clock = context.dependencies.db.clock
        self.next_fire_at = cadence.get_next_slot(self._clock.now())
        self._context = replace(context, shell=context.shell.fork_shell())
        self._change_event = asyncio.Event()
        self._start_lock = asyncio.Lock()
        self._fire_task_id = ""
        self._last_result = ""
        self._failure_count = 0

    async def __call__(self, running_task: RunningTask) -> TaskResult:
        """Start a fire task at each slot of the loop `running_task`, and return the final result.

        The loop stops after MAX_LIFETIME, or after MAX_CONSECUTIVE_FAILURES consecutive failed
        fires.
        """
        running_task.get_output = lambda: (
            f"{self.cadence.format_description()}. Next fire: {format_iso(self.next_fire_at)}"
        )
        expires_at = running_task.task.created_at + MAX_LIFETIME
        while (now := self._clock.now()) < expires_at:
            if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
                return TaskResult(
                    f"The loop stopped after {MAX_CONSECUTIVE_FAILURES} consecutive failed fires.",
                    ok=False,
                )
            if now >= self.next_fire_at:
                self.next_fire_at = self.cadence.get_next_slot(
                    self.cadence.get_latest_slot(self.next_fire_at, now)
                )
                await self.start_fire(running_task.task.id)
            # Sleep in short intervals, because timers do not advance during system suspend.
            sleep_seconds = self._clock.get_seconds_until(
                min(self.next_fire_at, expires_at), max_seconds=60
            )
            await self._clock.sleep(sleep_seconds, self._change_event)
        return TaskResult("The loop expired after seven days, and will not fire again.")

    def update_settings(self, prompt: str, cadence: IntervalCadence) -> None:
        """Set `prompt` and `cadence`. A different cadence reschedules the next fire."""
        if cadence != self.cadence:
            self.next_fire_at = cadence.get_next_slot(self._clock.now())
        self.prompt, self.cadence = prompt, cadence
        self._change_event.set()

    async def start_fire(self, loop_id: str) -> None:
        """Start a task that executes the prompt of the loop `loop_id` once.

        The fire is skipped if the previous fire is still running or the session is at its task
        limit.
        """
        context, supervisor = self._context, self._context.tasks
        async with self._start_lock:
            if self._fire_task_id in supervisor.running_tasks:
                return
            description = f"loop {loop_id}: {self.prompt}"
            try:
                task = await supervisor.start_task(
                    TaskKind.FIRE, description, context.sender, self._execute_fire, loop=loop_id
                )
                self._fire_task_id = task.id
            except BadInput as error:
                self._record_failure()
                if running_task := supervisor.running_tasks.get(loop_id):
                    await supervisor.emit_event(running_task.task, f"A fire was skipped. {error}")

    async def _execute_fire(self, running_task: RunningTask) -> TaskResult:
        """Run the loop's prompt in a subagent of `running_task`, and return its result."""
        context, task_id = self._context, running_task.task.id
        payer = f"{context.session_id}{task_id}"
        budget = context.budgets.create_budget(payer, context.sender, "this fire's budget")
        request = self.prompt
        if self._last_result:  # lets the subagent report only what has changed
            last_result = truncate_middle(self._last_result, 4_000)
            request += "\n\n" + prompts.quote_as_data(
                prompts.render_prompt("previous_fire"), last_result
            )
        parent_context = replace(context, budget=budget)
        tools = tool_allowlists.BY_SUBAGENT_TYPE["general-purpose"]
        try:
            self._last_result = await run_subagent(
                parent_context, task_id, request, tools, running_task=running_task
            )
        except ExecutionError:
            self._record_failure()
            raise
        self._failure_count = 0
        return TaskResult(self._last_result)

    def _record_failure(self) -> None:
        self._failure_count += 1
        self._change_event.set()


@tool("scheduler_create", has_effects=True)
async def create_loop(
    context: SessionToolContext,
    interval: Annotated[str | None, Field(description="60s, 5m, 2h, 1d")] = None,
    prompt: str | None = None,
    task_id: str | None = None,
    fire_immediately: bool = False,
    recurring: bool = True,
    durable: bool = False,
    foreground: bool = False,
) -> Json:
    """Start a loop: at each interval an agent that sees only `prompt` runs, and you get its
    result. It ends with this session, or in seven days. With task_id, change that loop."""
    if durable:
        raise BadInput("durable is not supported: a loop ends with its session. Use scheduleTask.")
    if foreground:
        raise BadInput(
            "foreground is not supported: each fire runs in a background subagent. Omit it."
        )
    if not recurring:
        raise BadInput("recurring: false is not supported. For one time, use scheduleReminder.")
    if prompt and len(prompt) > MAX_PROMPT_CHARS:
        raise BadInput(
            f"prompt has {len(prompt):,} characters; the maximum is {MAX_PROMPT_CHARS:,}. "
            "Put it in a file."
        )
    requested_interval = durations.parse_duration(interval) if interval else None
    if requested_interval and requested_interval >= MAX_LIFETIME:
        raise BadInput(
            f"interval {format_preview(str(interval))!r} is too long: a loop expires in seven "
            "days. Use scheduleTask."
        )
    cadence = (
        None
        if requested_interval is None
        else IntervalCadence(max(requested_interval, MIN_INTERVAL))
    )
    if task_id:
        running_task, loop = _get_owned_loop(context, task_id)
        loop.update_settings(prompt or loop.prompt, cadence or loop.cadence)
        running_task.task = task = replace(
            running_task.task, description=format_preview(loop.prompt, 200)
        )

        def update_description(tx: Tx) -> None:
            context.tasks.check_lease(tx)
            tasks.update_task(tx, task.id, description=task.description)

        await context.dependencies.db.write(update_description)
    elif cadence and prompt:
        loop = Loop(context, prompt, cadence)
        task = await context.tasks.start_task(TaskKind.LOOP, prompt, context.sender, loop)
    else:
        raise BadInput("A new loop needs both interval and prompt.")
    if fire_immediately:
        await loop.start_fire(task.id)
    result = {
        "success": True,
        "id": task.id,
        "humanSchedule": loop.cadence.format_description(),
        "updated": bool(task_id),
        "nextFireAt": format_iso(loop.next_fire_at),
    }
    if requested_interval is not None and requested_interval < MIN_INTERVAL:
        result["note"] = "The interval was raised to 60 seconds, the minimum."
    return result


@tool("scheduler_list")
async def describe_loops(context: SessionToolContext) -> Json:
    """List this session's loops."""
    loops = list_loops(context)
    max_prompt_chars = 20_000 // max(len(loops), 1)  # so that the whole list fits in one result
    summaries = [
        {
            "id": running_task.task.id,
            "prompt": truncate_middle(loop.prompt, max_prompt_chars),
            "intervalHuman": loop.cadence.format_description(),
            "nextFireAt": format_iso(loop.next_fire_at),
            "createdAt": format_iso(running_task.task.created_at),
        }
        for running_task, loop in loops
    ]
    return {"success": True, "tasks": summaries}


@tool("scheduler_delete", has_effects=True)
async def delete_loop(context: SessionToolContext, id: str) -> Json:
    """Stop a loop's future fires. One that is running goes on, and nothing is undone."""
    _get_owned_loop(context, id)
    await context.tasks.kill_tasks([id])
    return {"success": True}


def list_loops(context: SessionToolContext) -> list[tuple[RunningTask, Loop]]:
    """Return a (task, loop) pair for each of the session's running loops."""
    return [
        (running_task, running_task.function)
        for running_task in context.tasks.running_tasks.values()
        if isinstance(running_task.function, Loop)
    ]


def _get_owned_loop(context: SessionToolContext, loop_id: str) -> tuple[RunningTask, Loop]:
    """Return the task and loop of `loop_id`.

    Raise NotFoundError if `loop_id` is unknown, or PermissionDeniedError if the sender did not
    start the loop.
    """
    running_task = context.tasks.running_tasks.get(loop_id)
    if not (running_task and isinstance(running_task.function, Loop)):
        raise NotFoundError(
            f"There is no loop {format_preview(loop_id)!r}. List them again, and do not guess."
        )
    if running_task.task.sender != context.sender:
        raise PermissionDeniedError("Only the person who started that loop can change it.")
    return running_task, running_task.function


TOOLSET = Toolset([create_loop, describe_loops, delete_loop])
