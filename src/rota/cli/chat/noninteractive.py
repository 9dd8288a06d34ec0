"""`rota chat -p`: send one message, and wait for the work that it starts."""

from rota.cli.chat.frontend import open_chat
from rota.cli.chat.screen import Screen
from rota.cli.formatting import format_plain
from rota.common.text import format_count
from rota.domain.settings import Settings
from rota.sessions.local_session import submit_input


async def run_single_message(settings: Settings, message: str, resume: bool) -> bool:
    """Submit `message` to a chat, wait until it is idle, and return whether no error occurred.

    The chat uses `settings`. With `resume`, continue the current directory's latest chat.
    """
    screen = Screen()
    async with open_chat(settings, screen, resume) as (session, frontend):
        if answer := await submit_input(session, message):
            screen.show_reply(answer.text, final=answer.kind != "error")
            frontend.has_failed |= answer.kind == "error"
        await session.wait_until_idle()
        if loop_count := len(session.tasks.running_tasks):
            loops = format_count(loop_count, "loop")
            warning = f"Stopped {loops}: a loop ends with its chat. Try `rota add`."
            screen.show_info(format_plain(warning, "yellow"))
    return not frontend.has_failed
