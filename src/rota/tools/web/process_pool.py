"""A pool of worker processes, for libraries that import slowly or can hang on a malicious page.

A worker starts on demand, and serves jobs until it is idle, times out or exits.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from rota.common.errors import ExecutionError
from rota.sandbox.stdio_process import StdioProcess

TIMEOUT_SECONDS = 30  # per job
IDLE_TIMEOUT_SECONDS = 60
_WORKER_COMMAND = (sys.executable, "-P", "-m", "rota.tools.web.worker")
_INHERITED_ENV_NAMES = ("PYTHONPATH", "DDGS_PROXY")


class ProcessPool:
    """A pool of at most `size` worker processes, whose error messages name `operation_name`."""

    def __init__(self, size: int, operation_name: str) -> None:
        self._operation_name = operation_name
        self._semaphore = asyncio.Semaphore(size)
        self._idle_timers: dict[StdioProcess, asyncio.TimerHandle] = {}

    async def run_job(self, job: str, data: bytes | bytearray = b"", **arguments: object) -> Any:
        """Run `worker.JOBS[job]` on `data` and `arguments` in a worker, and return its result.

        The result is transferred as JSON, so a compromised worker cannot return executable objects.
        """
        request = json.dumps({"job": job, "size": len(data), "arguments": arguments})
        async with self._semaphore:
            worker = await self._acquire_worker()
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    worker.writer.write(f"{request}\n".encode())
                    worker.writer.write(data)
                    response = json.loads(await worker.reader.readline())
            except BaseException as error:
                worker.kill_process()
                if isinstance(error, TimeoutError):
                    raise ExecutionError(
                        f"{self._operation_name} timed out after {TIMEOUT_SECONDS} seconds."
                    ) from None
                if isinstance(error, OSError | ValueError):
                    raise ExecutionError(
                        f"{self._operation_name} crashed, or ran out of memory."
                    ) from None
                raise
            self._idle_timers[worker] = asyncio.get_running_loop().call_later(
                IDLE_TIMEOUT_SECONDS, self._stop_idle_worker, worker
            )
        if "error" in response:
            raise ExecutionError(f"{self._operation_name} failed: {response['error']}")
        return response["result"]

    async def _acquire_worker(self) -> StdioProcess:
        """Return the most recently used idle worker, or a new worker if none is idle.

        This order lets surplus workers reach their idle timeout.
        """
        while self._idle_timers:
            worker, idle_timer = self._idle_timers.popitem()
            idle_timer.cancel()
            if not worker.exit_task.done():
                return worker
            worker.kill_process()
        env = {name: os.environ[name] for name in _INHERITED_ENV_NAMES if name in os.environ}
        return await StdioProcess.start_process(
            _WORKER_COMMAND, env, Path("/"), stderr=lambda _: None
        )

    def _stop_idle_worker(self, worker: StdioProcess) -> None:
        del self._idle_timers[worker]
        worker.kill_process()
