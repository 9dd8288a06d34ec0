"""Supervision of the background tasks of one session, run or subagent. They end with it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rota.common.errors import BadInput, ExecutionError, LeaseLostError, NotFoundError
from rota.common.logs import log
from rota.common.text import format_preview, truncate_middle
from rota.domain.records import OPERATOR, Notice, NoticeKind, Task, TaskKind, TaskStatus
from rota.store import tasks
from rota.store.db import Database
from rota.store.tx import Tx

MAX_RUNNING_TASKS = 64
MAX_LOOPS = 50
MAX_CONCURRENT_SUBAGENTS = 8
_MAX_NOTICE_OUTPUT_CHARS = 4_000  # a tool call returns the full output

CommitHook = Callable[[Tx], None] | None  # runs in the transaction that records a task's end


@dataclass(frozen=True)
class TaskResult:
    """The result that a task's function returns: its output, success flag and exit code."""

    output: str
    ok: bool = True
    exit_code: int | None = None
    on_commit: CommitHook = None


@dataclass
class RunningTask:
    """The in-memory state of a task that this worker is executing."""

    task: Task
    function: TaskFunction
    get_output: Callable[[], str] = str  # returns the output so far
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    future: asyncio.Task[TaskResult] | None = None
    end_notice_kind: NoticeKind | None = NoticeKind.ENDING
    is_killed: bool = False


TaskFunction = Callable[[RunningTask], Coroutine[Any, Any, TaskResult]]


