"""Exponential backoff: the delay before each retry of a failing operation."""

import random
from dataclasses import dataclass

_MAX_EXPONENT = 64  # a long outage must not overflow a float


@dataclass(frozen=True, kw_only=True)
class Backoff:
    initial_seconds: float
    max_seconds: float
    multiplier: int = 2
    jitter: float = 0  # the fraction by which a delay varies at random, in either direction

    def get_delay(self, failure_count: int) -> float:
        """Return the delay in seconds after `failure_count` (1 or more) consecutive failures."""
        growth: int = self.multiplier ** min(failure_count - 1, _MAX_EXPONENT)
        delay = min(self.initial_seconds * growth, self.max_seconds)
        return delay * random.uniform(1 - self.jitter, 1 + self.jitter) if self.jitter else delay
