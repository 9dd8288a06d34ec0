"""Buffers for the finished output above the prompt, and for the reply being streamed."""

from rich.console import RenderableType

from rota.cli import formatting
lazy from rota.cli.markdown import get_complete_blocks

_MAX_DRAFT_ROWS = 20


class Scrollback:
    """A buffer of blocks to print. A blank line separates blocks, except consecutive steps."""

    def __init__(self) -> None:
        self._pending_blocks: list[str] = []
        self._is_after_step = False

    def add_block(self, *renderables: RenderableType, step: bool = False) -> None:
        if text := render_ansi(*renderables):
            self._pending_blocks.append(text if step and self._is_after_step else f"\n{text}")
            self._is_after_step = step

    def take_pending_text(self) -> str:
        """Return the buffered text, and clear the buffer."""
        text, self._pending_blocks = "".join(self._pending_blocks), []
        return text


def render_ansi(*renderables: RenderableType) -> str:
    """Return `renderables` as a string with ANSI escape sequences."""
    with formatting.stdout_console.capture() as captured:
        for renderable in filter(None, renderables):
            formatting.stdout_console.print(renderable)
    return captured.get()


class Draft:
    """A buffer for a streaming reply, which flushes complete Markdown blocks to the scrollback."""

    def __init__(self, scrollback: Scrollback) -> None:
        self._scrollback = scrollback
        self._flushed_text = self._pending_text = ""

    def update_text(self, text: str) -> None:
        """Set the streamed reply to `text`, and flush its complete blocks to the scrollback."""
        text = text.lstrip()
        if not text.startswith(self._flushed_text):  # the request was retried
            self._flushed_text = self._pending_text = ""
        pending_text = text[len(self._flushed_text) :]
        if pending_text.count("\n") > self._pending_text.count("\n") and (
            blocks := get_complete_blocks(pending_text)
        ):
            self._scrollback.add_block(formatting.format_markdown(blocks))
            self._flushed_text += blocks
        self._pending_text = text[len(self._flushed_text) :]

    def finish_reply(self, text: str | None = None) -> None:
        """Flush the rest of the reply `text` to the scrollback, and reset the draft.

        If `text` is None, flush the pending streamed text.
        """
        pending_text = (
            self._pending_text if text is None else text.lstrip().removeprefix(self._flushed_text)
        )
        self._scrollback.add_block(formatting.format_markdown(pending_text))
        self._flushed_text = self._pending_text = ""

    def render_tail(self) -> list[str]:
        """Return the last _MAX_DRAFT_ROWS rendered rows of the pending text.

        The first two source lines are always parsed, because they may open a code fence or a table.
        """
        if not self._pending_text:
            return []
        lines = self._pending_text.split("\n")
        text = "\n".join([*lines[:2], *lines[2:][-2 * _MAX_DRAFT_ROWS :]])
        return render_ansi(formatting.format_markdown(text)).splitlines()[-_MAX_DRAFT_ROWS:]
