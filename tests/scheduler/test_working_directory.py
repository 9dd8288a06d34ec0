"""The `working_directory` field of a job."""

import os
from pathlib import Path

import pytest

from rota import Rota

pytestmark = pytest.mark.usefixtures("project_directory")


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path)
    return directory


def test_path_in_schedule_file_is_relative_to_file_and_preserved_by_export(
    rota, project_directory, tmp_path
):
    (project_directory / "config").mkdir()
    (project_directory / "config/rota.toml").write_text(
        '[schedules.job]\nevery = "1h"\ncommand = "pwd"\nworking_directory = ".."\n'
    )
    rota("apply", "my project/config/rota.toml")
    rota("export", "exported.toml")

    os.environ["ROTA_HOME"] = str(tmp_path / "second-home")
    rota("apply", "exported.toml")
    assert rota.run_json("rehearse", "job")["report"] == str(project_directory)


def test_path_in_cli_option_is_relative_to_current_directory(rota, project_directory):
    run = rota.run_json("run", "--command", "pwd", "--working-directory", "my project")
    assert run["report"] == str(project_directory)


def test_tilde_expands_to_home_directory(rota, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    run = rota.run_json("run", "--command", "pwd", "--working-directory", "~/my project")
    assert run["report"] == str(tmp_path / "my project")


async def test_python_api_accepts_a_relative_path(project_directory):
    async with Rota() as api:
        result = await api.run(command="pwd", working_directory=Path("my project"))
        await api.add("job", every="1h", command="pwd")
        schedule = await api.edit("job", working_directory="my project")
    assert result.report == schedule.fields["working_directory"] == str(project_directory)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--command", "pwd", "--working-directory", "/missing"], "/missing does not exist"),
        (["--command", "pwd", "--working-directory", "/etc/passwd"], "not an accessible directory"),
        (["--command", "pwd", "--working-directory", "~other"], "not an absolute path"),
        (["--message", "Hello.", "--working-directory", "/"], "requires a command"),
        (["--command", "pwd", "--command-origin", "chat", "--working-directory", "/"], "the host"),
    ],
)
def test_unusable_working_directory_is_rejected(rota, options, expected):
    assert expected in rota.get_error_message("add", "job", "--every", "1h", *options)
    assert rota.run_json("list") == []


async def test_directory_deleted_after_saving_fails_the_run(engine, project_directory):
    engine.add_schedule(command="pwd", working_directory=str(project_directory))
    project_directory.rmdir()

    run = await engine.fire_schedule()

    assert run.status == "error"
    assert run.error.startswith(f"working_directory: {project_directory} does not exist")
