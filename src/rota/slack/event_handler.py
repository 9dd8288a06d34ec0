"""Handling of each stored event: it is refused, executed as a command, or queued for the model."""

from collections.abc import Callable

from rota.common.errors import BadInput, PermissionDeniedError
from rota.common.text import format_count
from rota.domain.records import MessageStatus, Notice
from rota.sessions import slash_commands
from rota.sessions.frontend import OutgoingMessage
from rota.sessions.message_queue import enqueue_message
from rota.slack import interactions
from rota.slack.dependencies import SlackDependencies
from rota.slack.frontend import SlackFrontend
from rota.store import sessions, slack, tasks
from rota.store.tx import Tx

_INTERRUPTED_COMMAND_MESSAGE = (
    "Rota was interrupted in that command, and did not repeat it. "
    "`/tasks` and `/goal status` show what took effect."
)


async def handle_arrival(
    dependencies: SlackDependencies, frontend: SlackFrontend, arrival: Notice
) -> None:
    """Process `arrival`, a message or an approval click, in the session of `frontend`.

    A message from an authorized sender interrupts the session, runs as a slash command, or is
    queued for the model. Any other message is refused.
    """
    session = frontend.session
    sender, db = arrival.sender, session.dependencies.db

    async def commit_with_lease(write: Callable[[Tx], None]) -> None:
        def check_lease_and_write(tx: Tx) -> None:
            session.check_lease(tx)
            write(tx)

        await db.write(check_lease_and_write)

    if action_fields := arrival.detail.get("click"):
        await frontend.approvals.handle_decision(interactions.ButtonAction(**action_fields))
        return await commit_with_lease(lambda tx: tasks.delete_notices(tx, [arrival]))

    def finish_arrival(
        tx: Tx, status: MessageStatus, message: OutgoingMessage | None = None
    ) -> None:
        """Delete the arrival's notice, record its `status`, and post `message` if there is one."""
        tasks.delete_notices(tx, [arrival])
        slack.set_message_status(tx, arrival.detail["key"], status)
        if status != MessageStatus.REFUSED:
            sessions.update_session(tx, session.id, heard_at=tx.now)
        if message:
            frontend.post_message(tx, message)

    def check_rate_limit(tx: Tx) -> None:
        max_messages = session.dependencies.settings.user_messages_per_hour
        if slack.count_recent_messages(tx, sender) >= max_messages:
            limit = format_count(max_messages, "message")
            raise PermissionDeniedError(f"The limit is {limit} an hour. Please try again later.")

    def enqueue_for_model(tx: Tx) -> None:
        check_rate_limit(tx)
        finish_arrival(tx, MessageStatus.ENQUEUED)
        enqueue_message(tx, session.id, arrival.text, sender, **arrival.detail)

    def mark_command_executed(tx: Tx) -> None:
        """Check the rate limit, and record the command as executed before it runs.

        This prevents a `/loop` or `/workflow` from being repeated and billed twice after a crash.
        """
        check_rate_limit(tx)
        slack.set_message_status(tx, arrival.detail["key"], MessageStatus.EXECUTED)

    if await db.read(slack.get_message_status, arrival.detail["key"]) == MessageStatus.EXECUTED:
        return await commit_with_lease(
            lambda tx: finish_arrival(
                tx, MessageStatus.EXECUTED, OutgoingMessage("error", _INTERRUPTED_COMMAND_MESSAGE)
            )
        )

    try:
        await dependencies.authorizer.authorize_user(sender)
        frontend.progress.last_message_ts = arrival.detail["ts"]
        if arrival.text.lower().strip("/.!") == "stop" and session.interrupt_work():
            await commit_with_lease(lambda tx: finish_arrival(tx, MessageStatus.EXECUTED))
        elif command := slash_commands.parse_command(arrival.text):
            await commit_with_lease(mark_command_executed)
            reply = await slash_commands.handle_command(session, sender, *command)
            await commit_with_lease(lambda tx: finish_arrival(tx, MessageStatus.EXECUTED, reply))
        else:
            await commit_with_lease(enqueue_for_model)
    except BadInput as error:
        # Slack hides an ephemeral message in a thread without replies, such as a first mention's.
        is_thread_root = frontend.conversation.thread == arrival.detail["ts"]
        destination = (
            frontend.conversation.without_thread if is_thread_root else frontend.conversation
        )
        is_ephemeral_posted = await interactions.post_ephemeral_message(
            dependencies, destination, sender, str(error)
        )
        fallback_message = None if is_ephemeral_posted else OutgoingMessage("error", str(error))
        await commit_with_lease(
            lambda tx: finish_arrival(tx, MessageStatus.REFUSED, fallback_message)
        )
