"""The services that all runs and sessions of one process share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from rota.agent.model import ModelGateway
from rota.agent.tool import Tool
from rota.domain.authorization import Authorizer, OperatorAuthorizer
from rota.domain.destinations import find_user_scheme
from rota.domain.settings import Settings
from rota.sandbox.manager import SandboxManager
from rota.store.db import Database


@dataclass(frozen=True)
class Dependencies:
    settings: Settings
    db: Database
    worker_id: str
    models: ModelGateway
    http: aiohttp.ClientSession  # only for URLs that the operator configured
    chat_authorizers: Mapping[str, Authorizer]  # by scheme name
    sandboxes: SandboxManager
    tools: dict[str, Tool[Any]]  # by name; `rota.domain.tool_allowlists` controls access
    functions: dict[str, Tool[Any]] = field(default_factory=dict)  # from Rota(functions=…)

    def get_authorizer(self, user_id: str) -> Authorizer:
        """Return the authorizer of the chat platform of `user_id`, or else the operator's."""
        if scheme := find_user_scheme(user_id):
            return self.chat_authorizers[scheme.name]
        return OperatorAuthorizer(self.chat_authorizers)
