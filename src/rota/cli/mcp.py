"""The `rota mcp` command."""

lazy import asyncio

import click

from rota.cli.context import get_settings
lazy from rota.common import logs
lazy from rota.mcp import server
lazy from rota.service import Service


@click.command("mcp")
def serve_mcp() -> None:
    """Serve schedules and background work to an MCP client, on stdio."""

    async def run_server() -> None:
        async with Service.open(get_settings()) as service, service.run_worker():
            await server.serve_stdio(service.dependencies, service.runner)

    logs.configure_logging(get_settings().log_level)
    asyncio.run(run_server())
