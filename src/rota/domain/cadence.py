"""Cadences, which compute a schedule's slots from a cron expression, an interval or an instant."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from rota.domain import durations, timezones
from rota.domain.cron import Cron


class Cadence(ABC):
    @abstractmethod
    def get_next_slot(self, instant: datetime) -> datetime | None:
        """Return the slot after `instant`, or None if there is no later slot.

        `instant` is the previous slot or the schedule's creation time.
        """

    @abstractmethod
    def format_description(self) -> str:
        """Return an English description of the cadence, such as "Every 2 hours"."""

    @abstractmethod
    def get_latest_slot(self, slot: datetime, now: datetime) -> datetime:
        """Return the latest slot from `slot` to `now`, without visiting every slot in the range."""

    def iter_slots(self, first_slot: datetime | None) -> Iterator[datetime]:
        """Yield `first_slot` and every later slot. Yield nothing if `first_slot` is None."""
        slot = first_slot
        while slot:
            yield slot
            slot = self.get_next_slot(slot)


@dataclass(frozen=True)
class CronCadence(Cadence):
    cron: Cron
    timezone: str

    def get_next_slot(self, instant: datetime) -> datetime | None:
        return self.cron.get_next_fire(instant, ZoneInfo(self.timezone))

    def format_description(self) -> str:
        return f"{self.cron.format_description()} ({self.timezone})"

    def get_latest_slot(self, slot: datetime, now: datetime) -> datetime:
        upper_bound = now  # of a binary search: there is no slot in (upper_bound, now]
        while (next_slot := self.get_next_slot(slot)) and next_slot <= now:
            midpoint = next_slot + (upper_bound - next_slot) / 2
            probe = self.get_next_slot(midpoint)
            if probe and probe <= now:
                slot = probe
            else:
                slot, upper_bound = next_slot, midpoint
        return slot


@dataclass(frozen=True)
class IntervalCadence(Cadence):
    """A cadence with a fixed `interval`, measured from the previous slot to avoid drift."""

    interval: timedelta

    def get_next_slot(self, instant: datetime) -> datetime:
        return instant + self.interval

    def format_description(self) -> str:
        text = durations.format_duration(self.interval)
        return f"Every {text.removeprefix('1 ') if text.count(' ') == 1 else text}"

    def get_latest_slot(self, slot: datetime, now: datetime) -> datetime:
        return slot + (now - slot) // self.interval * self.interval


@dataclass(frozen=True)
class OneTimeCadence(Cadence):
    at: datetime
    timezone: str

    def get_next_slot(self, instant: datetime) -> datetime | None:
        return self.at if self.at > instant else None

    def format_description(self) -> str:
        return f"Once, on {timezones.format_local_time(self.at, self.timezone)}"

    def get_latest_slot(self, slot: datetime, now: datetime) -> datetime:
        return slot
