"""The result of one check of `rota doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The result of one diagnostic check. The field names are the keys of `rota doctor --json`."""

    check: str
    verdict: Literal["ok", "warn", "fail"]
    detail: str  # the message for the user
