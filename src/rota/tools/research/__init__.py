"""The `deep-research` workflow: plan, research in parallel, verify, write.

`phases` runs these steps, `roles` defines the agents, `evidence` checks claims against the fetched
pages, and `report` restricts citations to verified claims.
"""

from rota.tools.research.phases import run_research
from rota.tools.research.report import Report

__all__ = ["Report", "run_research"]
