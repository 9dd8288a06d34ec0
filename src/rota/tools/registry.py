"""Collects the tools of an installation, and checks them against the allowlists."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rota.agent.tool import Tool
from rota.domain import tool_allowlists
from rota.domain.settings import Settings
from rota.tools import commands, diagrams, files, images, reporting, subagents, task_control, todos
from rota.tools.toolset import Toolset
from rota.tools.web import toolset as web

CORE_TOOLSETS = (
    reporting.TOOLSET,
    commands.TOOLSET,
    task_control.TOOLSET,
    files.TOOLSET,
    todos.TOOLSET,
    subagents.TOOLSET,
    web.TOOLSET,
    images.TOOLSET,
    diagrams.TOOLSET,
)


def collect_tools(settings: Settings, toolsets: Sequence[Toolset]) -> dict[str, Tool[Any]]:
    """Return the tools of the `toolsets` that `settings` enables, keyed by name.

    Raise ValueError unless `toolsets` declare exactly the allowlisted names, each once. A mismatch
    would otherwise silently make a tool unavailable to every model.
    """
    counts = Counter(tool.name for toolset in toolsets for tool in toolset.tools)
    mismatches = {
        "declared more than once": {name for name, count in counts.items() if count > 1},
        "in a toolset but in no allowlist": counts.keys() - tool_allowlists.ALL_NAMES,
        "in an allowlist but in no toolset": tool_allowlists.ALL_NAMES - counts.keys(),
    }
    if errors := [f"{sorted(names)} {reason}" for reason, names in mismatches.items() if names]:
        raise ValueError(f"The toolsets and domain.tool_allowlists differ: {'; '.join(errors)}.")
    return {
        name: tool for toolset in toolsets for name, tool in toolset.get_tools(settings).items()
    }
