"""An MCP server built on the official SDK. Run as a script, it serves over stdio."""

import asyncio
import json
import os
import subprocess

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def create_tracker(calls, gate=None):
    """Return an MCP server that appends the tool name of each call to `calls`.

    If `gate` is not None, each call then blocks until that event is set.
    """
    server = MCPServer("tracker", log_level="CRITICAL")

    async def record_call(tool_name):
        calls.append(tool_name)
        while gate and not gate.is_set():
            await asyncio.sleep(0.01)

    @server.tool("find", annotations=ToolAnnotations(read_only_hint=True))
    async def find_tickets(words: str) -> str:
        """Find tickets."""
        await record_call("find")
        return f"One ticket mentions {words}."

    @server.tool("close")
    async def close_ticket(ticket: int) -> str:
        await record_call("close")
        if ticket < 0:
            raise ToolError("No such ticket.")
        return f"Closed {ticket}."

    return server


if __name__ == "__main__":
    server = create_tracker([])

    @server.tool("about")
    def get_process_info() -> str:
        child_process = subprocess.Popen(["sleep", "100"], stdin=subprocess.DEVNULL)
        return json.dumps({"pids": [os.getpid(), child_process.pid], "env": dict(os.environ)})

    @server.tool("crash")
    def crash_server() -> str:
        os.write(2, f"panic with {os.environ['TOKEN']}".encode())
        os._exit(3)

    print("A banner that is not MCP", flush=True)
    server.run()
