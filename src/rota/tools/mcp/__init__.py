"""The tools of the MCP servers that a schedule is granted."""
