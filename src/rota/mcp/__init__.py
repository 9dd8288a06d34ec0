"""The frontend for MCP clients. `rota.tools.mcp` is the client of other MCP servers."""
