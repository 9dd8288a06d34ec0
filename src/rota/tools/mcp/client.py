"""A connection to one MCP server. It is imported on demand, because the SDK's import is slow."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from rota.common.errors import ExecutionError
from rota.common.text import format_preview, strip_controls
from rota.domain import durations
from rota.domain.mcp_config import McpServerConfig
from rota.sandbox.stdio_process import MAX_LINE_BYTES, StdioProcess
from rota.tools.masking import Mask

SHUTDOWN_TIMEOUT_SECONDS = 2  # time for a server to exit before it is killed
MAX_LISTED_TOOLS = 1_000
MAX_NON_PROTOCOL_BYTES = 2**20  # stdout that is not an MCP message
_MAX_OUTPUT_TAIL_BYTES = 2**14


for _logger_name in ("mcp", "client"):  # the SDK logs server messages without masking
    logging.getLogger(_logger_name).setLevel(logging.CRITICAL)


class McpConnection:
    """A connection to `server`, whose output is filtered through `mask`.

    On a transport failure, the SDK cancels the task that entered its client. The client therefore
    runs in a dedicated task, and the run receives only an error.
    """

    def __init__(self, server: McpServerConfig, mask: Mask) -> None:
        self.server = server
        self.mask = mask
        self._output_tail = bytearray()  # the tail of stderr and of non-protocol stdout
        self._transport_error: str | None = None  # a cause that the SDK does not propagate
        self._closing = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._client_task = asyncio.create_task(self._run_client())

    async def list_tools(self) -> list[types.Tool]:
        """Return the server's tools. Raise ExecutionError on failure or after `start_timeout`."""
        return await self._await_response(
            self._fetch_tools(), self.server.start_timeout, "startTimeout"
        )

    async def call_tool(self, tool: str, arguments: dict[str, Any]) -> str:
        """Call `tool` with `arguments` and return its masked text, or raise ExecutionError."""
        request = self._client.result().call_tool(tool, arguments)
        try:
            result = await self._await_response(request, self.server.call_timeout, "callTimeout")
        except ExecutionError as error:  # warn the model, which would otherwise retry the call
            raise ExecutionError(f"{error}\nThe call may still have taken effect.") from None
        text = self.mask(_format_result(result))
        if result.is_error:
            raise ExecutionError(text)
        return text

    async def close(self) -> None:
        """Close the connection, and cancel the client task after SHUTDOWN_TIMEOUT_SECONDS."""
        self._closing.set()
        try:
            if self._client.done() and not self._client.cancelled():
                await asyncio.wait([self._client_task], timeout=SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            self._client_task.cancel()
            await asyncio.gather(self._client_task, return_exceptions=True)

    async def _fetch_tools(self) -> list[types.Tool]:
        """Return the server's tools, paginating until the last page or MAX_LISTED_TOOLS tools."""
        client = await self._client
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor and len(tools) < MAX_LISTED_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    async def _await_response[T](
        self, request: Awaitable[T], timeout: timedelta, setting: str
    ) -> T:
        """Wait up to `timeout` for `request`, and return its result.

        On failure or timeout, raise ExecutionError with the masked cause. `setting` is the key in
        mcp.json that configures `timeout`.
        """
        request_task = asyncio.ensure_future(request)
        try:
            done, _ = await asyncio.wait(
                [request_task, self._client_task],
                timeout=timeout.total_seconds(),
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            request_task.cancel()
        errors = [task.exception() for task in (self._client_task, request_task) if task in done]
        if request_task in done and not request_task.exception():
            return request_task.result()
        if done:
            cause = (
                self._transport_error
                or f"failed: {_describe_error(next(filter(None, errors), None))}"
            )
        else:
            cause = f"timed out after {durations.format_compact(timeout)} ({setting})"
        self._transport_error = self._transport_error if self.server.command else None
        cause = format_preview(self.mask(cause), 400).rstrip(".")
        output_tail = (
            self.mask(self._output_tail.decode(errors="replace"))
            .strip()[-500:]
            .replace("```", "'''")
        )
        output_note = f" Its last output:\n```\n{output_tail}\n```" if output_tail else ""
        raise ExecutionError(
            strip_controls(f"The MCP server {self.server.name} {cause}.{output_note}")
        )

    async def _run_client(self) -> None:
        """Open the transport and the SDK client, and keep them open until `close` is called."""
        server = self.server
        async with AsyncExitStack() as stack:
            if not server.url:
                transport = self._open_stdio_transport()
            elif server.type == "sse":
                transport = sse_client(
                    server.url, server.headers, max_sse_event_size=MAX_LINE_BYTES
                )
            else:
                hooks = {"response": [self._record_http_status]}
                http_client = httpx2.AsyncClient(
                    headers=server.headers, timeout=None, event_hooks=hooks
                )
                transport = streamable_http_client(
                    server.url,
                    http_client=await stack.enter_async_context(http_client),
                    max_sse_event_size=MAX_LINE_BYTES,
                    keep_open_on_network_error=True,
                )
            # Result validation would run the server's regular expressions in this process.
            client = Client(transport, cache=None, validate_tool_results=False)
            self._client.set_result(await stack.enter_async_context(client))
            await self._closing.wait()

    async def _record_http_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            is_error = status in (401, 403, 404, 429) or status >= 500
            self._transport_error = f"returned HTTP {status}" if is_error else None

    @asynccontextmanager
    async def _open_stdio_transport(self) -> AsyncIterator[Any]:
        """Start the server process, and yield its incoming and outgoing message streams.

        This replaces the SDK's stdio transport, whose process would outlive a SIGKILL of Rota.
        """
        server = self.server
        assert server.command
        if server.cwd and not server.cwd.is_dir():
            raise ExecutionError(f"its cwd, {server.cwd}, is not a directory")
        argv = [server.command, *server.args]
        process = await StdioProcess.start_process(
            argv, server.env, server.cwd, self._record_output
        )
        incoming_writer, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, outgoing_reader = anyio.create_memory_object_stream[SessionMessage]()

        async def forward_incoming() -> None:
            with incoming_writer:
                async for message in self._read_messages(process):
                    await incoming_writer.send(message)

        async def forward_outgoing() -> None:
            with outgoing_reader:
                async for session_message in outgoing_reader:
                    line = session_message.message.model_dump_json(
                        by_alias=True, exclude_unset=True
                    )
                    process.writer.write(f"{line}\n".encode())
                    with suppress(OSError):  # the reader reports the cause
                        await process.writer.drain()

        forwarders = [
            asyncio.create_task(forward_incoming()),
            asyncio.create_task(forward_outgoing()),
        ]
        try:
            yield incoming, outgoing
            process.writer.close()
            await asyncio.wait([process.exit_task])
        finally:
            process.kill_process()
            for forwarder in forwarders:
                forwarder.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(process.exit_task, *forwarders, return_exceptions=True)

    async def _read_messages(self, process: StdioProcess) -> AsyncIterator[SessionMessage]:
        """Yield the MCP messages on the stdout of `process` until EOF or an error.

        Then record the cause and kill `process`. Many servers print banners or logs to stdout, so
        up to MAX_NON_PROTOCOL_BYTES of other output is ignored.
        """
        non_protocol_bytes = 0
        try:
            while non_protocol_bytes <= MAX_NON_PROTOCOL_BYTES and (
                line := await process.reader.readline()
            ):
                try:
                    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValidationError:
                    non_protocol_bytes += max(len(line), 100)
                    self._record_output(line)
                    await asyncio.sleep(0)
                else:
                    yield SessionMessage(message)
        except ValueError:
            self._transport_error = f"sent a message of over {MAX_LINE_BYTES >> 20} MiB"
        except OSError:  # the process exited with unread input
            pass
        if non_protocol_bytes > MAX_NON_PROTOCOL_BYTES:
            self._transport_error = (
                f"wrote over {MAX_NON_PROTOCOL_BYTES >> 20} MiB of non-MCP output to stdout"
            )
        self._transport_error = (
            self._transport_error or f"exited with status {await asyncio.shield(process.exit_task)}"
        )
        process.kill_process()

    def _record_output(self, data: bytes) -> None:
        self._output_tail += data
        del self._output_tail[:-_MAX_OUTPUT_TAIL_BYTES]


def _describe_error(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        return "its response is not a valid MCP message"
    return str(error) or type(error).__name__ if error else "the connection closed"


def _format_result(result: types.CallToolResult) -> str:
    """Return the content of `result` as text, with a placeholder for each binary block."""

    def format_block(block: types.ContentBlock) -> str:
        match block:
            case types.TextContent(text=text):
                return text
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                return text
            case types.ResourceLink(uri=uri):
                return str(uri)
        return f"[{block.type} left out]"

    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(format_block, result.content)) or "(nothing)"
