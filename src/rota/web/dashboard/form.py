"""Converts a schedule's fields to form values, and back.

The form submits each field twice: its original value (`was.NAME`) and its edited value. Only fields
that differ are applied, so an edit preserves a URL's redacted credentials and concurrent changes to
other fields.
"""

from collections.abc import Mapping
from typing import Any

from rota.domain.spec import CADENCES, Spec
from rota.domain.spec_fields import describe_field


def format_value(value: object) -> str:
    """Return the field value `value` as form text, with one line for each item of a list."""
    if isinstance(value, list):
        return "\n".join(value) or "none"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def build_form_values(spec: Spec) -> dict[str, str]:
    """Return the form values for editing `spec`, each with its `was.NAME` copy."""
    fields = spec.dump_public_fields()
    form_values = {
        name: format_value(value) for name, value in fields.items() if name != "fire_immediately"
    }
    cadence = next(name for name in CADENCES if name in fields)
    return (
        {"cadence": cadence}
        | form_values
        | {f"was.{name}": text for name, text in form_values.items()}
    )


def parse_changes(form_values: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields that were changed in `form_values`. A cleared field maps to None."""
    unselected_cadences = set(CADENCES) - {form_values.get("cadence")}
    texts = {
        name: "" if name in unselected_cadences else form_values.get(name, "").strip()
        for name in Spec.model_fields
    }
    return {
        name: _parse_value(name, text) if text else None
        for name, text in texts.items()
        if text != form_values.get(f"was.{name}", "").strip()
    }


def _parse_value(name: str, text: str) -> object:
    if describe_field(name).kind == "list":  # one item per line
        return [] if text == "none" else [*filter(None, map(str.strip, text.split("\n")))]
    return text
