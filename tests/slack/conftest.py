import os
from contextlib import ExitStack, asynccontextmanager, closing

import pytest
from anyio.from_thread import start_blocking_portal

from rota.domain.settings import Settings
from rota.service import Service
from rota.slack.transport import SlackTransport
from rota.store.db import Database
from rota.web.server import open_http_server
from tests.fakes.slack import TOKEN
from tests.fakes.slack_events import SIGNING_SECRET, FakeWorkspace
from tests.harness import Engine


@pytest.fixture
def slack(home, clock):
    with FakeWorkspace() as slack:
        os.environ.update(
            SLACK_BOT_TOKEN=TOKEN,
            SLACK_SIGNING_SECRET=SIGNING_SECRET,
            ROTA_SLACK_API_URL=slack.api_url,
        )
        slack.now = lambda: clock.now().timestamp()
        yield slack


@pytest.fixture
def database_backend(request, home):
    """Select SQLite, or Postgres if the test parametrizes this fixture with "postgres"."""
    if getattr(request, "param", None) == "postgres":
        os.environ["ROTA_DATABASE_URL"] = request.getfixturevalue("postgres").create_database()


@pytest.fixture
def start_server(database_backend, model, slack, clock, monkeypatch):
    """Return a function that starts a server on a thread and routes Slack's events to it.

    The function's keywords override settings.
    """
    monkeypatch.setattr(SlackTransport, "min_interval_seconds", 0)

    @asynccontextmanager
    async def run_server(settings):
        with closing(Database(settings, clock)) as db:
            service = Service(settings, db)
            dispatcher = service.chat_listeners["slack"].dispatcher
            async with (
                service.run_worker(),
                open_http_server(settings, service.get_failures, service.build_routes()) as url,
                service.run_loops(
                    outbox=service.outbox.process_partitions, sessions=dispatcher.dispatch_sessions
                ),
            ):
                engine = Engine(service)
                engine.dispatcher, engine.url = dispatcher, f"{url}/slack/events"
                yield engine

    with start_blocking_portal() as portal, ExitStack() as stack:

        def start_server(**overrides):
            server_stack = stack.enter_context(ExitStack())
            server_context = portal.wrap_async_context_manager(
                run_server(Settings(port=0, **overrides))
            )
            engine = server_stack.enter_context(server_context)
            engine.run, engine.stop, slack.request_url = portal.call, server_stack.close, engine.url
            return engine

        yield start_server


@pytest.fixture
def server(start_server):
    return start_server()
