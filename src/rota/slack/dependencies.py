"""The dependencies of the Slack assistant."""

from dataclasses import dataclass

from rota.slack.authorization import SlackAuthorizer
from rota.slack.client import SlackClient
from rota.tools.dependencies import Dependencies


@dataclass(frozen=True, kw_only=True)
class SlackDependencies(Dependencies):
    """The process's dependencies, plus those that only this package uses."""

    slack: SlackClient
    authorizer: SlackAuthorizer
