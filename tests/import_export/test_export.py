import os
import shutil
import subprocess

import pytest

from tests.fakes.postgres import _find_bin_directory
from tests.harness import ROOT

WEBHOOK_DESTINATION = "webhook:https://example.com/secret-path"
COMPARED_KEYS = ["name", "owner", "state", "fields"]


def list_schedule_rows(rota):
    return [[schedule[key] for key in COMPARED_KEYS] for schedule in rota.run_json("list")]


def test_export_applied_in_another_home_recreates_schedules(rota, tmp_path):
    rota("import", "gorkie", ROOT / "tests/data/gorkie.csv")
    rota(
        "add", "a b.c", "--every", "2h", "--prompt", 'Say """\\n\n[x]', "--to", WEBHOOK_DESTINATION
    )
    rota("add", "chat", "--in", "9d", "--command", "ls", "--command-origin", "chat")
    rota("pause", "chat")
    expected_rows = [row for row in list_schedule_rows(rota) if row[2] != "cancelled"]
    rota("export", path := tmp_path / "schedules.toml")

    assert path.stat().st_mode & 0o777 == 0o600
    assert rota("export").stdout == path.read_text()
    assert WEBHOOK_DESTINATION in path.read_text()
    assert {change["action"] for change in rota.run_json("apply", path)} == {"unchanged"}
    os.environ["ROTA_HOME"] = str(tmp_path / "other")
    rota("apply", path)
    assert list_schedule_rows(rota) == expected_rows
    assert expected_rows[0][3]["command_origin"] == "chat"


def test_apply_with_different_owner_is_rejected(rota, tmp_path):
    rota("add", "job", "--every", "1h", "--message", "Hi")
    (path := tmp_path / "s.toml").write_text(rota("export").stdout + 'owner = "U0BOB"\n')
    assert "belongs to a schedule of operator" in rota.get_error_message("apply", path)


@pytest.mark.parametrize("command", ["export", "backup"])
def test_existing_output_file_is_not_overwritten(rota, tmp_path, command):
    (path := tmp_path / "existing").write_text("original")
    assert "exists already" in rota.get_error_message(command, path)
    assert "Cannot write" in rota.get_error_message(command, tmp_path / "missing" / "file")
    assert path.read_text() == "original"


async def test_backup_with_running_worker_restores_all_data(engine, rota, tmp_path, request):
    os.environ["PATH"] += f":{_find_bin_directory()}"
    engine.add_schedule(message="Hello.")
    await engine.fire_schedule()
    expected_listings = [rota.run_json(listing) for listing in ("list", "runs", "inbox")]
    rota("backup", path := tmp_path / "backup")
    assert path.stat().st_mode & 0o777 == 0o600

    if engine.db.is_shared:
        url = os.environ["ROTA_DATABASE_URL"] = request.getfixturevalue(
            "postgres"
        ).create_database()
        subprocess.run(["pg_restore", "--no-owner", "--dbname", url, path], check=True)
    else:
        (home := tmp_path / "restored").mkdir()
        shutil.copy(path, home / "rota.db")
        os.environ["ROTA_HOME"] = str(home)
    assert [rota.run_json(listing) for listing in ("list", "runs", "inbox")] == expected_listings
    assert expected_listings[2][0]["content"] == "Hello."
