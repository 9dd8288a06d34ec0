"""Compare observed names with the snapshots in `released_names/`, which hold one name per line.

A name that is not in a snapshot is allowed. A name that is missing or changed fails the test.
Before a release, `ADD_RELEASED_NAMES=1 pytest tests/compatibility` adds the new names. It never
removes one: that is a breaking change, and is a manual edit.
"""

import json
import os
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("released_names")


def assert_released_names_exist(**names_by_snapshot):
    """Assert that each value of `names_by_snapshot` contains every name in its key's snapshot.

    If ADD_RELEASED_NAMES is set, also add the new names to the snapshot files.
    """
    missing = []
    for snapshot, names in names_by_snapshot.items():
        path, observed = SNAPSHOT_DIRECTORY / f"{snapshot}.json", set(names)
        released = set(json.loads(path.read_text()))
        if os.environ.get("ADD_RELEASED_NAMES"):
            path.write_text(json.dumps(sorted(released | observed), indent=2) + "\n")
        missing += [f"{path.name}: {name}" for name in sorted(released - observed)]
    assert not missing, "Released names are missing or changed:\n" + "\n".join(missing)


def list_key_paths(prefix, value, enum_keys=()):
    """Yield the path of every key in the JSON `value`, and the values of the `enum_keys`.

    Each path starts with `prefix`.
    """
    if isinstance(value, list):
        for element in value:
            yield from list_key_paths(f"{prefix}[]", element, enum_keys)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield f"{prefix}.{key}"
            if key in enum_keys:
                yield f"{prefix}.{key} = {member}"
            yield from list_key_paths(f"{prefix}.{key}", member, enum_keys)


def list_schema_names(prefix, schema, definitions=None):
    """Yield the properties, types, enum values and defaults of the JSON Schema `schema`.

    Each name starts with `prefix`. A reference into `definitions` is inlined, because its name is
    private. Any other reference is yielded by name.
    """
    definitions = schema.get("$defs", definitions or {})
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        if reference in definitions:
            yield from list_schema_names(prefix, definitions[reference], definitions)
        else:
            yield f"{prefix}: {reference}"
    if schema.get("type") not in (None, "null"):
        yield f"{prefix}: {schema['type']}"
    if schema.get("default") not in (None, [], {}):
        yield f"{prefix} default {schema['default']}"
    for value in [schema["const"]] if "const" in schema else schema.get("enum", ()):
        yield f"{prefix} = {value}"
    for alternative in schema.get("anyOf", ()):
        yield from list_schema_names(prefix, alternative, definitions)
    if "items" in schema:
        yield from list_schema_names(f"{prefix}[]", schema["items"], definitions)
    for name, member in schema.get("properties", {}).items():
        optional_mark = "" if name in schema.get("required", ()) else "?"
        yield from list_schema_names(f"{prefix}.{name}{optional_mark}", member, definitions)
