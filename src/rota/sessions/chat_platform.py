"""The interface of a chat platform's package, which `service` and `rota doctor` compose."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import aiohttp
lazy from aiohttp.web import RouteDef

from rota.common.clock import Clock
from rota.delivery.transport import Transport
from rota.domain.authorization import Authorizer
from rota.domain.destinations import Destination
from rota.domain.diagnostics import Finding
from rota.domain.settings import Settings
from rota.runs.runner import Runner
from rota.sessions.session_dispatcher import SessionDispatcher
from rota.tools.dependencies import Dependencies
from rota.tools.toolset import Toolset


@dataclass(frozen=True)
class ChatListener:
    """The components that a server runs to receive and answer a platform's messages."""

    dispatcher: SessionDispatcher[Any]
    receive_events: Callable[[], Awaitable[None]]  # a background loop; it may return at once
    routes: Sequence[RouteDef] = ()  # `/SCHEME/events` needs no sign-in: verify its signature


class ChatPlatform(ABC):
    """The base class of chat platforms.

    Every process instantiates each platform, configured or not, so import its SDK lazily.
    """

    scheme: ClassVar[str]  # its row in `domain.destinations.SCHEMES`
    transport: Transport
    authorizer: Authorizer
    toolsets: Sequence[Toolset] = ()  # for runs and all sessions; a frontend adds its own tools

    def __init__(self, settings: Settings, http: aiohttp.ClientSession, clock: Clock) -> None:
        self._settings = settings
        self._http = http

    @abstractmethod
    def create_listener(self, dependencies: Dependencies, runner: Runner) -> ChatListener | None:
        """Return a listener whose sessions use `dependencies` and `runner`, or None if disabled."""

    @abstractmethod
    def check_setup(self, destinations: Collection[Destination]) -> AsyncIterator[Finding]:
        """Yield diagnostic findings for the platform's settings and for `destinations`.

        `destinations` are the destinations of this scheme that active schedules use.
        """
