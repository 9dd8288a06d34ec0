"""The `rota hook` command."""

import click

from rota.cli.context import call_operation, get_settings, print_json
from rota.cli.options import json_flag, schedule_argument
lazy from rota import operations
lazy from rota.web.server import format_base_url


@click.command("hook")
@schedule_argument
@click.option("--rotate", is_flag=True, help="Replace the secret, invalidating the old one.")
@click.option("--remove", is_flag=True, help="Remove the webhook.")
@json_flag
def manage_webhook(name: str, rotate: bool, remove: bool, as_json: bool) -> None:
    """Create a webhook that triggers a schedule, and print its secret."""
    if rotate and remove:
        raise click.UsageError("Give --rotate or --remove, not both.")
    if remove:
        view = call_operation(operations.remove_webhook, name)
        return print_json(view) if as_json else click.echo(f"Removed the webhook of {view.name}.")
    webhook = call_operation(operations.create_webhook, name, rotate=rotate)
    if as_json:
        return print_json(webhook)
    settings = get_settings()
    base_url = (settings.public_url or format_base_url(settings.host, settings.port)).rstrip("/")
    click.echo(
        f"This triggers {webhook.schedule}. Keep the secret: it is not shown again.\n\n"
        f"curl {base_url}{webhook.path} \\\n"
        f"  -H 'Authorization: Bearer {webhook.secret}' \\\n"
        """  -d '{"hello": "world"}'"""
    )
