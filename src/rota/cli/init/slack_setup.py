"""The step of `rota init` that connects Slack."""

import asyncio
import json
from collections.abc import Collection

import aiohttp

from rota.cli import formatting
from rota.cli.init.dialog import Dialog
from rota.cli.init.env_file import EnvFile
from rota.common.errors import BadInput
from rota.domain.destinations import Destination
from rota.domain.diagnostics import Finding
from rota.domain.settings import Settings
from rota.slack import diagnostics
from rota.slack.manifest import build_manifest

_INSTRUCTIONS = """\
1. At https://api.slack.com/apps, create an app from the manifest above.
2. Under Install App, install it and copy its bot token (xoxb-…).
3. To chat with Rota too, create an app-level token (xapp-…) with the scope connections:write, \
under Basic Information."""


def set_up_slack(dialog: Dialog, env_file: EnvFile, *, is_requested: bool | None) -> list[Finding]:
    """Check and save Slack's tokens, and return the findings. If `is_requested` is None, ask."""
    has_token = bool(Settings.load().slack_bot_token)
    if is_requested is None:
        question = "Check or change Slack's tokens?" if has_token else "Connect Slack?"
        is_requested = dialog.request_confirmation(f"\n{question}", default=False)
    if not is_requested:
        return []
    if not has_token:
        dialog.print_explanation(f"\n{json.dumps(build_manifest('Rota'))}\n", soft_wrap=True)
        dialog.print_explanation(_INSTRUCTIONS)
    return dialog.retry_step(lambda: _save_tokens(dialog, env_file), on_skip=list)


def check_slack(settings: Settings, destinations: Collection[Destination] = ()) -> list[Finding]:
    """Return the findings of `rota doctor` for Slack's tokens and for `destinations`."""

    async def collect_findings() -> list[Finding]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=True) as http:
            return [item async for item in diagnostics.check_setup(settings, http, destinations)]

    with formatting.show_spinner("Checking Slack"):
        return asyncio.run(collect_findings())


def _save_tokens(dialog: Dialog, env_file: EnvFile) -> list[Finding]:
    if not (bot_token := dialog.ask_secret("SLACK_BOT_TOKEN")):
        raise BadInput("Slack needs SLACK_BOT_TOKEN. `rota slack manifest` prints the app for it.")
    app_token = dialog.ask_secret("SLACK_APP_TOKEN", "means reports only")
    tokens = {"SLACK_BOT_TOKEN": bot_token, "SLACK_APP_TOKEN": app_token}
    with env_file.save_after_check(tokens) as settings:
        findings = check_slack(settings)
        if failures := [finding.detail for finding in findings if finding.verdict == "fail"]:
            raise BadInput("\n".join([*failures, "The tokens were not saved."]))
        for finding in findings:
            show = dialog.report_success if finding.verdict == "ok" else dialog.print_warning
            show(f"{finding.check.capitalize()}: {finding.detail}")
    return findings
