import asyncio
import os

import pytest

from rota.sessions.local_session import run_local_session
from tests.sandbox.conftest import sleep_processes  # noqa: F401
from tests.sessions.driver import Chat, ChatScript, RecordingFrontend


@pytest.fixture
def database_backend(request, home):
    """Select SQLite, or Postgres if the test parametrizes this fixture with "postgres"."""
    if getattr(request, "param", None) == "postgres":
        os.environ["ROTA_DATABASE_URL"] = request.getfixturevalue("postgres").create_database()


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """Create the session's project directory, and make it the current directory."""
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
async def open_chat(start_engine, model, project_directory):
    """Return `open_chat(frontend, resume=False, **settings)`, which opens a session on a new
    worker."""
    script, close_callbacks = ChatScript(model), []

    async def open_chat(frontend=None, *, resume=False, **settings):
        engine, session_future = await start_engine(**settings), asyncio.Future()
        dependencies, runner = engine.service.dependencies, engine.service.runner
        close_requested = asyncio.Event()

        async def run_session():
            async with run_local_session(
                dependencies, runner, "test", frontend or RecordingFrontend(), resume=resume
            ) as session:
                session_future.set_result(session)
                await close_requested.wait()

        async def close_session():
            close_requested.set()
            await session_task

        session_task = asyncio.create_task(run_session())
        await asyncio.wait([session_future, session_task], return_when=asyncio.FIRST_COMPLETED)
        session = (session_future if session_future.done() else session_task).result()
        close_callbacks.append(close_session)
        return Chat(engine, session, script, close_session)

    yield open_chat
    for close_session in close_callbacks:
        await close_session()


@pytest.fixture
async def chat(open_chat):
    return await open_chat()


@pytest.fixture
async def advance_loop_time(monkeypatch):
    """Return a function that advances the event loop's clock, and so its timeouts, by `seconds`."""
    loop = asyncio.get_running_loop()

    def advance_time(seconds):
        previous_time = loop.time
        monkeypatch.setattr(loop, "time", lambda: previous_time() + seconds)

    return advance_time
