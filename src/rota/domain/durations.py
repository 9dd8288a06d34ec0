"""Parsing and formatting of durations, such as 90s, 30m, 1h30m and 2 days."""

import re
from datetime import datetime, timedelta

from rota.common.errors import BadInput
from rota.common.text import format_count, format_preview

MAX_DURATION = timedelta(days=3650)
_SECONDS_BY_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_SECONDS_BY_SPELLING = {
    spelling: seconds
    for spellings, seconds in {
        "w week weeks": 604_800,
        "d day days": 86_400,
        "h hr hrs hour hours": 3_600,
        "m min mins minute minutes": 60,
        "s sec secs second seconds": 1,
    }.items()
    for spelling in spellings.split()
}
_TERM_PATTERN = re.compile(r"([0-9]{1,10}(?:\.[0-9]{1,6})?)\s*([a-z]+)\s*")


def parse_duration(text: str) -> timedelta:
    """Parse `text` into a duration, rounded to whole seconds.

    Raise BadInput if `text` is invalid or the duration exceeds MAX_DURATION.
    """
    normalized = text.strip().lower()
    terms = _TERM_PATTERN.findall(normalized) if len(normalized) <= 100 else []
    if (
        not terms
        or _TERM_PATTERN.sub("", normalized)
        or any(unit not in _SECONDS_BY_SPELLING for _, unit in terms)
    ):
        raise BadInput(
            f"{format_preview(text)!r} is not a duration. "
            "Give a number and a unit: 90s, 30m, 1h30m, 2d."
        )
    if len(terms) == 1 and text.strip().endswith("M"):
        raise BadInput(
            f"{format_preview(text)!r} could be minutes or months. "
            "Write m for minutes, or d for days."
        )
    seconds = sum(float(number) * _SECONDS_BY_SPELLING[unit] for number, unit in terms)
    if seconds > MAX_DURATION.total_seconds():
        raise BadInput(f"{format_preview(text)!r} exceeds the maximum duration of ten years.")
    return timedelta(seconds=round(seconds))


def _split_into_units(duration: timedelta) -> list[tuple[int, str]]:
    """Split `duration` into nonzero (count, unit) pairs, largest unit first.

    A zero duration returns the single pair (0, "second").
    """
    terms, remainder = [], round(duration.total_seconds())
    for unit, seconds in _SECONDS_BY_UNIT.items():
        number, remainder = divmod(remainder, seconds)
        if number:
            terms.append((number, unit))
    return terms or [(0, "second")]


def format_compact(duration: timedelta) -> str:
    """Format `duration` in the compact syntax of `parse_duration`, such as "1h30m"."""
    return "".join(f"{number}{unit[0]}" for number, unit in _split_into_units(duration))


def format_duration(duration: timedelta) -> str:
    """Format `duration` with full unit names, such as "1 hour 30 minutes"."""
    return " ".join(format_count(number, unit) for number, unit in _split_into_units(duration))


def format_approximate(duration: timedelta) -> str:
    """Format the magnitude of `duration` in its largest unit only, such as "1h"."""
    number, unit = _split_into_units(abs(duration))[0]
    return f"{number}{unit[0]}"


def format_relative(instant: datetime, now: datetime) -> str:
    """Format `instant` relative to `now`, such as "in 2h" or "5m ago"."""
    duration_text = format_approximate(instant - now)
    return f"in {duration_text}" if instant > now else f"{duration_text} ago"


def format_seconds(seconds: float) -> str:
    """Format `seconds` with one decimal below a minute ("1.5s"), and compactly otherwise."""
    return f"{seconds:.1f}s" if seconds < 60 else format_compact(timedelta(seconds=seconds))
