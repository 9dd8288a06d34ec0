"""Rehearsals started from the dashboard.

Their reports are never stored, so the most recent ones are kept in memory.
"""

import asyncio

from rota import operations
from rota.domain.views import RehearsalView
from rota.operations import Caller
from rota.runs.runner import Runner

MAX_FINISHED_REHEARSALS = 20


class Rehearsals:
    def __init__(self, caller: Caller, runner: Runner) -> None:
        self._caller = caller
        self._runner = runner
        self.tasks: dict[str, asyncio.Task[RehearsalView]] = {}  # by run id

    async def start_rehearsal(self, name: str) -> str:
        """Start a rehearsal of the schedule `name`, and return the id of its run."""
        rehearsal = await operations.start_rehearsal(self._caller, self._runner, name)
        finished_ids = [run_id for run_id, task in self.tasks.items() if task.done()]
        for run_id in finished_ids[:-MAX_FINISHED_REHEARSALS]:
            del self.tasks[run_id]
        self.tasks[rehearsal.run_id] = rehearsal.task
        return rehearsal.run_id

    async def cancel_rehearsals(self) -> None:
        """Cancel the tasks of all live rehearsals, and wait for the tasks to finish."""
        for task in self.tasks.values():
            task.cancel()
        await asyncio.gather(*self.tasks.values(), return_exceptions=True)
