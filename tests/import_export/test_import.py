import csv
import io
import json
import re

import pytest

from tests.harness import ROOT

CLEAN_CSV = (ROOT / "tests/data/gorkie.csv").read_text(encoding="utf-8")
HEADER, *ROWS = csv.reader(io.StringIO(CLEAN_CSV))
COMPARED_KEYS = [
    "id",
    "owner",
    "enabled",
    "cronExpression",
    "timezone",
    "destinationId",
    "threadTs",
]
EXPECTED_TASKS = [
    ["ghi-789", "U0ALICE", False, "0,30 * * * *", "UTC", "C0GENERAL", "1234567890.123450"],
    ["def-456", "U0BOB", True, "0 8 * * *", "Europe/Zurich", "U0BOB", None],
    ["abc-123", "U0ALICE", True, "0 9 * * 1-5", "America/Los_Angeles", "C0ENG", None],
]


def format_csv(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


def build_json_rows(format_heading=str):
    def parse_cell(text):
        return {"true": True, "false": False, "": None}.get(text, text)

    return [
        {format_heading(name): parse_cell(text) for name, text in zip(HEADER, row, strict=True)}
        for row in ROWS
    ]


def convert_to_camel_case(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


GERMAN_ROWS = [
    [{"true": "WAHR", "false": "FALSCH"}.get(cell, cell) for cell in row] for row in ROWS
]
EXPORT_VARIANTS = {
    "clean": CLEAN_CSV,
    "german spreadsheet": "\ufeff"
    + format_csv([["Aufgaben", ""], [], HEADER, *GERMAN_ROWS, [""] * 12], delimiter=";").replace(
        "0.1", "0,1"
    ),
    "postgres": CLEAN_CSV.replace("true", "t").replace("false", "f").replace(",,", ",NULL,"),
    "tabs and titles": format_csv(
        [[heading.replace("_", " ").title() for heading in HEADER], *ROWS], delimiter="\t"
    ),
    "no optional columns": format_csv(row[:9] for row in [HEADER, *ROWS]),
    "json": json.dumps(build_json_rows()),
    "json from a database tool": json.dumps(
        {"scheduled_tasks": build_json_rows(convert_to_camel_case)}
    ).replace('"1234567890.123450"', "1234567890.123450"),
}


@pytest.fixture
def write_export(tmp_path):
    def write_content(content):
        (path := tmp_path / "export").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write_content


@pytest.mark.parametrize("variant", EXPORT_VARIANTS)
def test_every_export_variant_imports_same_tasks(rota, write_export, variant):
    rota("import", "gorkie", write_export(EXPORT_VARIANTS[variant]))
    tasks = rota.run_json("list")
    assert [[task[key] for key in COMPARED_KEYS] for task in tasks] == EXPECTED_TASKS
    assert tasks[1]["prompt"] == 'Find the news; say "what\'s new"\nin Zürich'


def test_repeated_import_leaves_edited_tasks_unchanged(rota, write_export, database_backend):
    rota("import", "gorkie", write_export(CLEAN_CSV), "--dry-run")
    assert rota.run_json("list") == []
    rota("import", "gorkie", write_export(CLEAN_CSV))
    rota("cancel", "abc-123")
    expected_tasks = rota.run_json("list")
    assert {
        change["action"] for change in rota.run_json("import", "gorkie", write_export(CLEAN_CSV))
    } == {"unchanged"}
    assert rota.run_json("list") == expected_tasks


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,30 * * * *", "61 * * * *", "line 5: cron: '61 * * * *' has a bad minute"),
        ("Europe/Zurich", "Europe/Zurik", "line 3: 'Europe/Zurik'"),
        ("false", "maybe", "line 5: enabled is 'maybe'"),
        ("1234567890.123450", "1234567890.12345", "line 5: thread_ts is '1234567890.12345'"),
        ("1234567890.123450", "1.23E+09", "A spreadsheet drops digits"),
        ("def-456", "abc-123", "line 3: An earlier, different row has the id abc-123"),
        ("ghi-789", "../x", "line 5: id is '../x'"),
        ('"0,30 * * * *"', "0,30 * * * *", "line 5: The row has 13 cells; the header has 12"),
        ('"0,30 * * * *"', '"0,30 * * * *', "invalid quoting in the row at line 5"),
        ("timezone", "zone", "needs a header row with the columns timezone"),
    ],
)
def test_invalid_row_is_reported_and_nothing_is_imported(rota, write_export, old, new, message):
    assert message in rota.get_error_message(
        "import", "gorkie", write_export(CLEAN_CSV.replace(old, new))
    )
    assert rota.run_json("list") == []


def test_non_utf8_export_is_rejected(rota, write_export):
    assert "Save it as UTF-8" in rota.get_error_message(
        "import", "gorkie", write_export(CLEAN_CSV.encode("cp1252"))
    )


def test_day_fields_with_different_gorkie_semantics_warn_with_edit_command(rota, write_export):
    result = rota("import", "gorkie", write_export(CLEAN_CSV.replace("0 9 * * 1-5", "0 9 */2 * 1")))
    [warning] = result.stderr.splitlines()
    assert warning.endswith("rota edit abc-123 --cron '0 9 1-31/2 * 1'")
