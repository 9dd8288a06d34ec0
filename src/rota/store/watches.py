"""In-process subscriptions to signals, with no lost wake-ups."""

import asyncio
from collections.abc import Iterable
from typing import Self
from weakref import WeakSet, WeakValueDictionary

from rota.common.clock import Clock


class Watch:
    """An infinite async iterator that yields immediately, then after each signal or `timeout`.

    The watch subscribes to `topics` before the first iteration, and resets before each iteration.
    Any number of signals that arrive while the loop's body runs therefore cause one more iteration.
    """

    def __init__(self, clock: Clock, topics: list[WeakSet[Watch]], timeout: float | None) -> None:
        self.timeout = timeout  # seconds; the loop's body may set it for the next wait
        self._clock = clock
        self._topics = topics  # strong references, which keep the topics registered
        self._signalled = asyncio.Event()
        self._signalled.set()
        for watches in topics:
            watches.add(self)

    @property
    def is_signalled(self) -> bool:
        """Return whether a signal has arrived since this iteration began."""
        return self._signalled.is_set()

    def wake(self) -> None:
        self._signalled.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Self:
        if self.timeout is None:
            await self._signalled.wait()
        else:
            await self._clock.sleep(self.timeout, self._signalled)
        self._signalled.clear()
        return self


class WatchRegistry:
    """A registry of watches by topic. References are weak, so exiting a loop removes its watch."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._topics: WeakValueDictionary[str, WeakSet[Watch]] = WeakValueDictionary()

    def create_watch(self, topics: Iterable[str], timeout: float | None) -> Watch:
        watch_sets = [self._topics.setdefault(topic, WeakSet()) for topic in topics]
        return Watch(self._clock, watch_sets, timeout)

    def wake_watches(self, topic: str) -> None:
        for watch in self._topics.get(topic, ()):
            watch.wake()
