"""The prompts and messages of `rota init`. All go to stderr, which leaves stdout for results."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import click
from rich.text import Text

from rota.cli.formatting import format_plain, stderr_console
from rota.common.errors import BadInput


@dataclass
class Dialog:
    """Prompts for input. If `is_interactive` is False, each prompt returns its default."""

    is_interactive: bool
    warnings: list[str] = field(default_factory=list)

    def ask_text(self, question: str, default: str) -> str:
        if not self.is_interactive:
            return default
        answer: str = click.prompt(question, default, show_default=bool(default), err=True)
        return answer.strip()

    def ask_secret(self, variable: str, empty_meaning: str = "") -> str:
        """Return a value for `variable`, typed without echo. The default is its current value.

        `empty_meaning` says what Enter does if there is no current value.
        """
        current_value = os.environ.get(variable, "")
        if not self.is_interactive:
            return validate_secret(variable, current_value)
        hint = "keeps the current one" if current_value else empty_meaning
        question = f"{variable} (hidden{hint and f'; Enter {hint}'})"
        answer = click.prompt(question, "", hide_input=True, show_default=False, err=True)
        return validate_secret(variable, answer.strip() or current_value)

    def request_confirmation(self, question: str, *, default: bool) -> bool:
        return click.confirm(question, default, err=True) if self.is_interactive else default

    def retry_step[T](self, step: Callable[[], T], on_skip: Callable[[], T] | None = None) -> T:
        """Call `step` and return its result, offering a retry after BadInput.

        If the user declines, return `on_skip()`, or exit with status 2 if `on_skip` is None.
        """
        while True:
            try:
                return step()
            except BadInput as error:
                if not self.is_interactive:
                    raise
                stderr_console.print(Text("✗ ", "red") + format_plain(error, "default"))
            if not self.request_confirmation("Try again?", default=True):
                if on_skip:
                    return on_skip()
                raise click.exceptions.Exit(2)

    def print_explanation(self, message: str, *, soft_wrap: bool = False) -> None:
        """Print `message` if `is_interactive` is True."""
        if self.is_interactive:
            stderr_console.print(format_plain(message), soft_wrap=soft_wrap)

    def report_success(self, message: str) -> None:
        stderr_console.print(Text("✓ ", "green") + format_plain(message, "default"))

    def print_warning(self, message: str) -> None:
        self.warnings.append(message)
        stderr_console.print(format_plain(message, "yellow"))


def validate_secret(variable: str, raw_value: str) -> str:
    """Return `raw_value` stripped. Raise BadInput, without quoting it, if it is not one token."""
    value = raw_value.strip()
    if not all("!" <= character <= "~" for character in value):
        raise BadInput(f"{variable} contains whitespace or a non-ASCII character. Copy it again.")
    return value
