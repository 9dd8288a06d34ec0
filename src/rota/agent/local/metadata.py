"""Reads a GGUF file's metadata. `gguf.GGUFReader` takes seconds to index the vocabulary."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from rota.common.errors import ExecutionError

_STRING, _ARRAY, _UINT32, _UINT64 = 8, 9, 4, 10
_SCALAR_FORMATS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the key-value pairs in the header of the GGUF file at `path`."""
    with path.open("rb") as file:
        try:
            magic, _version, _tensor_count, pair_count = struct.unpack("<4sIQQ", file.read(24))
            if magic == b"GGUF":
                return dict(_read_pair(file) for _ in range(pair_count))
        except struct.error, KeyError:
            pass
    raise ExecutionError(f"{path} is not a valid GGUF file.")


def _read_pair(file: BinaryIO) -> tuple[str, Any]:
    return _read_value(file, _STRING), _read_value(file, _read_value(file, _UINT32))


def _read_value(file: BinaryIO, value_type: int) -> Any:
    if value_type == _STRING:
        return file.read(_read_value(file, _UINT64)).decode(errors="replace")
    if value_type == _ARRAY:
        item_type, item_count = struct.unpack("<IQ", file.read(12))
        return [_read_value(file, item_type) for _ in range(item_count)]
    value_format = "<" + _SCALAR_FORMATS[value_type]
    return struct.unpack(value_format, file.read(struct.calcsize(value_format)))[0]