class TaskSupervisor:
    def __init__(
        self,
        db: Database,
        parent_id: str,
        check_lease: Callable[[Tx], None],
        parent: TaskSupervisor | None = None,
    ) -> None:
        """Initialize the supervisor of the tasks of `parent_id`.

        `check_lease` raises LeaseLostError if this worker may no longer write. For a subagent,
        `parent` is the supervisor of the parent agent, and their tasks count toward the same
        limits.
        """
        self.parent_id = parent_id
        self.check_lease = check_lease
        self.running_tasks: dict[str, RunningTask] = {}
        self.root: TaskSupervisor = parent.root if parent else self
        self.subagent_slots = asyncio.Semaphore(MAX_CONCURRENT_SUBAGENTS)
        self.has_started_tasks = False
        self._db = db
        self._name_counts = Counter[str]()
        self._pending_starts: set[asyncio.Task[None]] = set()
        self._watchers: set[asyncio.Task[None]] = set()

    async def start_task(
        self, kind: TaskKind, description: str, sender: str, function: TaskFunction, **metadata: Any
    ) -> Task:
        """Store a new task of `kind`, run `function` in the background, and return the task.

        The task records `description`, `sender` and `metadata`. Raise BadInput if the limit on
        loops or running tasks is reached.
        """
        task = Task(
            holder=self.parent_id,
            sender=sender,
            kind=kind,
            description=format_preview(description, 200),
            detail=metadata,
            created_at=self._db.clock.now(),
        )

        async def insert_and_start_task() -> None:
            await self._db.write(self._insert_task, task)
            self.start_stored_task(task, function)

        # Shielded, because cancellation could leave a stored task that is not running.
        await asyncio.shield(_spawn_task(insert_and_start_task(), self._pending_starts))
        return task

    def start_stored_task(self, task: Task, function: TaskFunction) -> None:
        """Start `function` in the background for `task`, which is already stored."""
        running_task = self.running_tasks[task.id] = RunningTask(task, function)
        running_task.future = asyncio.create_task(function(running_task))
        _spawn_task(self._watch_task(running_task), self._watchers)
        self.has_started_tasks = True
        self._db.notify_topic(tasks.get_notice_topic(self.parent_id))

    def make_unique_name(self, name: str) -> str:
        """Return `name` with a sequence number appended, which is deterministic across resumes."""
        self._name_counts[name] += 1
        return f"{name}{self._name_counts[name]}"

    async def emit_event(self, task: Task, text: str) -> None:
        """Store `text` as an event notice of `task`, which is still running."""

        def write_notice(tx: Tx) -> None:
            self.check_lease(tx)
            tasks.insert_notice(
                tx, _build_notice(task, NoticeKind.EVENT, f"{_format_title(task)} says:\n{text}")
            )

        await self._db.write(write_notice)

    async def get_tasks(self, ids: Sequence[str]) -> list[Task]:
        """Return the tasks with `ids`, in that order and with their current output.

        Raise NotFoundError if an id is unknown.
        """
        tasks_by_id = {
            task.id: task for task in await self._db.read(tasks.get_tasks, self.parent_id, ids)
        }
        if unknown_ids := [task_id for task_id in ids if task_id not in tasks_by_id]:
            recent = await self._db.read(tasks.list_recent_tasks, self.parent_id, 20)
            known_tasks = ", ".join(f"{task.id} ({task.status})" for task in recent) or "none"
            raise NotFoundError(
                f"There is no task {format_preview(unknown_ids[0])!r}. Known tasks: {known_tasks}."
            )
        for task in tasks_by_id.values():
            if task.status == TaskStatus.RUNNING and (
                running_task := self.running_tasks.get(task.id)
            ):
                tasks_by_id[task.id] = replace(task, output=running_task.get_output())
        return [tasks_by_id[task_id] for task_id in dict.fromkeys(ids)]

    async def collect_tasks(
        self, ids: Sequence[str], timeout_seconds: float = 0, *, for_all: bool = True
    ) -> list[Task]:
        """Wait up to `timeout_seconds` for the tasks with `ids` to finish, and return the tasks.

        If `for_all` is false, wait only until one task has finished. The end notices of the
        finished tasks are deleted, so that no result is reported twice.
        """
        requested_tasks = await self.get_tasks(ids)
        end_events = [
            self.running_tasks[task.id].ended
            for task in requested_tasks
            if task.id in self.running_tasks
        ]
        if timeout_seconds and end_events and (for_all or len(end_events) == len(requested_tasks)):
            await _wait_for_events(end_events, timeout_seconds, for_all=for_all)
        requested_tasks = await self.get_tasks(ids) if timeout_seconds else requested_tasks
        if ended_ids := [task.id for task in requested_tasks if task.status != TaskStatus.RUNNING]:
            await self._db.write(tasks.delete_end_notices, self.parent_id, ended_ids)
        return requested_tasks

    async def kill_tasks(self, ids: Collection[str], notice_kind: NoticeKind | None = None) -> None:
        """Cancel the tasks with `ids`, and wait until they and their descendants have terminated.

        Each cancelled task gets an end notice of `notice_kind`, or no notice if `notice_kind` is
        None.
        """
        targets = [self.running_tasks[task_id] for task_id in ids if task_id in self.running_tasks]
        for running_task in targets:
            # A second cancellation would interrupt the task's cleanup. `Task.cancelling` cannot
            # detect one, because it also counts an `asyncio.timeout` that expires inside the task.
            if running_task.future and not running_task.is_killed and running_task.future.cancel():
                running_task.is_killed, running_task.end_notice_kind = True, notice_kind
        await asyncio.gather(*(running_task.ended.wait() for running_task in targets))

    async def kill_all_tasks(self, notice_kind: NoticeKind | None = None) -> None:
        """Cancel every task, with an end notice of `notice_kind` if set, and await termination.

        Tasks that a cancelled `start_task` call is still starting are included.
        """
        while self._pending_starts:
            await asyncio.wait(self._pending_starts)
        await self.kill_tasks(list(self.running_tasks), notice_kind)

    async def abandon_tasks(self) -> None:
        """Cancel all tasks without storing a result, as in a crash. See `recover_tasks`."""
        task_futures = [
            running_task.future
            for running_task in self.running_tasks.values()
            if running_task.future
        ]
        all_futures = [*self._pending_starts, *self._watchers, *task_futures]
        for future in all_futures:
            future.cancel()
        await asyncio.gather(*all_futures, return_exceptions=True)
        self.running_tasks.clear()

    def recover_tasks(self, tx: Tx, resumable: Collection[TaskKind] = ()) -> list[Task]:
        """Return the unfinished tasks of a previous worker whose kind is in `resumable`.

        The caller can pass the returned tasks to `start_stored_task`. Other unfinished tasks are
        marked as interrupted, with an end notice.
        """
        unfinished = tasks.list_live_tasks(tx, self.parent_id)
        resumable_tasks = [
            task for task in unfinished if task.kind in resumable and task.holder == self.parent_id
        ]
        for task in unfinished:
            if task not in resumable_tasks:
                reason = "Rota stopped while it was running. It was not started again."
                _finish_task(
                    tx,
                    replace(task, status=TaskStatus.INTERRUPTED, output=reason),
                    NoticeKind.ENDING,
                )
        self.has_started_tasks = True
        return resumable_tasks

    def _insert_task(self, tx: Tx, task: Task) -> None:
        """Insert `task`. Raise BadInput if the limit on loops or running tasks is reached."""
        self.check_lease(tx)
        is_loop = task.kind == TaskKind.LOOP
        kinds = [kind for kind in TaskKind if (kind == TaskKind.LOOP) == is_loop]
        max_count, label = (MAX_LOOPS, "loops") if is_loop else (MAX_RUNNING_TASKS, "running tasks")
        user_id = None if task.sender == OPERATOR else task.sender
        if (
            tasks.count_live_tasks(tx, kinds, root_id=self.root.parent_id, sender=user_id)
            >= max_count
        ):
            raise BadInput(f"The limit of {max_count} {label} is reached. Stop one first.")
        tasks.insert_task(tx, task)

    async def _watch_task(self, running_task: RunningTask) -> None:
        """Wait for `running_task` to finish, store its result, and notify its waiters."""
        assert running_task.future
        try:
            await asyncio.wait([running_task.future])
            task, on_commit = _build_finished_task(running_task, running_task.future)
            await self._db.write(self._record_end, task, running_task.end_notice_kind, on_commit)
        except LeaseLostError:
            pass
        finally:
            self.running_tasks.pop(running_task.task.id, None)
            running_task.ended.set()
            self._db.notify_topic(tasks.get_notice_topic(self.parent_id))

    def _record_end(
        self, tx: Tx, task: Task, notice_kind: NoticeKind | None, on_commit: CommitHook
    ) -> None:
        """Store the result of `task`, insert any notice of `notice_kind`, and run `on_commit`.

        Do nothing if a result is already stored.
        """
        self.check_lease(tx)
        if tasks.get_tasks(tx, self.parent_id, [task.id])[0].status == TaskStatus.RUNNING:
            _finish_task(tx, task, notice_kind)
            if on_commit:
                on_commit(tx)


