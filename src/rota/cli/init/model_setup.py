"""The step of `rota init` that chooses the default model and checks its key."""

import asyncio
import os
from dataclasses import dataclass

from rota.agent import providers
from rota.cli import formatting
from rota.cli.init.dialog import Dialog, validate_secret
from rota.cli.init.env_file import EnvFile
from rota.common.errors import BadInput
from rota.domain.settings import DEFAULT_MODELS, Settings
from rota.domain.spec import LOCAL_PREFIX
lazy from rota.agent.model_check import check_model

_DEFAULT_MODEL_BY_PROVIDER = {
    name.partition(":")[0]: name for name in (*DEFAULT_MODELS.values(), LOCAL_PREFIX)
}
_CHOICES = f"{', '.join(_DEFAULT_MODEL_BY_PROVIDER)}, or provider:name"


@dataclass(frozen=True)
class _Provider:
    key_variables: tuple[str, ...] = ()  # in the SDK's order of precedence
    url_variable: str | None = None
    is_key_optional: bool = False


_PROVIDERS = {
    "anthropic": _Provider(("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL"),
    "openai": _Provider(("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "openai-chat": _Provider(("OPENAI_API_KEY",), "OPENAI_BASE_URL", is_key_optional=True),
    "google": _Provider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "GOOGLE_GEMINI_BASE_URL"),
    "openrouter": _Provider(("OPENROUTER_API_KEY",), "OPENROUTER_BASE_URL"),
    "ollama": _Provider(url_variable="OLLAMA_BASE_URL"),
}


def set_up_model(
    dialog: Dialog, env_file: EnvFile, requested_model: str | None, piped_key: str | None
) -> str:
    """Select and check a model, save it with its key in `env_file`, and return its name."""
    current_model = Settings.load().model
    name = _expand_model_name(requested_model or _ask_model(dialog, current_model))
    provider = _PROVIDERS.get(name.partition(":")[0], _Provider())
    values = _get_key(dialog, name, provider, piped_key)
    if provider.url_variable:  # without it, the saved key would go to another server
        values[provider.url_variable] = os.environ.get(provider.url_variable, "")
    is_saved_as_auto = os.environ.get("ROTA_MODEL") == "auto" and name == current_model
    values["ROTA_MODEL"] = "auto" if is_saved_as_auto and not requested_model else name

    with env_file.save_after_check(values) as settings:
        if name.startswith(LOCAL_PREFIX):
            providers.load_model(name)
            dialog.report_success(f"{name} needs no key. Rota loads it at its first run.")
        else:
            with formatting.show_spinner(f"Checking {name}"):
                asyncio.run(check_model(name, settings))
            dialog.report_success(f"{name} answers.")
    return name


def _ask_model(dialog: Dialog, current_model: str | None) -> str:
    dialog.print_explanation(
        f"Choose a model: {_CHOICES}.\n"
        "local needs no key: Rota downloads a small model of several GB and runs it here."
    )
    return dialog.ask_text("Model", current_model or "")


def _expand_model_name(choice: str) -> str:
    """Return `choice` as provider:name. A provider alone means its default model."""
    if ":" in choice:
        return choice
    if name := _DEFAULT_MODEL_BY_PROVIDER.get(choice.lower()):
        return name
    raise BadInput(f"The model (--model) must be {_CHOICES}.")


def _get_key(
    dialog: Dialog, name: str, provider: _Provider, piped_key: str | None
) -> dict[str, str]:
    """Return the environment variable and API key for the model `name`, if it requires a key."""
    if not provider.key_variables:
        if piped_key is not None:
            raise BadInput(f"`rota init` takes no key for {name}. Omit --key-stdin.")
        return {}
    variable = next(filter(os.environ.get, provider.key_variables), provider.key_variables[-1])
    if piped_key is None:
        key = dialog.ask_secret(variable, "means none" if provider.is_key_optional else "")
    elif not (key := validate_secret(variable, piped_key)):
        raise BadInput("--key-stdin was passed, and stdin is empty.")
    if not (key or provider.is_key_optional):
        advice = "" if dialog.is_interactive else f" Export {variable}, or pass --key-stdin."
        raise BadInput(f"{name} needs a key.{advice}")
    return {variable: key}
