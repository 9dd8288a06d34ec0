"""A reader for table exports in JSON or CSV, including CSV that a spreadsheet saved."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from rota.common.errors import BadInput
from rota.operations.schedule_files import MAX_FILE_BYTES, read_text

Row = dict[str, str]  # keyed by the requested columns; a missing value is ""

_NULL_MARKERS = ("", "null", "\\n")
_MAX_HEADER_LINE = 50


def read_rows(path: Path, columns: Collection[str]) -> list[tuple[str, Row | BadInput]]:
    """Read `columns` from the JSON or CSV file at `path`, and return (location, row) pairs.

    A malformed row is returned as a BadInput. Raise BadInput if the file cannot be parsed.
    """
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or re.match(r'\s*(\[\s*[{\]]|\{\s*")', text)
    parse_rows = _parse_json_rows if is_json else _parse_csv_rows
    try:
        return list(parse_rows(text, {_normalize_heading(column): column for column in columns}))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"Cannot read {path} as {'JSON' if is_json else 'CSV'}: {error}") from None


def _normalize_heading(heading: str) -> str:
    """Return `heading` in lowercase, with only its letters and digits.

    For example, creator_user_id, creatorUserId and Creator User ID have the same result.
    """
    return re.sub(r"[\W_]", "", heading.lower())


def _normalize_cell(cell: object) -> str:
    """Return `cell` as stripped text with LF line endings, or "" if it is a null marker."""
    text = "" if cell is None else str(cell).strip()
    return "" if text.lower() in _NULL_MARKERS else text.replace("\r\n", "\n")


def _parse_json_rows(text: str, columns: dict[str, str]) -> Iterator[tuple[str, Row | BadInput]]:
    rows = json.loads(text, parse_float=str)  # a timestamp keeps all its digits
    if isinstance(rows, dict) and len(rows) == 1:  # database tools wrap it in {table_name: rows}
        [rows] = rows.values()
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("it should be an array with an object for each row.")
    for row_number, row in enumerate(rows, 1):
        cells = {_normalize_heading(heading): cell for heading, cell in row.items()}
        yield (
            f"row {row_number}",
            {name: _normalize_cell(cells.get(key)) for key, name in columns.items()},
        )


def _parse_csv_rows(text: str, columns: dict[str, str]) -> Iterator[tuple[str, Row | BadInput]]:
    lines = io.StringIO(text, newline="").readlines()
    delimiter, header_line, keys = _find_header(lines, columns)
    column_indexes = {name: keys.index(key) for key, name in columns.items()}
    csv.field_size_limit(MAX_FILE_BYTES)
    body = lines[header_line:]
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    location = f"line {header_line + 1}"
    try:
        for cells in reader:
            if not "".join(cells).strip() or list(map(_normalize_heading, cells)) == keys:
                pass  # a blank row, or a repeated header
            elif len(cells) <= max(column_indexes.values()) or "".join(cells[len(keys) :]).strip():
                yield (
                    location,
                    BadInput(f"The row has {len(cells)} cells; the header has {len(keys)}."),
                )
            else:
                yield (
                    location,
                    {name: _normalize_cell(cells[index]) for name, index in column_indexes.items()},
                )
            location = f"line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise ValueError(f"invalid quoting in the row at {location} ({error}).") from None


def _find_header(lines: list[str], columns: dict[str, str]) -> tuple[str, int, list[str]]:
    """Return the header's delimiter, line number and normalized headings.

    The header is the line of `lines` that names the most `columns`. Raise ValueError if a column is
    missing or duplicated.
    """
    candidates = [
        (delimiter, line_number, [_normalize_heading(heading) for heading in line.split(delimiter)])
        for line_number, line in enumerate(lines[:_MAX_HEADER_LINE], 1)
        for delimiter in ",;\t|"
    ]
    delimiter, line_number, keys = max(
        candidates, key=lambda candidate: len(columns.keys() & candidate[2]), default=(",", 0, [])
    )
    if missing := [name for key, name in columns.items() if key not in keys]:
        raise ValueError(f"it needs a header row with the columns {', '.join(missing)}.")
    if duplicates := [name for key, name in columns.items() if keys.count(key) > 1]:
        raise ValueError(f"the header has the column {duplicates[0]} twice.")
    return delimiter, line_number, keys
