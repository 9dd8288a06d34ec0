"""The display interface of a chat, with its noninteractive implementation."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from rota.cli import formatting
from rota.common.text import strip_controls


class Screen:
    """A noninteractive display: answers go to stdout, and all other output to stderr."""

    is_interactive = False
    running_calls: Sequence[Text] = ()  # the tool calls that have no result yet

    def show_user_message(self, message: str) -> None:
        """Display the user's `message`. The noninteractive screen displays nothing."""

    def show_partial_reply(self, text: str) -> None:
        """Display `text`, the entire reply streamed so far."""

    def end_partial_reply(self) -> None:
        """Flush the partial text of an interrupted reply to the display."""

    def show_reply(self, text: str, *, final: bool = True) -> None:
        """Display the reply `text`. `final` is False if it is not the answer of its turn."""
        if not (final and text):
            self.show_info(formatting.format_plain(text))
        elif formatting.stdout_console.is_terminal:
            formatting.stdout_console.print(formatting.format_markdown(text))
        else:
            print(strip_controls(text), flush=True)

    def show_report(self, text: str) -> None:
        """Display the Markdown `text` of a report, which can arrive while a reply is streaming."""
        self.show_reply(text)

    def show_info(self, *lines: RenderableType) -> None:
        for line in filter(None, lines):
            formatting.stderr_console.print(line)

    def show_step(self, *lines: RenderableType) -> None:
        """Display `lines` as one item in a list of consecutive steps."""
        self.show_info(*lines)

    async def request_confirmation(self, question: str, *details: RenderableType) -> bool:
        """Display `details` and `question`, and return whether the user confirmed.

        The noninteractive screen always returns False.
        """
        self.show_info(*details, Text(f"{question} No: this chat is not interactive.", "yellow"))
        return False
