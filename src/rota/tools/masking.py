"""Masking of secrets in external tool results, before JSON escaping can prevent a match."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, quote_plus

from rota.common.errors import BadInput, ExecutionError, PermissionDeniedError
from rota.common.text import mask_secrets, strip_controls

Mask = Callable[[str], str]


def build_mask(*secrets: str) -> Mask:
    """Return a function that masks `secrets`, including their JSON and URL encodings."""
    encodings = {
        encoding
        for secret in secrets
        for encoding in (
            *(secret, quote(secret), quote(secret, safe=""), quote_plus(secret)),
            *(json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]),
        )
    }
    return lambda text: mask_secrets(text, encodings)


def mask_json(value: Any, mask: Mask) -> Any:
    """Return a copy of the JSON `value` with `mask` applied to every string and key."""
    match value:
        case str():
            return mask(value)
        case list():
            return [mask_json(item, mask) for item in value]
        case dict():
            return {mask(key): mask_json(item, mask) for key, item in value.items()}
    return value


@contextmanager
def mask_errors(mask: Mask) -> Iterator[None]:
    """Re-raise a BadInput or ExecutionError from the context with `mask` applied to its message."""
    try:
        yield
    except (BadInput, ExecutionError) as error:
        error_type = next(
            error_type
            for error_type in (PermissionDeniedError, BadInput, ExecutionError)
            if isinstance(error, error_type)
        )
        raise error_type(strip_controls(mask(str(error)))) from None
