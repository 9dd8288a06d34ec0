"""The step of `rota init` that creates a schedule and rehearses it."""

from collections.abc import Mapping
from typing import Any

from rota import operations
from rota.cli import foreground
from rota.cli.context import call_operation, get_caller, get_settings
from rota.cli.init.dialog import Dialog
from rota.cli.init.slack_setup import check_slack
from rota.common.errors import ConflictError
from rota.domain.spec import LOCAL_PREFIX
from rota.domain.views import RehearsalView, ScheduleView
from rota.operations import preflight

_DEFAULT_NAME = "first-report"
_DEFAULT_CRON = "0 9 * * 1-5"
# The example prompt only summarises its input, so a small local model can run it.
_EXAMPLE_COMMAND = "df -h ~"
_EXAMPLE_PROMPT = "In one sentence, say how much disk space is used and how much is free."


def confirm_schedule_creation(dialog: Dialog) -> bool:
    """Ask whether to create a schedule. The default is True only if no schedule exists."""
    has_schedules = bool(call_operation(operations.list_schedules, limit=1))
    question = f"\nMake {'another' if has_schedules else 'a first'} schedule and rehearse it?"
    return dialog.request_confirmation(question, default=not has_schedules)


def create_schedule(dialog: Dialog, name: str | None, fields: Mapping[str, Any]) -> ScheduleView:
    """Create the schedule `name` from `fields` and the answers. An existing one is not changed."""
    answers: dict[str, str] = {}  # the defaults on a retry

    def prompt_for_field(field_name: str, question: str, default: str) -> str:
        if field_name in fields:
            return str(fields[field_name])
        answers[field_name] = dialog.ask_text(question, answers.get(field_name, default))
        return answers[field_name]

    def try_create_schedule() -> ScheduleView:
        chosen_name = name or prompt_for_field("name", "Name", _DEFAULT_NAME)
        prompt = prompt_for_field(
            "prompt", "Prompt", "" if "command" in fields else _EXAMPLE_PROMPT
        )
        is_example = prompt == _EXAMPLE_PROMPT
        example_command = _EXAMPLE_COMMAND if is_example else ""
        chosen_fields: dict[str, Any] = {
            "prompt": prompt,
            "command": prompt_for_field(
                "command", "Command whose output the model gets", example_command
            ),
            "cron": None
            if "every" in fields
            else prompt_for_field("cron", "Cron expression", _DEFAULT_CRON),
            "to": prompt_for_field("to", "Destination (inbox, or slack:#channel)", "inbox"),
        }
        chosen_fields = {key: value for key, value in chosen_fields.items() if value} | {**fields}
        if is_example or (prompt and (get_settings().model or "").startswith(LOCAL_PREFIX)):
            chosen_fields["tools"] = []
        try:
            view = call_operation(operations.create_schedule, chosen_name, chosen_fields)
        except ConflictError:
            if dialog.is_interactive and not name:
                raise
            dialog.print_warning(
                f"{chosen_name} exists already, and is unchanged. `rota edit` changes it."
            )
            return call_operation(operations.get_schedule, chosen_name)
        dialog.report_success(f"Added {view.name}: {view.cadence}, to {view.record.spec.to}.")
        return view

    view = dialog.retry_step(try_create_schedule)
    _warn_about_destination(dialog, view)
    return view


def rehearse_schedule(view: ScheduleView, *, is_printed: bool) -> RehearsalView:
    """Rehearse the schedule of `view`. If `is_printed`, print the output of `rota rehearse`."""
    rehearsal = foreground.rehearse_schedule(view.id)
    if is_printed:
        foreground.print_rehearsal(rehearsal, view.record.spec, get_caller().now)
    return rehearsal


def _warn_about_destination(dialog: Dialog, view: ScheduleView) -> None:
    """Warn if the reports of `view` cannot be posted, which a rehearsal does not detect."""
    settings, destination = get_settings(), view.record.spec.to
    for warning in preflight.list_setup_warnings([view.record], settings):
        dialog.print_warning(warning)
    if destination.scheme == "slack":
        for finding in check_slack(settings, [destination]):
            if finding.verdict == "fail":
                dialog.print_warning(finding.detail)
