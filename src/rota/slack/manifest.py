"""The manifest of the Slack app, which each operator creates in their workspace.

Slack's rate limit for history is 50 times higher for an internal app than for a distributed one.
"""

from typing import Any

MAX_NAME_CHARS = 35
EVENTS_PATH = "/slack/events"  # receives both events and button actions

# The purpose of each OAuth scope. Reports need only a bot token.
REPORTING_SCOPES = {
    "chat:write": "post reports",
    "files:write": "attach files to reports",
    "im:write": "open a DM",
    "channels:read": "find a public channel and its members",
    "groups:read": "find a private channel and its members",
    "channels:history": "read a public channel, and check whether a post was delivered",
    "groups:history": "read a private channel, and check whether a post was delivered",
    "im:history": "read a DM, and check whether a post was delivered",
    "users:read": "look up a user's name, time zone and account type",
}
CHAT_SCOPES = {
    "app_mentions:read": "receive mentions",
    "files:read": "read attachments",
    "reactions:write": "react to messages",
    "channels:manage": "leave a public channel",
    "groups:write": "leave a private channel",
    "search:read.public": "search public channels",
}
SCOPES = REPORTING_SCOPES | CHAT_SCOPES
EVENTS = ("app_mention", "app_home_opened", "message.channels", "message.groups", "message.im")


def build_manifest(name: str, url: str | None = None, *, chat: bool = True) -> dict[str, Any]:
    """Return the manifest of an app called `name`, which only posts reports unless `chat` is set.

    Slack sends events to `url`. If `url` is None, Rota connects to Slack by Socket Mode.
    """
    url_setting = (
        {"request_url": url.rstrip("/").removesuffix(EVENTS_PATH) + EVENTS_PATH} if url else {}
    )
    event_settings = {
        "socket_mode_enabled": not url,
        "event_subscriptions": {"bot_events": list(EVENTS), **url_setting},
        "interactivity": {"is_enabled": True, **url_setting},
    }
    return {
        "display_information": {"name": name, "description": "Scheduled agents that report here"},
        "features": {
            "bot_user": {"display_name": name, "always_online": True},
            "app_home": {
                "home_tab_enabled": chat,
                "messages_tab_enabled": True,
                "messages_tab_read_only_enabled": not chat,
            },
        },
        "oauth_config": {"scopes": {"bot": list(SCOPES if chat else REPORTING_SCOPES)}},
        "settings": {"org_deploy_enabled": False, "token_rotation_enabled": False}
        | (event_settings if chat else {}),
    }
