"""Parses `local:` model names, and checks that this installation can run them."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from rota.common.errors import BadInput
from rota.common.text import format_preview
from rota.domain.spec import LOCAL_PREFIX

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
INSTALLER_VARIABLE = "ROTA_LOCAL_INSTALLER"  # a program that installs the extra; see scripts/rota
_EXTRA_MODULES = ("xllamacpp", "huggingface_hub", "gguf")


def is_extra_installed() -> bool:
    return all(map(find_spec, _EXTRA_MODULES))


def parse_source(name: str) -> str:
    """Return the absolute path, or the `OWNER/NAME[/FILE]` on the hub, that `name` refers to."""
    source = name.removeprefix(LOCAL_PREFIX) or DEFAULT_REPOSITORY
    if source.startswith(("/", "~/")):
        return str(Path(source).expanduser())
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.+-]*)+", source):
        raise BadInput(
            f"{format_preview(name)!r} is not local:, local:OWNER/REPOSITORY "
            "or local:/absolute/path."
        )
    return source


def require_runnable(name: str) -> None:
    """Raise BadInput if the model `name` cannot run here. This sends no request to the hub."""
    source = parse_source(name)
    if source.startswith("/") and not os.access(source, os.R_OK):
        raise BadInput(f"The model {name} cannot be used. {source} is missing or unreadable.")
    if not (is_extra_installed() or os.environ.get(INSTALLER_VARIABLE)):
        raise BadInput(
            f"The model {name} needs Rota's 'local' extra. In Rota's checkout, run "
            "`uv tool install '.[local]'` or `pip install '.[local]'`."
        )


def get_entry_directory(source: str, cache_directory: Path) -> Path:
    return cache_directory / "models" / source.replace("/", "--")


def needs_download(name: str, cache_directory: Path) -> bool:
    source = parse_source(name)
    is_cached = (get_entry_directory(source, cache_directory) / "gguf").exists()
    return not (source.startswith("/") or is_cached)
