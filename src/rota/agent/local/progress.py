"""The progress of preparing a local model, as the worker reports it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type Stage = Literal["install", "wait", "download", "convert", "load", "done"]


@dataclass(frozen=True)
class Progress:
    stage: Stage
    description: str
    completed_bytes: int = 0
    total_bytes: int = 0  # 0 if the stage has no measurable size

    @property
    def percent(self) -> int:
        return self.completed_bytes * 100 // max(self.total_bytes, 1)

    def __str__(self) -> str:
        if not self.total_bytes:
            return self.description
        return f"{self.description}: {self.percent}% of {format_bytes(self.total_bytes)}"


type ProgressCallback = Callable[[Progress], None]


def format_bytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
