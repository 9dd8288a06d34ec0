"""The interactive screen of `rota chat`, built on prompt_toolkit."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prompt_toolkit import Application
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenuControl
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar, TextArea
from rich.console import RenderableType
from rich.text import Text

from rota.cli import formatting
from rota.cli.chat.screen import Screen
from rota.cli.chat.scrollback import Draft, Scrollback, render_ansi
from rota.cli.chat.tool_display import TruncatedLines
from rota.common.text import format_preview, strip_controls

KEY_HELP = """\
- `Ctrl-C`: stop the turn, or else clear the line
- `Ctrl-D` or `/exit`: exit
- `Alt-Enter` or `Ctrl-J`: a new line
- `Up` and `Ctrl-R`: earlier messages"""
CONFIRMATION_TIMEOUT_SECONDS = 300  # an unanswered question is denied
_TYPING_IDLE_SECONDS = 1.0  # time without a key press before a question takes focus
_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # synchronized terminal output
_STYLE = {
    "status": "fg:ansibrightblack",
    "ask": "bold fg:ansiyellow",
    "you": "bold fg:ansiblue",
    "completion-menu": "bg:default fg:default",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.completion.current": "bg:default fg:ansiblue reverse",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}


class _SlashCompleter(Completer):
    """A completer for slash commands and their subcommands."""

    def __init__(self) -> None:
        self.commands: Mapping[str, str] = {}  # help text by command
        self.subcommands: Mapping[str, Sequence[str]] = {}  # by command

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterable[Completion]:
        if document.text.startswith("/"):
            command, _, word = document.text_before_cursor.rpartition(" ")
            for candidate in self.subcommands.get(command, ()) if command else self.commands:
                if candidate.startswith(word):
                    yield Completion(
                        candidate, -len(word), display_meta=self.commands.get(candidate)
                    )


@dataclass(frozen=True)
class _Question:
    text: str
    answer: asyncio.Future[bool]


class InteractiveScreen(Screen):
    """An interactive terminal display with a prompt, a status line and the current activity.

    Finished output scrolls above these. Input history is stored in `history_path`.
    """

    is_interactive = True

    def __init__(self, history_path: Path) -> None:
        self.input_queue: asyncio.Queue[str] = asyncio.Queue()
        self.queued_messages: list[str] = []  # not yet consumed by a turn
        self.status = "starting"
        self.is_busy = False
        self.task_summary = ""  # counts of running tasks, by kind
        self.goal_summary = ""  # the goal's status; empty once it is completed
        self.on_interrupt: Callable[[], bool] = lambda: False
        self._completer = _SlashCompleter()
        self._scrollback = Scrollback()
        self._draft = Draft(self._scrollback)
        self._question: _Question | None = None
        self._confirmation_lock = asyncio.Lock()
        self._key_pressed = asyncio.Event()
        self._hint = ""  # replaces the status line until the next key press
        self._has_warned = False  # that exiting stops running work
        search = SearchToolbar()
        self._message_input = TextArea(
            history=FileHistory(history_path),
            completer=self._completer,
            search_field=search,
            dont_extend_height=True,
            get_line_prefix=lambda line, wraps: [("class:you", "  " if line or wraps else "› ")],
        )
        self._answer_input = TextArea(dont_extend_height=True, prompt=self._render_question)
        is_answering = has_focus(self._answer_input)
        menu = Window(CompletionsMenuControl(), height=Dimension(max=8), dont_extend_height=True)
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(self._render_activity), dont_extend_height=True),
            ConditionalContainer(self._message_input, ~is_answering),
            ConditionalContainer(self._answer_input, is_answering),
            search,
            ConditionalContainer(menu, has_completions),
            Window(FormattedTextControl(self._render_status_line), height=1, style="class:status"),
        ]
        self._app: Application[None] = Application(
            Layout(HSplit(rows), self._message_input),
            key_bindings=self._build_key_bindings(),
            style=Style.from_dict(_STYLE),
            erase_when_done=True,
            min_redraw_interval=0.03,
            terminal_size_polling_interval=None,  # SIGWINCH reports size changes
            before_render=lambda _: self._begin_frame(),
            after_render=lambda _: self._write_output(_END_FRAME),
        )
        self._app.key_processor.before_key_press += lambda _: self._handle_key_press()

    async def run_application(self) -> None:
        """Run the prompt until the user exits, then print any buffered output."""
        try:
            await self._app.run_async(handle_sigint=False, set_exception_handler=False)
        finally:
            self._draft.finish_reply()
            self._write_output(self._scrollback.take_pending_text())

    def request_redraw(self) -> None:
        self._app.invalidate()

    def set_completions(
        self, commands: Mapping[str, str], subcommands: Mapping[str, Sequence[str]]
    ) -> None:
        """Enable completion of `commands`, with their help text, and of their `subcommands`."""
        self._completer.commands = {**commands, "/exit": "exit the chat"}
        self._completer.subcommands = subcommands
        self._message_input.buffer.start_completion()  # for text typed before this call

    def show_user_message(self, message: str) -> None:
        if message in self.queued_messages:
            self.queued_messages.remove(message)
        indented = formatting.format_plain(message.replace("\n", "\n  "), "default")
        self.show_info(Text("› ", "bold blue") + indented)

    def show_partial_reply(self, text: str) -> None:
        self._draft.update_text(text)
        self.request_redraw()

    def end_partial_reply(self) -> None:
        self._draft.finish_reply()

    def show_reply(self, text: str, *, final: bool = True) -> None:
        self._draft.finish_reply(text)
        self.request_redraw()

    def show_report(self, text: str) -> None:
        self.show_info(formatting.format_markdown(text))

    def show_info(self, *lines: RenderableType) -> None:
        self._scrollback.add_block(*lines)
        self.request_redraw()

    def show_step(self, *lines: RenderableType) -> None:
        self._scrollback.add_block(*lines, step=True)
        self.request_redraw()

    async def request_confirmation(self, question: str, *details: RenderableType) -> bool:
        async with self._confirmation_lock:
            self.show_info(*details)
            # This is the last flush until the question is answered, so `details` stay visible.
            self._flush_scrollback()
            self._question = pending_question = _Question(
                question, asyncio.get_running_loop().create_future()
            )
            is_confirmed = False
            try:
                async with asyncio.timeout(CONFIRMATION_TIMEOUT_SECONDS):
                    await self._wait_for_typing_idle()
                    self._answer_input.buffer.reset()
                    self._app.layout.focus(self._answer_input)
                    self.request_redraw()
                    is_confirmed = await pending_question.answer
            except TimeoutError:
                question += " Timed out."
            finally:
                self._question = None
                self._app.layout.focus(self._message_input)
                self.show_info(Text(f"{question} {'Yes' if is_confirmed else 'No'}.", "yellow"))
            return is_confirmed

    async def _wait_for_typing_idle(self) -> None:
        """Wait until no key is pressed for _TYPING_IDLE_SECONDS.

        Keystrokes intended for a message must never answer a question.
        """
        with suppress(TimeoutError):
            while True:
                self._key_pressed.clear()
                await asyncio.wait_for(self._key_pressed.wait(), _TYPING_IDLE_SECONDS)

    def _resolve_question(self, is_confirmed: bool) -> None:
        if self._question and not self._question.answer.done():
            self._question.answer.set_result(is_confirmed)

    def _handle_key_press(self) -> None:
        self._key_pressed.set()
        self._hint = ""

    def _request_exit(self) -> None:
        """Exit the application. If work is running, the first call only shows a warning."""
        turn = "the turn" if self.is_busy or self.queued_messages else ""
        running_work = " and ".join(filter(None, [turn, self.task_summary]))
        if running_work and not self._has_warned:
            self._has_warned, self._hint = True, f"Ctrl-D again exits, and stops {running_work}."
        elif not self._app.is_done:
            self._app.exit()

    def _build_key_bindings(self) -> KeyBindings:
        bindings, message_buffer = KeyBindings(), self._message_input.buffer
        is_writing, is_answering = has_focus(self._message_input), has_focus(self._answer_input)

        @bindings.add("enter", filter=is_writing)
        def submit_message(event: KeyPressEvent) -> None:
            message_buffer.text = text = strip_controls(message_buffer.text).strip()
            message_buffer.reset(append_to_history=True)
            if text in ("/exit", "/quit"):
                self._request_exit()
            elif text:
                self._has_warned = False
                self.input_queue.put_nowait(text)

        @bindings.add("escape", "enter", filter=is_writing)
        @bindings.add("c-j", filter=is_writing)
        def insert_newline(event: KeyPressEvent) -> None:
            message_buffer.insert_text("\n")

        @bindings.add("c-c", filter=is_writing)
        def handle_interrupt(event: KeyPressEvent) -> None:
            if not self.on_interrupt():
                self._hint = "" if message_buffer.text else "Ctrl-D exits."
                message_buffer.reset()

        @bindings.add("c-d", filter=is_writing & Condition(lambda: not message_buffer.text))
        def handle_exit(event: KeyPressEvent) -> None:
            self._request_exit()

        @bindings.add("enter", filter=is_answering)
        def submit_answer(event: KeyPressEvent) -> None:
            self._resolve_question(self._answer_input.text.strip().lower() in ("y", "yes"))

        @bindings.add("c-c", filter=is_answering)
        @bindings.add("c-d", filter=is_answering)
        def deny_confirmation(event: KeyPressEvent) -> None:
            self._resolve_question(False)

        @bindings.add("c-z")
        def suspend_process(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        return bindings

    def _render_question(self) -> StyleAndTextTuples:
        return [("class:ask", f"{self._question.text} [y/N] ")] if self._question else []

    def _render_activity(self) -> ANSI:
        """Return the partial reply, running tool calls and queued messages as ANSI text.

        The text ends with the blank line above the prompt.
        """
        queued_lines = [
            formatting.format_plain(f"› {format_preview(text, 200)}", "dim")
            for text in self.queued_messages
        ]
        activity_rows = render_ansi(
            *map(TruncatedLines, [*self.running_calls, *queued_lines])
        ).splitlines()
        sections = (
            [] if self._question else filter(None, [self._draft.render_tail(), activity_rows])
        )
        rows = [row for section in sections for row in ("", *section)]
        max_rows = max(self._app.output.get_size().rows - 6, 1)
        return ANSI("\n".join([*rows[-max_rows:], ""]))

    def _render_status_line(self) -> str:
        if self._question:
            has_answer_focus = self._app.layout.has_focus(self._answer_input)
            return (
                "y and Enter agrees"
                if has_answer_focus
                else "a question follows when you stop typing"
            )
        frame = _SPINNER_FRAMES[int(time.monotonic() * 10) % len(_SPINNER_FRAMES)]
        # In order of importance, because a narrow terminal truncates the line.
        segments = [
            f"{frame} working" if self.is_busy else "",
            self.goal_summary,
            self.task_summary,
            self.status,
            "Ctrl-C stops" if self.is_busy else "",
        ]
        return self._hint or " · ".join(filter(None, segments))

    def _begin_frame(self) -> None:
        """Start a synchronized frame and flush the scrollback.

        Text moves from the draft to the scrollback within one frame, which prevents flicker.
        """
        self._app.output.write_raw(_BEGIN_FRAME)
        # Set the width explicitly, because $COLUMNS is stale after a resize.
        formatting.stdout_console.width = self._app.output.get_size().columns
        if not self._question:
            self._flush_scrollback()

    def _flush_scrollback(self) -> None:
        if text := self._scrollback.take_pending_text():
            self._app.renderer.erase()
            self._app.output.write_raw(text)

    def _write_output(self, text: str) -> None:
        self._app.output.write_raw(text)
        self._app.output.flush()
