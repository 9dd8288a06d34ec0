"""Rota as an MCP server.

A connection is a session driven by the client's model, so it has chat permissions. Task notices are
appended to the next tool result.
"""

import json
from dataclasses import replace
from importlib.metadata import version
from types import MappingProxyType
from typing import Annotated, Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import Field

from rota.agent.prompts import render_prompt
from rota.agent.tool import Json, tool
from rota.agent.tool_dispatcher import dispatch_tool_call
from rota.domain import timezones, tool_allowlists
from rota.runs.runner import Runner
from rota.sessions.local_session import open_local_session
from rota.sessions.session import Session
from rota.sessions.tool_context import SessionToolContext
from rota.sessions.unattended import UnattendedFrontend, wait_for_notices
from rota.tools.dependencies import Dependencies
from rota.tools.environment_prompt import describe_environment


@tool("wait_for_news")
async def wait_for_task_notices(
    context: SessionToolContext, timeout_ms: Annotated[int, Field(ge=0, le=600_000)] = 50_000
) -> Json:
    """Wait until a task ends, a monitor prints or a loop fires. The news follows the result."""
    await wait_for_notices(context, timeout_ms / 1000)
    return {"success": True, "live_tasks": len(context.tasks.running_tasks)}


class McpFrontend(UnattendedFrontend):
    """The frontend of an MCP session, which adds a tool that waits for notices."""

    tools = MappingProxyType({wait_for_task_notices.name: wait_for_task_notices})


async def serve_stdio(dependencies: Dependencies, runner: Runner) -> None:
    """Serve one MCP client on standard input and output, until the client disconnects.

    The client's session uses `dependencies`, and rehearses schedules with `runner`.
    """
    async with open_local_session(
        dependencies, runner, "mcp", frontend := McpFrontend()
    ) as session:
        frontend.session_id = session.id
        await Connection(session, frontend).serve_requests()


class Connection:
    """An MCP connection that exposes a session's allowlisted tools."""

    def __init__(self, session: Session, frontend: McpFrontend) -> None:
        self._session = session
        self._frontend = frontend
        self._tools = {
            name: session.tools[name] for name in (*tool_allowlists.MCP, *frontend.tools)
        }

    async def serve_requests(self) -> None:
        """Serve MCP requests on standard input and output, until the client disconnects."""
        environment = describe_environment(self._session.shell.sandbox, self._tools)
        prompt = render_prompt("mcp", zone=timezones.get_host_timezone())
        server: Server[Any] = Server(
            "rota",
            version=version("rota"),
            instructions=f"{prompt}\n\n{environment}",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=session_tool.name,
                description=session_tool.description,
                input_schema=session_tool.schema,
            )
            for session_tool in self._tools.values()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, _: object, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        """Dispatch the tool `call`, and return its output followed by any pending notices."""
        # Each call is a turn with its own budget. No user is present to approve a command.
        context = replace(
            self._session.build_tool_context(self._session.create_turn()), request_approval=None
        )
        arguments = json.dumps(call.arguments)
        output = await dispatch_tool_call(self._tools, context, call.name, arguments)
        texts = [output.text, await self._frontend.consume_notices(context)]
        content: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts if text]
        return types.CallToolResult(content=content, is_error=output.error is not None)
