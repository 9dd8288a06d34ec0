"""A supervised host process that Rota communicates with over its standard input and output."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rota.sandbox import process
from rota.sandbox.process import Sink

MAX_LINE_BYTES = 8 * 2**20


@dataclass(frozen=True, eq=False)
class StdioProcess:
    """The streams of a running process, and a task that returns its exit code."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    exit_task: asyncio.Task[int]

    @classmethod
    async def start_process(
        cls, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None, stderr: Sink
    ) -> Self:
        """Start `argv` on the host with `env` in `cwd`, and return the process.

        Its standard error is written to the sink `stderr`.
        """
        parent_socket, child_socket = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=parent_socket, limit=MAX_LINE_BYTES)
        fd = child_socket.fileno()
        program = process.build_host_program(
            f'exec "$@" <&{fd} >&{fd} {fd}>&-', env, *argv, cwd=cwd
        )
        exit_task = asyncio.create_task(process.run_program(replace(program, fds=[fd]), stderr))
        exit_task.add_done_callback(lambda _: child_socket.close())  # signals EOF to `reader`
        return cls(reader, writer, exit_task)

    def kill_process(self) -> None:
        self.writer.transport.abort()
        self.exit_task.cancel()
