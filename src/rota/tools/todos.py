"""The tool that records a model's plan, which is stored only in the transcript."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rota.agent.tool import tool
from rota.tools.tool_context import ToolContext
from rota.tools.toolset import Toolset


class Todo(BaseModel):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


@tool("todo_write")
async def write_todos(
    context: ToolContext, todos: Annotated[list[Todo], Field(max_length=100)]
) -> str:
    """Write down the whole plan as it now stands."""
    status_markers = {"pending": " ", "in_progress": "~", "completed": "x"}
    return (
        "\n".join(f"[{status_markers[todo.status]}] {todo.content}" for todo in todos) or "(empty)"
    )


TOOLSET = Toolset([write_todos])
