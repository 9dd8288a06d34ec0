"""The tools of the MCP servers that are granted to a schedule, for the duration of one run."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from hashlib import blake2b
from importlib import import_module
from typing import Any

lazy from mcp import types

from rota.agent.tool import Json, Tool
from rota.common.errors import BadInput, ExecutionError, format_suggestion
from rota.common.text import truncate_middle
from rota.domain.mcp_config import load_servers
from rota.domain.settings import Settings
from rota.tools.masking import build_mask, mask_json
lazy from rota.tools.mcp.client import McpConnection

MAX_TOOLS = 100  # with the built-in tools, within OpenAI's limit of 128
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 2_000


@asynccontextmanager
async def open_mcp_tools(
    names: Sequence[str], settings: Settings, secrets: Collection[str]
) -> AsyncIterator[dict[str, Tool[Any]]]:
    """Connect to the MCP servers `names`, configured by `settings`, and yield their tools by name.

    `secrets` and the secrets of all these servers are masked in the results.
    """
    if not names:
        yield {}
        return
    try:
        servers = load_servers(names, settings)
    except BadInput as error:
        raise ExecutionError(str(error)) from None
    client = await asyncio.to_thread(import_module, "rota.tools.mcp.client")
    mask = build_mask(*secrets, *(secret for server in servers for secret in server.secrets))
    connections = [client.McpConnection(server, mask) for server in servers]  # start concurrently
    try:
        tools: dict[str, Tool[Any]] = {}
        for connection in connections:
            for mcp_tool in await _list_selected_tools(connection):
                name = _build_tool_name(
                    connection.server.name, mask(mcp_tool.name), existing_names=tools
                )
                tools[name] = _wrap_tool(name, mcp_tool, connection)
        if len(tools) > MAX_TOOLS:
            raise ExecutionError(
                f"The MCP servers have {len(tools):,} tools, and the limit is {MAX_TOOLS}. "
                'Name those that you need under "tools" in mcp.json.'
            )
        yield tools
    finally:
        await asyncio.gather(*(connection.close() for connection in connections))


async def _list_selected_tools(connection: McpConnection) -> list[types.Tool]:
    """Return the tools of `connection` that its configuration selects, sorted by name.

    The order keeps generated names and the provider's prompt cache stable across runs.
    """
    server = connection.server
    tools_by_name = {tool.name: tool for tool in await connection.list_tools()}
    selected_names = sorted(tools_by_name if server.tools is None else set(server.tools))
    for name in selected_names:
        if name not in tools_by_name:
            hint = format_suggestion(name, tools_by_name)
            raise ExecutionError(f"The MCP server {server.name} has no tool {name!r}.{hint}")
    return [tools_by_name[name] for name in selected_names]


def _build_tool_name(server: str, tool: str, existing_names: Collection[str]) -> str:
    """Return a name for `tool` of `server` that is not in `existing_names`.

    Every provider accepts letters, digits and underscores. No built-in tool has the `mcp__` prefix.
    """
    name = re.sub(r"\W", "_", f"mcp__{server}__{tool}", flags=re.ASCII)
    if len(name) <= MAX_NAME_CHARS and name not in existing_names:
        return name
    digest = blake2b(ascii((server, tool)).encode(), digest_size=4).hexdigest()
    return f"{name[: MAX_NAME_CHARS - 9]}_{digest}"


def _wrap_tool(name: str, mcp_tool: types.Tool, connection: McpConnection) -> Tool[Any]:
    """Return a tool named `name` that calls `mcp_tool` over `connection`.

    `has_effects` is set unless `mcp_tool` is annotated as read-only.
    """

    async def invoke_tool(context: object, arguments: Json) -> str:
        return await connection.call_tool(mcp_tool.name, arguments)

    return Tool(
        name,
        truncate_middle(connection.mask(mcp_tool.description or ""), MAX_DESCRIPTION_CHARS),
        _normalize_schema(mask_json(mcp_tool.input_schema, connection.mask)),
        invoke_tool,
        has_effects=not (mcp_tool.annotations and mcp_tool.annotations.read_only_hint),
    )


def _normalize_schema(raw_schema: Json) -> Json:
    """Return `raw_schema` as an object schema with explicit `properties`, as providers require."""
    properties, required = raw_schema.get("properties"), raw_schema.get("required")
    properties = properties if isinstance(properties, dict) else {}
    required = (
        [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    )
    explicit_properties = {
        name: schema if isinstance(schema := properties.get(name), dict) else {}
        for name in (*properties, *required)
    }
    other_keywords = {
        key: value for key, value in raw_schema.items() if key not in ("$schema", "required")
    }
    return other_keywords | {
        "type": "object",
        "properties": explicit_properties,
        **({"required": required} if required else {}),
    }
