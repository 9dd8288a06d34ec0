import os

import pytest

from rota.slack.manifest import REPORTING_SCOPES
from tests.fakes.slack import APP_TOKEN, TOKEN

# Slack rejects a manifest that subscribes to an event without its scope.
SCOPE_BY_EVENT = {
    "app_mention": "app_mentions:read",
    "message.channels": "channels:history",
    "message.groups": "groups:history",
    "message.im": "im:history",
}


def test_manifest_options_select_socket_mode_http_or_reports_only(rota):
    manifest = rota.run_json("slack", "manifest")
    assert manifest["settings"]["socket_mode_enabled"]
    assert not manifest["features"]["app_home"]["messages_tab_read_only_enabled"]
    assert set(manifest["settings"]["event_subscriptions"]["bot_events"]) == {
        *SCOPE_BY_EVENT,
        "app_home_opened",
    }
    assert set(SCOPE_BY_EVENT.values()) <= set(manifest["oauth_config"]["scopes"]["bot"])

    for url in ("https://rota.example.com/", "https://rota.example.com/slack/events"):
        settings = rota.run_json("slack", "manifest", "--url", url)["settings"]
        assert not settings["socket_mode_enabled"]
        for section in ("event_subscriptions", "interactivity"):
            assert settings[section]["request_url"] == "https://rota.example.com/slack/events"
    assert "https://" in rota.get_error_message(
        "slack", "manifest", "--url", "http://rota.example.com"
    )

    manifest = rota.run_json("slack", "manifest", "--reports-only")
    assert "event_subscriptions" not in manifest["settings"]
    assert "channels:manage" not in manifest["oauth_config"]["scopes"]["bot"]


def run_doctor(rota, expected_exit_code):
    """Run `rota doctor`, check `expected_exit_code`, and return its Slack findings as text."""
    findings = rota.run_json("doctor", code=expected_exit_code)
    return " ".join(
        finding["detail"] for finding in findings if finding["check"] in ("slack", "assistant")
    )


def test_doctor_requires_only_scopes_of_configured_features(rota, slack):
    assert "receives no events" in run_doctor(rota, 0)
    os.environ["SLACK_APP_TOKEN"] = APP_TOKEN
    assert "set up for Socket Mode" in run_doctor(rota, 0)
    slack.scopes = set(REPORTING_SCOPES)
    assert "The scope reactions:write is missing" in run_doctor(rota, 1)
    del os.environ["SLACK_APP_TOKEN"]
    assert run_doctor(rota, 0) == "@rota in Test"


@pytest.mark.parametrize(
    ("environment", "expected_detail"),
    [
        ({"SLACK_BOT_TOKEN": "", "SLACK_APP_TOKEN": APP_TOKEN}, "SLACK_BOT_TOKEN is not set"),
        ({"SLACK_BOT_TOKEN": APP_TOKEN}, "starting xoxb-"),
        ({"SLACK_APP_TOKEN": TOKEN}, "SLACK_APP_TOKEN does not work (invalid_auth)"),
        ({"SLACK_SIGNING_SECRET": TOKEN}, "contains a token"),
        ({"ROTA_SLACK_ALLOW_CHANNEL": "#absent"}, "Cannot load the members of #absent"),
    ],
)
def test_doctor_reports_incomplete_slack_configuration(rota, slack, environment, expected_detail):
    os.environ.update(environment)
    assert expected_detail in run_doctor(rota, 1)


def test_admin_username_instead_of_member_id_is_rejected(rota):
    os.environ["ROTA_SLACK_ADMINS"] = "@alice"
    assert "'@alice' is not a member ID" in rota.get_error_message("doctor")
