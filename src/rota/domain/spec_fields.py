"""Descriptions of the fields of `Spec`, from which frontends build their options and forms."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter

from rota.domain.destinations import Destination, format_destination_examples
from rota.domain.spec import Spec

type FieldKind = Literal["list", "flag", "duration", "number", "instant", "destination", "text"]

_KINDS: dict[object, FieldKind] = {
    list: "list",
    bool: "flag",
    timedelta: "duration",
    int: "number",
    float: "number",
    datetime: "instant",
    Destination: "destination",
}


@dataclass(frozen=True)
class FieldInfo:
    name: str
    kind: FieldKind
    help: str
    choices: tuple[str, ...]

    @property
    def default(self) -> object:
        """The default value in its JSON form."""
        field = Spec.model_fields[self.name]
        return TypeAdapter(field.rebuild_annotation()).dump_python(field.default, mode="json")


@cache
def describe_field(name: str) -> FieldInfo:
    """Return the kind, help text and choices of the `Spec` field `name`."""
    field = Spec.model_fields[name]
    types = list(_walk_annotation(field.annotation))
    origins = [get_origin(type_) or type_ for type_ in types]
    kind = _KINDS.get(next((origin for origin in _KINDS if origin in origins), None), "text")
    choices = [
        value for type_ in types if get_origin(type_) is Literal for value in get_args(type_)
    ]
    help = str(field.description)
    if kind == "destination":
        help += f" Use {format_destination_examples()}."
    return FieldInfo(name, kind, help, tuple(choices))


def _walk_annotation(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and, recursively, its type arguments."""
    yield annotation
    for argument in get_args(annotation):
        yield from _walk_annotation(argument)
