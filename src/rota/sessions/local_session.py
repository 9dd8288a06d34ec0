"""Operator sessions that run in the current directory and end with their process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from rota.common.errors import BadInput, LeaseLostError
from rota.domain.records import OPERATOR, StoredSession
from rota.runs.runner import Runner
from rota.sandbox.grants import Grants
from rota.sandbox.project import Project
from rota.sessions import slash_commands
from rota.sessions.frontend import Frontend, OutgoingMessage
from rota.sessions.message_queue import enqueue_message
from rota.sessions.session import Session
from rota.store import sessions
from rota.store.tx import Tx
from rota.tools.dependencies import Dependencies


@asynccontextmanager
async def open_local_session(
    dependencies: Dependencies,
    runner: Runner,
    frontend_name: str,
    frontend: Frontend,
    *,
    resume: bool = False,
) -> AsyncIterator[Session]:
    """Open and yield a session for `frontend` in the current directory, and close it on exit.

    With `resume`, reopen the latest session of `frontend_name` in that directory.
    """
    project_directory = Path.cwd()
    session_id = await dependencies.db.write(
        _get_or_create_session, frontend_name, str(project_directory), resume
    )
    grants = Grants(
        project=Project.from_directory(project_directory, dependencies.settings.home, session_id)
    )
    try:
        async with Session.open(dependencies, runner, session_id, frontend, grants) as session:
            try:
                yield session
            finally:
                await session.close()
    except LeaseLostError:
        raise BadInput(
            "This process lost the session's lease. Continue with `rota chat --resume`."
        ) from None


@asynccontextmanager
async def run_local_session(
    dependencies: Dependencies,
    runner: Runner,
    frontend_name: str,
    frontend: Frontend,
    *,
    resume: bool = False,
) -> AsyncIterator[Session]:
    """Yield a session for `frontend`, and process its turns in the background until exit.

    With `resume`, reopen the latest session of `frontend_name` in the current directory. If turn
    processing fails, the caller's task is cancelled and the error is raised.
    """
    async with open_local_session(
        dependencies, runner, frontend_name, frontend, resume=resume
    ) as session:
        caller_task = asyncio.current_task()
        assert caller_task

        def cancel_caller(turns_task: asyncio.Task[None]) -> None:
            if not turns_task.cancelled():
                caller_task.cancel()

        turns_task = asyncio.create_task(session.process_turns())
        turns_task.add_done_callback(cancel_caller)
        try:
            yield session
        finally:
            turns_task.cancel()
            with suppress(asyncio.CancelledError):
                await turns_task


async def submit_input(session: Session, text: str) -> OutgoingMessage | None:
    """Submit the user input `text` to `session`, and return the reply if it is a slash command.

    Any other `text` is enqueued as a message, and the result is None.
    """
    if command := slash_commands.parse_command(text):
        return await slash_commands.handle_command(session, OPERATOR, *command)
    await session.dependencies.db.write(enqueue_message, session.id, text)
    return None


def _get_or_create_session(tx: Tx, frontend_name: str, directory: str, resume: bool) -> str:
    """Create a session of `frontend_name` in `directory`, and return its id.

    With `resume`, return the id of the latest such session instead, or raise BadInput if none
    exists.
    """
    if not resume:
        new_session = StoredSession(door=frontend_name, place=directory, heard_at=tx.now)
        sessions.insert_session(tx, new_session)
        return new_session.id
    if not (latest_session := sessions.get_latest_session(tx, frontend_name, directory)):
        raise BadInput(f"There is no chat to resume in {directory}.")
    return latest_session.id
