import json
import os
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from mcp import Client, StdioServerParameters

from rota import Rota
from tests.api.conftest import TOKEN, api  # noqa: F401
from tests.fakes.model import build_report_reply
from tests.operations import frontends
from tests.sessions.conftest import database_backend, open_chat, project_directory  # noqa: F401

REPORT = "All is well."


@pytest.fixture
def open_frontend(api, open_chat, model, project_directory):  # noqa: F811
    """Return an async context manager factory that yields the driver of the frontend `name`."""

    @asynccontextmanager
    async def open_frontend(name):
        if name != "chat":  # the chat driver scripts the model itself
            model.set_script(build_report_reply(REPORT))
        match name:
            case "cli":
                yield frontends.CliFrontend()
            case "api":
                yield frontends.ApiFrontend(api)
            case "dashboard":
                cookie_jar = aiohttp.CookieJar(unsafe=True)  # the host is an IP address
                async with aiohttp.ClientSession(api.url, cookie_jar=cookie_jar) as session:
                    (await session.post("/sign-in", data={"token": TOKEN})).raise_for_status()
                    yield frontends.DashboardFrontend(session)
            case "python":
                async with Rota() as rota:
                    yield frontends.PythonFrontend(rota)
            case "chat":
                chat = await open_chat()
                chat.script_subagents(build_report_reply(REPORT))
                yield frontends.ToolFrontend(chat.call_tool)
            case "mcp":
                server = StdioServerParameters(
                    command=sys.executable, args=["-m", "rota", "mcp"], env=dict(os.environ)
                )
                async with Client(server) as client:

                    async def call_tool(tool, **arguments):
                        return json.loads((await client.call_tool(tool, arguments)).content[0].text)

                    yield frontends.ToolFrontend(call_tool)

    return open_frontend


@pytest.fixture
def engine(api):  # noqa: F811
    return api.engine
