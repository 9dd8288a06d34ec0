"""Terminal rendering of tool calls, tool results and task notices."""

from dataclasses import dataclass

from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from rota.cli.formatting import format_plain
from rota.common.text import format_count, format_preview, strip_controls
from rota.domain.transcript_display import describe_tool_call, describe_tool_result
from rota.domain.transcript_entries import ToolCall, ToolResult

_MAX_EXCERPT_LINES = 4


@dataclass(frozen=True)
class TruncatedLines:
    """A renderable that truncates each line of `text` to the terminal width."""

    text: Text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.text.split():
            line.expand_tabs()
            line.truncate(options.max_width, overflow="ellipsis")
            yield line


@dataclass(frozen=True)
class CommandListing:
    """A renderable that shows the command `text` in full, for the user to approve.

    Unprintable characters are escaped. Each row has a margin, so the command cannot imitate other
    output. Rows break only at the terminal width, because word wrapping would drop spaces.
    """

    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line_number, line in enumerate(self.text.split("\n"), 1):
            escaped = "".join(
                character if character.isprintable() else ascii(character)[1:-1]
                for character in line
            )
            for row_index, row in enumerate(
                chop_cells(escaped, max(options.max_width - 7, 2)) or [""]
            ):
                yield Text.assemble(
                    (f"{'' if row_index else line_number:>4} ┃ ", "yellow"), (row, "bold")
                )


def format_call(call: ToolCall, colour: str = "dim") -> Text:
    """Return a line with the tool and the main argument of `call`, after a bullet in `colour`."""
    display = describe_tool_call(call)
    tool, argument = format_preview(display.tool), format_preview(display.main_argument, 200)
    return Text.assemble(("● ", colour), format_plain(tool, "bold"), " ", format_plain(argument))


def format_result(call: ToolCall, result: ToolResult) -> TruncatedLines:
    """Return the line of `call`, coloured by its outcome, above the first lines of `result`."""
    display = describe_tool_result(result)
    heading = format_call(call, "green" if display.outcome == "success" else "red")
    return TruncatedLines(
        Text("\n").join([heading, *_format_excerpt(display.summary, "dim" if result.ok else "red")])
    )


def format_notice(text: str) -> TruncatedLines:
    """Return the first line of the notice `text`, above an excerpt of its other lines."""
    first_line, _, body = text.partition("\n")
    return TruncatedLines(
        Text("\n").join(
            [Text.assemble(("◆ ", "magenta"), format_plain(first_line)), *_format_excerpt(body)]
        )
    )


def _format_excerpt(text: str, style: str = "dim") -> list[Text]:
    """Return the first non-blank lines of `text` in `style`, and a count of those omitted."""
    lines = [line for line in strip_controls(text).splitlines() if line.strip()]
    if len(lines) > _MAX_EXCERPT_LINES + 1:
        lines[_MAX_EXCERPT_LINES:] = [
            f"… {format_count(len(lines) - _MAX_EXCERPT_LINES, 'more line')}"
        ]
    return [Text(f"  │ {line[:300]}", style) for line in lines]
