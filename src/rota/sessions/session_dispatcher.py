"""The dispatcher of a chat platform's sessions. Each runs on the first server to lease it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta

from rota.common.errors import BadInput, LeaseLostError
from rota.common.logs import log
from rota.common.text import format_preview
from rota.domain.records import Notice, StoredSession
from rota.runs.runner import Runner
from rota.sandbox.grants import Grants
from rota.sessions.frontend import Frontend, OutgoingMessage
from rota.sessions.session import Session
from rota.store import chat_sessions, leases, sessions, tasks
from rota.tools.dependencies import Dependencies

SESSION_IDLE_TIMEOUT = timedelta(minutes=10)  # then the session and its shell are released
RETRY_DELAY_SECONDS = 10


class ChatFrontend(Frontend):
    """The frontend of one conversation on a chat platform."""

    session: Session  # set by the dispatcher once the session is open

    async def send_updates(self) -> None:
        """Send progress updates to the platform, until cancelled when the session is released."""


class SessionDispatcher[F: ChatFrontend]:
    """A dispatcher that leases and runs the sessions of the chat platform `scheme`.

    The platform stores each event as an ARRIVAL notice and signals `sessions.PENDING_TOPIC`.
    `handle_arrival` then authorizes the sender, consumes the notice, and may enqueue a message.
    """

    def __init__(
        self,
        dependencies: Dependencies,
        runner: Runner,
        scheme: str,
        create_frontend: Callable[[StoredSession], Awaitable[F]],
        handle_arrival: Callable[[F, Notice], Awaitable[None]],
    ) -> None:
        self._dependencies = dependencies
        self._runner = runner
        self._scheme = scheme
        self._create_frontend = create_frontend
        self._handle_arrival = handle_arrival
        self.active_session_ids: set[str] = set()

    async def dispatch_sessions(self) -> None:
        """Start a task for each unleased session that has pending work, until cancelled."""
        db = self._dependencies.db
        self.active_session_ids.clear()
        async with asyncio.TaskGroup() as group:
            async for _ in db.watch(sessions.PENDING_TOPIC):
                unleased_ids, leased_ids = await db.read(
                    chat_sessions.list_pending_sessions, self._scheme, self._dependencies.worker_id
                )
                # Another server may have received the event.
                for session_id in (*leased_ids, *unleased_ids):
                    db.notify_topic(tasks.get_notice_topic(session_id))
                for session_id in set(unleased_ids) - self.active_session_ids:
                    self.active_session_ids.add(session_id)
                    group.create_task(self._supervise_session(session_id))

    async def _supervise_session(self, session_id: str) -> None:
        """Run the session `session_id`, then release its lease.

        An error is logged instead of raised, so that other sessions are unaffected.
        """
        db = self._dependencies.db
        try:
            with suppress(LeaseLostError):
                await self._run_session(session_id)
        except BadInput:  # another server leased it first
            pass
        except Exception:
            log.exception("session failed", session=session_id)
            await db.clock.sleep(RETRY_DELAY_SECONDS)
        # During a database outage, the session could not release its own lease.
        await db.write(leases.release_session, session_id, self._dependencies.worker_id)
        self.active_session_ids.discard(session_id)
        db.notify_topic(sessions.PENDING_TOPIC)  # an event may have arrived in the meantime

    async def _run_session(self, session_id: str) -> None:
        """Open `session_id`, and process its arrivals and turns until it times out.

        The session is released after the idle timeout, and closed after the inactivity timeout.
        """
        dependencies = self._dependencies
        if not (record := await dependencies.db.read(sessions.get_session, session_id)):
            return
        frontend = await self._create_frontend(record)
        async with Session.open(
            dependencies, self._runner, session_id, frontend, Grants()
        ) as session:
            frontend.session = session
            async with asyncio.TaskGroup() as group:
                turns_task = group.create_task(session.process_turns())
                updates_task = group.create_task(frontend.send_updates())
                is_inactive = await self._process_arrivals(session, frontend)
                turns_task.cancel()
                updates_task.cancel()
            if is_inactive:
                await _close_inactive_session(session, frontend)

    async def _process_arrivals(self, session: Session, frontend: F) -> bool:
        """Handle the arrivals of `session` with `frontend` until the session times out.

        Return True if the inactivity timeout expired, or False if only the idle timeout expired.
        Raise LeaseLostError if this worker has lost the lease.
        """
        db, clock = self._dependencies.db, self._dependencies.db.clock
        active_at = clock.now()
        # Messages that waited through a long outage are answered before the session closes.
        earliest_close = active_at + SESSION_IDLE_TIMEOUT
        async for watch in db.watch(tasks.get_notice_topic(session.id)):
            was_busy = _is_busy(session)
            while arrivals := await db.read(chat_sessions.list_arrivals, session.id):
                for arrival in arrivals:
                    await self._handle_arrival(frontend, arrival)
                was_busy = True
            if was_busy or _is_busy(session):
                active_at = clock.now()
            record = await db.read(sessions.get_session, session.id)
            if not record or record.worker != self._dependencies.worker_id:
                raise LeaseLostError
            close_at = max(record.heard_at + chat_sessions.INACTIVITY_TIMEOUT, earliest_close)
            idle_at = active_at + SESSION_IDLE_TIMEOUT
            deadline = close_at if _is_busy(session) else min(close_at, idle_at)
            if deadline <= clock.now():
                break
            watch.timeout = (deadline - clock.now()).total_seconds()
        return close_at <= clock.now()


def _is_busy(session: Session) -> bool:
    return bool(session.turn or session.tasks.running_tasks or session.goals.is_busy)


async def _close_inactive_session(session: Session, frontend: Frontend) -> None:
    """Close `session`, and post a list of the cancelled work through `frontend`."""
    stopped_work = [
        format_preview(running_task.task.description, 100)
        for running_task in session.tasks.running_tasks.values()
    ]
    if goal := session.goals.active_goal:
        stopped_work.append(f"The goal: {format_preview(goal.objective, 100)}")
    if session.turn:
        stopped_work.append("The current turn")
    await session.close()
    if stopped_work:
        bullets = "\n".join(f"- {description}" for description in stopped_work)
        text = f"Nobody has written here for 24 hours, so I stopped:\n{bullets}\n\nWrite to go on."
        message = OutgoingMessage("info", text)
        await session.transcript.commit(lambda tx: frontend.post_message(tx, message))
