"""A toolset: the tools of one module, and the settings that they require."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rota.agent.tool import Tool
from rota.domain.settings import Settings


@dataclass(frozen=True)
class Toolset:
    """A group of `tools`, and a predicate for whether the settings enable them.

    All tools are declared even when unconfigured, so that every installation checks the same names
    against the allowlists.
    """

    tools: Sequence[Tool[Any]]
    is_configured: Callable[[Settings], bool] = lambda settings: True

    def get_tools(self, settings: Settings) -> dict[str, Tool[Any]]:
        """Return the tools by name, or no tools if `settings` does not configure this toolset."""
        return {tool.name: tool for tool in self.tools} if self.is_configured(settings) else {}