def _spawn_task(
    coroutine: Coroutine[Any, Any, None], task_set: set[asyncio.Task[None]]
) -> asyncio.Task[None]:
    """Start and return an asyncio task for `coroutine`, held in `task_set` until it is done."""
    task_set.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(task_set.discard)
    return task


def _build_finished_task(
    running_task: RunningTask, future: asyncio.Task[TaskResult]
) -> tuple[Task, CommitHook]:
    """Return the record of `running_task` with the outcome of `future`, and its commit hook."""
    if future.cancelled():
        return replace(
            running_task.task, status=TaskStatus.KILLED, output=running_task.get_output()
        ), None
    if error := future.exception():
        if isinstance(error, LeaseLostError):
            raise error
        if not isinstance(error, BadInput | ExecutionError):
            log.error("task crashed", task=running_task.task.id, exc_info=error)
        result = TaskResult(
            f"{running_task.get_output()}\n{str(error) or repr(error)}".strip(), ok=False
        )
    else:
        result = future.result()
    status = TaskStatus.COMPLETED if result.ok else TaskStatus.FAILED
    task = replace(
        running_task.task, status=status, exit_code=result.exit_code, output=result.output
    )
    return task, result.on_commit


def _finish_task(tx: Tx, task: Task, notice_kind: NoticeKind | None) -> None:
    """Store the final status of `task`, and insert an end notice if `notice_kind` is set."""
    values = {"status": task.status, "exit_code": task.exit_code, "output": task.output}
    tasks.update_task(tx, task.id, finished_at=tx.now, **values)
    if notice_kind:
        exit_note = "" if task.exit_code is None else f" with exit code {task.exit_code}"
        # A monitor's output was already emitted as events.
        is_output_emitted = task.kind == TaskKind.MONITOR and task.status == TaskStatus.COMPLETED
        output = (
            ""
            if is_output_emitted or notice_kind == NoticeKind.NOTE
            else truncate_middle(task.output, _MAX_NOTICE_OUTPUT_CHARS)
        )
        text = f"{_format_title(task)} ended: {task.status}{exit_note}.\n{output}".strip()
        tasks.insert_notice(tx, _build_notice(task, notice_kind, text))


def _format_title(task: Task) -> str:
    return f"The {task.kind} {task.id} ({task.description})"


def _build_notice(task: Task, kind: NoticeKind, text: str) -> Notice:
    return Notice(holder=task.holder, kind=kind, sender=task.sender, text=text, task_id=task.id)


async def _wait_for_events(
    events: Sequence[asyncio.Event], timeout: float, *, for_all: bool
) -> None:
    """Wait up to `timeout` seconds for all `events`, or for any one if `for_all` is false."""
    waiters = [asyncio.create_task(event.wait()) for event in events]
    try:
        return_when = asyncio.ALL_COMPLETED if for_all else asyncio.FIRST_COMPLETED
        await asyncio.wait(waiters, timeout=timeout, return_when=return_when)
    finally:
        for waiter in waiters:
            waiter.cancel()
