"""The context of the tools that a session's top-level agent calls."""

from dataclasses import dataclass

from rota.common.errors import BadInput
from rota.runs.runner import Runner
from rota.sessions.budgets import SessionBudgets
from rota.sessions.frontend import Frontend, Turn
from rota.sessions.goals import GoalController
from rota.tools.tool_context import ToolContext


@dataclass(frozen=True, kw_only=True)
class SessionToolContext(ToolContext):
    """A ToolContext with access to the session, for the session's top-level agent only."""

    session_id: str
    turn: Turn
    frontend: Frontend
    runner: Runner
    goals: GoalController
    budgets: SessionBudgets

    def require_model(self) -> None:
        """Raise BadInput if no model is configured.

        Only the slash commands that start agent work need a model.
        """
        if not self.dependencies.settings.model:
            raise BadInput(self.dependencies.settings.missing_model_message)
