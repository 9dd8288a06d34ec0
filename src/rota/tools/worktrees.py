"""Git worktrees for subtasks. Git runs in the sandbox, because a model can modify a repository."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from rota.common.errors import BadInput, ExecutionError
from rota.sandbox.shell import Shell
from rota.tools.scripts import run_sandbox_script

# Prints the worktree's base commit, or nothing if the worktree already exists.
_ADD_WORKTREE_SCRIPT = (
    '[ -d "$1" ] || { git worktree add --quiet -b "$2" "$1" HEAD >&2 && git rev-parse HEAD; }'
)
# Ignored files count as changes: a new worktree has none, so they are the subtask's work.
_REMOVE_IF_UNCHANGED_SCRIPT = """
changes=$(cd "$1" && git status --porcelain --untracked-files=normal --ignored &&
  git rev-list -n 1 HEAD "$2" "^$3") && [ -z "$changes" ] &&
git worktree remove --force "$1" && { git update-ref -d "refs/heads/$2" || :; }
"""


@dataclass
class Worktree:
    """A worktree's path, and a message that says whether it was kept or removed."""

    path: str
    status_message: str


def _get_worktree_path(shell: Shell, name: str) -> str:
    sandbox = shell.sandbox
    project = sandbox.grants.project
    worktrees_directory = (
        project.worktrees_directory
        if project
        else f"{sandbox.get_inner_path(sandbox.workspace.home_directory)}/.worktrees"
    )
    return f"{worktrees_directory}/{name}"


async def require_repository(shell: Shell) -> None:
    """Raise BadInput unless the directory of `shell` is in a git repository with a commit."""
    try:
        await run_sandbox_script(shell, "git rev-parse --verify HEAD")
    except BadInput:
        raise BadInput(
            "isolation 'worktree' requires the working directory to be "
            "a git repository with a commit."
        ) from None


@asynccontextmanager
async def open_worktree(shell: Shell, name: str) -> AsyncIterator[Worktree]:
    """Create or reuse the git worktree `name` in the repository of `shell`, and yield it.

    On exit, a newly created worktree is removed if it has no changes.
    """
    path, branch = _get_worktree_path(shell, name), f"rota/{name}"
    worktree = Worktree(path, f"Its changes are in {path}, on the branch {branch}, unmerged.")
    base_commit = (
        (await run_sandbox_script(shell, _ADD_WORKTREE_SCRIPT, path, branch)).decode().strip()
    )
    try:
        yield worktree
    finally:
        if base_commit:
            with suppress(BadInput, ExecutionError):
                await run_sandbox_script(
                    shell, _REMOVE_IF_UNCHANGED_SCRIPT, path, branch, base_commit
                )
                worktree.status_message = "It changed nothing, so its worktree was removed."
