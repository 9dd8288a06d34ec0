"""The entry point of this package. Importing it loads neither Bolt nor Slack's SDK."""

from collections.abc import AsyncIterator, Collection

import aiohttp

from rota.common.clock import Clock
from rota.domain.destinations import Destination
from rota.domain.diagnostics import Finding
from rota.domain.settings import Settings
from rota.runs.runner import Runner
from rota.sessions.chat_platform import ChatListener, ChatPlatform
from rota.slack.authorization import SlackAuthorizer
from rota.slack.client import SlackClient
from rota.slack.dependencies import SlackDependencies
from rota.slack.history_tools import HistoryTools
from rota.slack.transport import SlackTransport
from rota.tools.dependencies import Dependencies
lazy from rota.slack import diagnostics
lazy from rota.slack.app import SlackApp


class SlackPlatform(ChatPlatform):
    scheme = "slack"
    authorizer: SlackAuthorizer

    def __init__(self, settings: Settings, http: aiohttp.ClientSession, clock: Clock) -> None:
        super().__init__(settings, http, clock)
        self._client = SlackClient(settings, http)
        self.transport = SlackTransport(settings, http, self._client)
        self.authorizer = SlackAuthorizer(self._client, settings, clock)
        self.toolsets = [HistoryTools(self._client, self.authorizer).create_toolset()]

    def create_listener(self, dependencies: Dependencies, runner: Runner) -> ChatListener | None:
        if not (self._settings.slack_app_token or self._settings.slack_signing_secret):
            return None
        dependencies = SlackDependencies(
            **vars(dependencies), slack=self._client, authorizer=self.authorizer
        )
        app = SlackApp(dependencies, runner)
        return ChatListener(app.dispatcher, app.run_socket_mode, app.build_routes())

    def check_setup(self, destinations: Collection[Destination]) -> AsyncIterator[Finding]:
        return diagnostics.check_setup(self._settings, self._http, destinations)
