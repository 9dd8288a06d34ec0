"""The Slack checks of `rota doctor`."""

from collections.abc import AsyncIterator, Collection

import aiohttp

from rota.common.errors import BadInput
from rota.delivery.transport import PermanentError, RetryableError
from rota.domain.destinations import Destination
from rota.domain.diagnostics import Finding
from rota.domain.settings import Settings
from rota.slack.client import SlackClient
from rota.slack.manifest import EVENTS_PATH, REPORTING_SCOPES, SCOPES

MAX_CHECKED_CHANNELS = 25  # to stay within Slack's rate limits


async def check_setup(
    settings: Settings, http: aiohttp.ClientSession, destinations: Collection[Destination]
) -> AsyncIterator[Finding]:
    """Yield findings on the Slack tokens in `settings`, the scopes and access to `destinations`."""
    client = SlackClient(settings, http)
    is_assistant_enabled = settings.slack_app_token or settings.slack_signing_secret
    if not settings.slack_bot_token:
        failure_detail = (
            "SLACK_BOT_TOKEN is not set, and the assistant needs it. It is under Install App."
        )
        unconfigured_detail = "not set up. To start, see `rota slack manifest`."
        yield (
            Finding("slack", "fail", failure_detail)
            if is_assistant_enabled
            else Finding("slack", "ok", unconfigured_detail)
        )
        return
    if settings.slack_bot_token.get_secret_value().startswith(("xapp-", "xoxp-")):
        yield Finding("slack", "fail", "SLACK_BOT_TOKEN must be the bot's token, starting xoxb-.")
        return
    try:
        identity = await client.get_identity()
    except (PermanentError, RetryableError) as error:
        yield Finding("slack", "fail", f"{error}. Check SLACK_BOT_TOKEN and the network.")
        return
    yield Finding("slack", "ok", f"@{identity.get('user')} in {identity.get('team')}")
    granted_scopes = identity["scopes"] and identity["scopes"].replace(" ", "").split(",")
    for scope, purpose in (SCOPES if is_assistant_enabled else REPORTING_SCOPES).items():
        if granted_scopes and scope not in granted_scopes:
            fix = "Add it under OAuth & Permissions, and reinstall the app."
            yield Finding("slack", "fail", f"The scope {scope} is missing, to {purpose}. {fix}")
    if is_assistant_enabled:
        yield await _check_assistant(http, settings)
    elif granted_scopes and "app_mentions:read" in granted_scopes:
        fix = "Set SLACK_APP_TOKEN, or SLACK_SIGNING_SECRET for HTTP, to let it answer."
        yield Finding(
            "assistant", "warn", f"The app can post reports but receives no events. {fix}"
        )
    if allow_channel := settings.slack_allow_channel:
        yield await _check_allowlist(client, allow_channel)
    channels = {
        destination.without_thread for destination in destinations if destination.kind == "channel"
    }
    for channel in sorted(channels, key=str)[:MAX_CHECKED_CHANNELS]:
        try:
            await client.require_post_access(channel)
        except BadInput as error:
            yield Finding("slack", "fail", f"{error} Type /invite @{identity.get('user')} there.")


async def _check_assistant(http: aiohttp.ClientSession, settings: Settings) -> Finding:
    """Check the signing secret and the app token in `settings`, and return the finding."""
    secret = settings.slack_signing_secret
    if secret and secret.get_secret_value().startswith(("xox", "xapp-")):
        detail = "SLACK_SIGNING_SECRET contains a token. The secret is under Basic Information."
        return Finding("assistant", "fail", detail)
    if not (token := settings.slack_app_token):
        return Finding("assistant", "ok", f"set up for signed HTTP, at {EVENTS_PATH}")
    try:  # this only requests a URL, so it diverts no events from a running server
        app_client = SlackClient(settings.model_copy(update={"slack_bot_token": token}), http)
        await app_client.call_read_method("apps.connections.open")
    except (PermanentError, RetryableError) as error:
        fix = "It is an app-level token, starting xapp-, with the scope connections:write."
        return Finding("assistant", "fail", f"SLACK_APP_TOKEN does not work ({error}). {fix}")
    return Finding("assistant", "ok", "set up for Socket Mode")


async def _check_allowlist(client: SlackClient, allow_channel: str) -> Finding:
    """Check that `client` can list the members of `allow_channel`, and return the finding."""
    try:
        channel_id = await client.resolve_channel(Destination("slack", allow_channel))
        await client.call_read_method("conversations.members", channel=channel_id, limit=1)
    except (PermanentError, RetryableError) as error:
        error_message = (
            f"Cannot load the members of {allow_channel} ({error}), so new users are denied."
        )
        fix = "Invite the app there, or change ROTA_SLACK_ALLOW_CHANNEL."
        return Finding("assistant", "fail", f"{error_message} {fix}")
    return Finding("assistant", "ok", f"open to the members of {allow_channel}")
