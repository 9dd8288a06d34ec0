import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from rota.domain.host_patterns import HostPattern
from rota.domain.records import StoredSession
from rota.sandbox.grants import Grants
from rota.sandbox.network import NetworkPolicy
from rota.sessions import slash_commands
from rota.sessions.message_queue import enqueue_message
from rota.sessions.session import Session
from rota.store import sessions
from tests.research.conftest import team  # noqa: F401
from tests.sessions.conftest import chat, database_backend, open_chat, project_directory  # noqa: F401
from tests.sessions.driver import Chat, ChatScript, RecordingFrontend

LOOPBACK_GRANTS = Grants(policy=NetworkPolicy((HostPattern.parse("127.0.0.1"),)))


@pytest.fixture
def open_crashing_session(start_engine, model, project_directory):  # noqa: F811
    """Return a factory of context managers that each open the same session on a new worker.

    Each context manager yields a `Chat`, and exits without closing the session to simulate a crash.
    """
    script, records = ChatScript(model), []

    @asynccontextmanager
    async def open_session(**settings):
        engine = await start_engine(**settings)
        if not records:
            records.append(StoredSession(door="test", place="here", heard_at=engine.clock.now()))
            engine.write(sessions.insert_session, records[0])
        dependencies, runner = engine.service.dependencies, engine.service.runner
        async with Session.open(
            dependencies, runner, records[0].id, RecordingFrontend(), LOOPBACK_GRANTS
        ) as session:
            turns_task = asyncio.create_task(session.process_turns())
            try:
                yield Chat(engine, session, script, None)
            finally:
                turns_task.cancel()
                with suppress(asyncio.CancelledError):
                    await turns_task

    return open_session


def list_info_messages(chat):  # noqa: F811
    """Return the kind and text of each message in `chat` that is not an answer."""
    return [
        (message.kind, message.text)
        for message in chat.frontend.messages
        if message.kind != "answer"
    ]


async def send_as_user(chat, sender, text, *replies):  # noqa: F811
    """Submit `text` to `chat` as the user `sender`, with `replies` as the scripted model replies.

    Return the result of `handle_command` for a slash command, or else of `enqueue_message`.
    """
    chat.script.replies.extend(replies)
    session = chat.session
    if command := slash_commands.parse_command(text):
        return await slash_commands.handle_command(session, sender, *command)
    return await session.dependencies.db.write(enqueue_message, session.id, text, sender)
