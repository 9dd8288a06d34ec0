"""Prompt templates, stored as Markdown files in this package."""

from functools import cache
from importlib.resources import files

from rota.domain.records import generate_id


@cache
def _load_template(package: str, name: str) -> str:
    return files(package).joinpath(f"{name}.md").read_text(encoding="utf-8").strip()


def render_prompt(name: str, /, *, package: str = __name__, **values: object) -> str:
    """Return the template `name`.md of `package`, formatted with `values`."""
    return _load_template(package, name).format(**values)


def quote_as_data(description: str, text: str) -> str:
    """Return `text` in a data block that is introduced by `description`.

    The delimiters contain a random id, so `text` cannot close the block.
    """
    return render_prompt("data", what=description, id=generate_id(), text=text)
