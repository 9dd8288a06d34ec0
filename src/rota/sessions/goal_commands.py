"""The `/goal` command. Only a goal's owner can change it."""

import re

from rota.common.errors import BadInput, format_suggestion
from rota.common.text import format_preview
from rota.domain.records import generate_id
from rota.sessions.goals import Goal, require_owner
from rota.sessions.session import Session
from rota.sessions.tool_context import SessionToolContext

USAGE = "/goal OBJECTIVE [--budget N] [--verify COMMAND]"
SUBCOMMANDS = ("status", "pause", "resume", "clear")
MAX_GOAL_CHARS = 10_000  # every goal turn repeats the objective

# Shell parsing would fail on the apostrophes in an objective. Phones and chat apps replace
# straight quotes with curly quotes, and two hyphens with an em dash.
_DASH = "(?:--|\u2014)"
_QUOTED = "\"[^\"]*\"|'[^']*'|`[^`]*`|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"
_OPTION_END = rf"(?=\s{_DASH}(?:budget|verify)(?![^\s=])|\Z)"
_OPTION = re.compile(
    rf"(?<!\S){_DASH}(?:budget(?![^\s=])=?\s*(?P<budget>\S*)"
    rf"|verify(?![^\s=])=?(?P<verify>\s*(?:{_QUOTED})\s*?{_OPTION_END}|.*?{_OPTION_END}))",
    re.DOTALL,
)


async def handle_goal_command(session: Session, context: SessionToolContext, arguments: str) -> str:
    """Run `/goal` with `arguments` in `session`, and return the reply text.

    `arguments` is an objective to set, or one of SUBCOMMANDS. It defaults to "status".
    """
    goals, subcommand = context.goals, arguments.lower() or "status"
    if subcommand not in SUBCOMMANDS:
        return await _start_goal(context, _parse_goal(context, arguments))
    if not (goal := goals.goal):
        if subcommand in ("pause", "resume"):
            raise BadInput(f"There is no goal to {subcommand}.")
        return f"There is no goal. Set one with `{USAGE}`."
    if subcommand == "status":
        return await _format_status(context, goal)
    require_owner(goal, context.sender)
    if subcommand != "clear" and goal.status == "completed":
        raise BadInput("The goal is completed. Set a new one.")
    if goals.is_goal_turn(session.turn):
        if subcommand == "resume":
            return "The goal is active already."
        session.stop_turn()
    if subcommand == "resume":
        context.require_model()
        goals.start_goal(goal)
    else:
        goals.stop_goal("paused", "", silent=True)
    if subcommand == "clear":
        goals.set_goal(None)
    await goals.wait_until_saved()
    return f"Goal {subcommand.removesuffix('e')}ed: {format_preview(goal.objective, 200)}"


def _parse_goal(context: SessionToolContext, arguments: str) -> Goal:
    """Parse the `arguments` of `/goal` into a Goal owned by the sender, or raise BadInput."""
    if len(arguments) > MAX_GOAL_CHARS:
        raise BadInput(
            f"The goal has {len(arguments):,} characters; the maximum is {MAX_GOAL_CHARS:,}. "
            "Put the details in a file."
        )
    options: dict[str, str] = {}
    for match in _OPTION.finditer(arguments):
        if (name := str(match.lastgroup)) in options:
            raise BadInput(f"Give --{name} once.")
        options[name] = match[name].strip()
    budget, verify = options.get("budget"), options.get("verify")
    if budget is not None and not re.fullmatch("0*[1-9][0-9]{0,14}", budget):
        raise BadInput(
            f"--budget must be a positive whole number of tokens, not {format_preview(budget)!r}."
        )
    if verify and re.fullmatch(_QUOTED, verify):
        verify = verify[1:-1].strip()
    if verify == "":
        raise BadInput("--verify needs a command, such as `--verify pytest -q`.")
    if not (objective := _OPTION.sub("", arguments).strip()):
        raise BadInput(f"The objective comes first: `{USAGE}`.")
    # A mistyped subcommand must not become an objective and incur charges.
    word = objective.lower()
    if word.isalpha() and format_suggestion(word, (*SUBCOMMANDS, "stop", "cancel", "help", "list")):
        raise BadInput(f"Write `{USAGE}`, or `/goal` and one of: {', '.join(SUBCOMMANDS)}.")
    return Goal(
        id=f"{context.session_id}{generate_id()}",
        owner=context.sender,
        objective=objective,
        budget=int(budget) if budget else None,
        verify=verify,
    )


async def _start_goal(context: SessionToolContext, goal: Goal) -> str:
    """Activate `goal`, and return the reply text. Raise BadInput if a goal is already active."""
    context.require_model()
    goals = context.goals
    if goals.goal:
        require_owner(goals.goal, context.sender)
    if goals.active_goal:
        raise BadInput("A session has one goal, and one is active. `/goal clear` removes it.")
    goals.start_goal(goal)
    await goals.wait_until_saved()
    if goal.verify:
        return f"Goal set. It is complete only if this exits 0: `{goal.verify}`"
    return "Goal set. With no `--verify`, the model decides when it is complete."


async def _format_status(context: SessionToolContext, goal: Goal) -> str:
    """Return the status, awaited tasks and usage of `goal` as Markdown."""
    goals = context.goals
    lines = [f"Goal {goal.status}: {goal.objective}", ""]
    if goal.reason:
        lines.append(f"- {goal.reason}")
    awaited_tasks = [running_task.task for running_task in goals.list_awaited_tasks()]
    lines += [f"- Waiting for `{task.id}`: {task.description}" for task in awaited_tasks]
    return "\n".join([*lines, *await goals.format_progress(goal)])
