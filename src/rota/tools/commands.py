"""Tools that run commands, in the foreground or as tasks."""

import asyncio
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import Field

from rota.agent.tasks.monitor import MonitorEvents
from rota.agent.tasks.supervisor import RunningTask, TaskResult
from rota.agent.tool import Json, tool
from rota.common.errors import BadInput, PermissionDeniedError
from rota.domain.records import TaskKind, generate_id
from rota.sandbox import process
from rota.sandbox.bubblewrap import SandboxUnavailableError
from rota.sandbox.output import OutputBuffer
from rota.sandbox.process import Sink
from rota.sandbox.watchdog import ResourceLimitError
from rota.tools.scripts import run_sandbox_script
from rota.tools.tool_context import NonEmptyString, ToolContext
from rota.tools.toolset import Toolset

DEFAULT_FOREGROUND_TIMEOUT_MS = 120_000
MAX_TIMEOUT_MS = 36_000_000

Milliseconds = Annotated[int, Field(ge=0)]  # models pass 0 to mean the default


@dataclass
class CommandExecution:
    """One execution of the bash command `text`, in the sandbox or, if `on_host`, on the host."""

    context: ToolContext
    text: str
    timeout_ms: int | None
    on_host: bool = False
    denials: list[str] = field(default_factory=list)

    async def run_command(
        self, output: OutputBuffer, *, background: bool, stdout: Sink | None = None
    ) -> TaskResult:
        """Run the command, writing to `output`, and return its result.

        If `stdout` is set, it receives standard output instead of `output`. A `background` command
        uses the background concurrency limit and does not save the shell state. A timeout or an
        exceeded resource limit is returned as a failed result with the partial output.
        """
        timeout_seconds = self.timeout_ms and self.timeout_ms / 1000
        sinks = (stdout, output) if stdout else (output, None)
        exit_code, messages = None, []
        try:
            async with asyncio.timeout(timeout_seconds):
                exit_code = await self._run_process(*sinks, background=background)
        except TimeoutError:
            messages.append(f"The command was killed at its timeout of {self.timeout_ms:,} ms.")
        except ResourceLimitError as error:
            messages.append(str(error))
        messages += [f"Network denied: {denial}" for denial in self.denials]
        return TaskResult(
            "\n".join(filter(None, [str(output), *messages])), exit_code == 0, exit_code
        )

    async def _run_process(self, stdout: Sink, stderr: Sink | None, *, background: bool) -> int:
        """Run the command with the sinks `stdout` and `stderr`, and return its exit code.

        A `background` command uses the background concurrency limit and does not save the shell
        state. If the sandbox is unavailable, a terminal user can approve execution on the host.
        """
        context = self.context
        if not self.on_host:
            try:
                return await context.shell.run_script(
                    self.text,
                    stdout=stdout,
                    stderr=stderr,
                    keep_state=not background,
                    background=background,
                    on_denial=self._record_denial,
                )
            except SandboxUnavailableError as error:
                # In a terminal session, the user can approve each command to run on the host.
                request_approval = (
                    context.request_approval if context.sandbox.grants.project else None
                )
                if not (request_approval and await request_approval(self.text, str(error))):
                    raise
        await context.sandbox.prepare_workspace()
        program = process.build_host_program(self.text, {}, cwd=context.sandbox.host_cwd)
        return await process.run_program(program, stdout, stderr)

    def _record_denial(self, denial: PermissionDeniedError) -> None:
        """Add the masked message of `denial` to `denials`, up to 5 distinct messages."""
        if (
            len(self.denials) < 5
            and (message := self.context.sandbox.mask_text(str(denial))) not in self.denials
        ):
            self.denials.append(message)


