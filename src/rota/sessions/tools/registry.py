"""The toolsets that require a session."""

from rota.sessions.tools import (
    goal_tools,
    loop_tools,
    reply_suppression_tools,
    schedule_tools,
    workflow_tools,
)

SESSION_TOOLSETS = (
    schedule_tools.TOOLSET,
    goal_tools.TOOLSET,
    loop_tools.TOOLSET,
    workflow_tools.TOOLSET,
    reply_suppression_tools.TOOLSET,
)
