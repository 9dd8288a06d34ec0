"""Calls a tool by name, for the agent loop and the MCP server."""

from collections.abc import Awaitable, Callable, Mapping

from rota.agent.tool import Tool, ToolOutput
from rota.common import tracing
from rota.common.errors import (
    BadInput,
    ExecutionError,
    LeaseLostError,
    PermissionDeniedError,
    format_suggestion,
)
from rota.common.logs import log


async def dispatch_tool_call[Context](
    tools: Mapping[str, Tool[Context]],
    context: Context,
    name: str,
    arguments: str,
    before_effects: Callable[[], Awaitable[None]] | None = None,
) -> ToolOutput:
    """Call `tools[name]` with `context` and the JSON `arguments`, and return its output.

    Every error except LeaseLostError is returned as output, so that the model can correct its call.
    `before_effects` is awaited first if the tool is not idempotent.
    """
    try:
        if not (tool := tools.get(name)):
            raise PermissionDeniedError(
                f"You have no tool {name!r}.{format_suggestion(name, tools)}"
            )
        if tool.has_effects and before_effects:
            await before_effects()
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool.name}
        with tracing.open_span(f"execute_tool {tool.name}", attributes):
            return await tool.call_with_json(context, arguments)
    except LeaseLostError:
        raise
    except Exception as error:
        if not isinstance(error, BadInput | ExecutionError):
            log.exception("tool failed", tool=name)
        return ToolOutput.from_error(error)