@tool("run_terminal_cmd", has_effects=True)
async def run_terminal_command(
    context: ToolContext,
    command: NonEmptyString,
    description: NonEmptyString,
    timeout: Annotated[Milliseconds | None, Field(description="ms")] = None,
    background: bool = False,
    sandbox_permissions: Literal["use_default", "require_escalated"] = "use_default",
    justification: str | None = None,
) -> Json:
    """Run bash in the sandbox. The directory and exports last; processes do not. The timeout is
    120000 unless given. With background it returns a task_id, and its end is announced."""
    is_escalated = sandbox_permissions == "require_escalated"
    if is_escalated:
        command = await _require_approval(context, command, justification)
    timeout = timeout or (None if background else DEFAULT_FOREGROUND_TIMEOUT_MS)
    execution = CommandExecution(
        context, command, timeout and min(timeout, MAX_TIMEOUT_MS), on_host=is_escalated
    )
    if not background:
        result = await execution.run_command(
            context.sandbox.create_output(generate_id()), background=False
        )
        return {"exit_code": result.exit_code, "output": result.output}

    async def run_task(running_task: RunningTask) -> TaskResult:
        output = context.sandbox.create_output(running_task.task.id)
        running_task.get_output = output.__str__
        return await execution.run_command(output, background=True)

    task = await context.tasks.start_task(TaskKind.COMMAND, description, context.sender, run_task)
    return {"task_id": task.id, "status": task.status}


async def _require_approval(context: ToolContext, command: str, justification: str | None) -> str:
    """Request approval, with `justification`, to run `command` on the host; return the command.

    A changed working directory is prepended to the returned command as a `cd`, so that the approver
    sees all state that applies on the host. Raise PermissionDeniedError if approval is unavailable
    or denied, and BadInput if `justification` is empty.
    """
    if not context.request_approval:
        raise PermissionDeniedError(
            "require_escalated is unavailable, because no user can approve it here. "
            "Run the command in the sandbox."
        )
    if not justification:
        raise BadInput(
            "require_escalated requires `justification`, which is shown to the approver."
        )
    with suppress(SandboxUnavailableError):
        cwd = PurePosixPath(
            (await run_sandbox_script(context.shell, "pwd")).decode(errors="replace")[:-1]
        )
        if cwd != (initial_cwd := PurePosixPath(context.sandbox.cwd)):
            path = cwd.relative_to(initial_cwd) if cwd.is_relative_to(initial_cwd) else cwd
            command = f"cd -- {shlex.quote(str(path))} || exit\n{command}"
    if not await context.request_approval(command, justification):
        raise PermissionDeniedError("Running the command outside the sandbox was not approved.")
    return command


@tool("monitor", has_effects=True)
async def start_monitor(
    context: ToolContext,
    command: NonEmptyString,
    description: NonEmptyString,
    timeout_ms: Milliseconds = MAX_TIMEOUT_MS,
    persistent: bool = False,
) -> Json:
    """Watch a command as a task: each stdout line reaches you as an event, and its exit ends the
    watch. Print only changes, line-buffered. Persistent ignores the timeout."""
    timeout = None if persistent else min(timeout_ms or MAX_TIMEOUT_MS, MAX_TIMEOUT_MS)
    execution = CommandExecution(context, command, timeout)

    async def run_task(running_task: RunningTask) -> TaskResult:
        output = context.sandbox.create_output(running_task.task.id)
        running_task.get_output = output.__str__
        emit_event = partial(context.tasks.emit_event, running_task.task)
        events = MonitorEvents(
            context.dependencies.db.clock, context.sandbox.decode_output, emit_event
        )

        def forward_stdout(data: bytes) -> None:
            output(data)
            events(data)

        command_task = asyncio.create_task(
            execution.run_command(output, background=True, stdout=forward_stdout)
        )
        command_task.add_done_callback(lambda _: events.end_input())
        try:
            await events.relay_events()
            return await command_task
        finally:
            command_task.cancel()
            await asyncio.wait([command_task])

    task = await context.tasks.start_task(TaskKind.MONITOR, description, context.sender, run_task)
    return {"task_id": task.id, "status": task.status, "timeout_ms": timeout}


TOOLSET = Toolset([run_terminal_command, start_monitor])
