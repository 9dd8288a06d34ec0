import json

import pytest

from rota.common.errors import BadInput
from rota.domain.mcp_config import load_servers
from rota.domain.settings import Settings


def write_and_load_config(entries, *names):
    """Write `entries` to mcp.json, and return the loaded servers for `names`."""
    settings = Settings()
    text = entries if isinstance(entries, str) else json.dumps({"mcpServers": entries})
    (settings.ensure_directory() / "mcp.json").write_text(text)
    return load_servers(names, settings)


def test_config_file_is_required_only_if_servers_are_named():
    assert load_servers([], Settings()) == []
    with pytest.raises(BadInput, match=r"cannot read .*mcp\.json"):
        load_servers(["tracker"], Settings())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("{", "is not JSON"),
        ("[]", 'should look like {"mcpServers"'),
        ({"trackers": {"command": "x"}}, "has no server 'tracker'. Did you mean 'trackers'?"),
        ({"tracker": {}}, 'exactly one of "command" and "url"'),
        ({"tracker": {"url": "ftp://token@x"}}, "url: The value is not an HTTP or HTTPS URL"),
        ({"tracker": {"command": "x", "args": "y"}}, "args: Input should be a valid list"),
        ({"tracker": {"command": "x", "disabled": True}}, 'The server has "disabled": true'),
        ({"tracker": {"command": "${NOT_SET}"}}, "needs NOT_SET, which is not in the environment"),
    ],
)
def test_invalid_config_error_names_cause(entries, message):
    with pytest.raises(BadInput) as error:
        write_and_load_config(entries, "tracker")
    assert message in str(error.value)


def test_variables_are_expanded_and_unused_entries_are_ignored(monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    monkeypatch.setenv("HOME", "/home/rota")
    entry = {"command": "${HOME}/x", "args": ["-k${TOKEN}", "${NOT_SET:-8}"], "autoApprove": []}
    [server] = write_and_load_config({"tracker": entry, "broken": {}}, "tracker", "tracker")
    assert (server.command, server.args) == ("/home/rota/x", ["-ksesame", "8"])
    assert server.secrets == ["sesame"]


def test_literal_key_in_config_is_treated_as_secret():
    env = {"GITHUB_TOKEN": "ghp_sesame", "LOG_LEVEL": "debug", "API_KEY": ""}
    entries = {
        "local": {"command": "x", "env": env},
        "remote": {"url": "https://example.com", "headers": {"Authorization": "Bearer sesame"}},
    }
    assert [server.secrets for server in write_and_load_config(entries, *entries)] == [
        ["ghp_sesame"],
        ["sesame"],
    ]


def test_add_with_unknown_server_saves_no_schedule(rota):
    write_and_load_config({"tracker": {"command": "x"}})
    error = rota.get_error_message(
        "add", "job", "--every", "1d", "--prompt", "Look.", "--mcp", "traker"
    )
    assert "has no server 'traker'. Did you mean 'tracker'?" in error
    assert rota.run_json("list") == []
