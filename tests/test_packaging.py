"""Tests of an installation outside the checkout, which has only the packaged files."""

import os
import shlex
import subprocess
import urllib.request
import zipfile

import pytest

from tests.fakes.model import build_report_reply
from tests.fakes.weights import build_model_files
from tests.harness import ROOT, Server, wait_until


def run_command(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def run_uv(*arguments):
    return run_command(ROOT / "scripts/uv", "--quiet", *arguments)


def build_wheel(directory):
    run_uv("build", "--wheel", "--out-dir", directory)
    [wheel_path] = directory.glob("*.whl")
    tracked_files = run_command("git", "ls-files", cwd=ROOT / "src").split()
    assert set(tracked_files) <= set(zipfile.ZipFile(wheel_path).namelist())
    return wheel_path


def create_git_url(directory):
    """Commit the working tree to a new bare repository in `directory`, and return its URL."""
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run_command(*git, "init", "--quiet", "--bare", directory)
    git += [f"--git-dir={directory}", f"--work-tree={ROOT}"]
    run_command(*git, "add", "--all", cwd=ROOT)
    run_command(*git, "commit", "--quiet", "--no-gpg-sign", "--message=All")
    return f"git+file://{directory}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("build_package", [build_wheel, create_git_url])
def test_installation_outside_checkout_delivers_report_and_runs_local_model(
    build_package, tmp_path, model, slack
):
    venv, pins = tmp_path / "venv", tmp_path / "pins.txt"
    export_options = ["--frozen", "--no-dev", "--extra=local", "--no-emit-project", "--no-hashes"]
    run_uv("export", *export_options, "--output-file", pins)
    run_uv("venv", "--python", ROOT / ".venv/bin/python", venv)
    install = ["pip", "install", "--no-config", "--python", venv, "--constraint", pins]
    package = build_package(tmp_path / "package")
    run_uv(*install, package)

    model.set_script(build_report_reply("All is well."))
    rota = venv / "bin/rota"
    run_command(
        rota, "add", "brief", "--in", "5s", "--prompt", "Report.", "--to", "slack:C0ENG", cwd="/"
    )
    server = Server(tmp_path / "serve.log", [], {"ROTA_TOKEN": "t" * 20}, venv / "bin/python")
    try:
        server.wait_until_ready()
        assert [post["markdown"] for post in wait_until(slack.list_posts)] == ["All is well."]
        opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        with opener.open(f"{server.url}/sign-in", b"token=" + b"t" * 20) as overview:
            assert b">brief</a>" in overview.read()
        with opener.open(f"{server.url}/static/rota.css") as stylesheet:
            assert stylesheet.headers["Content-Type"] == "text/css"
    finally:
        server.kill()

    (model_directory := tmp_path / "model").mkdir()
    for name, content in build_model_files("From the local model.").items():
        (model_directory / name).write_bytes(content)
    command = [rota, "run", "--model", f"local:{model_directory}", "--tools", "none", "Report."]
    result = subprocess.run(command, cwd="/", text=True, capture_output=True)
    assert (result.returncode, "pip install '.[local]'" in result.stderr) == (2, True)

    # As under scripts/rota, the extra is installed at first use.
    arguments = map(str, [ROOT / "scripts/uv", *install, f"rota[local] @ {package}"])
    (installer := tmp_path / "installer").write_text(f"#!/bin/sh\n{shlex.join(arguments)}\n")
    installer.chmod(0o700)
    env = os.environ | {"ROTA_LOCAL_INSTALLER": str(installer)}
    assert "From the local model." in run_command(*command, cwd="/", env=env)


def test_bash_completes_commands_and_schedule_names(rota):
    rota("add", "morning-brief", "--every", "1d", "--message", "Hello.")
    script = """
        eval "$(rota completion bash)"
        COMP_WORDS=(rota tri) COMP_CWORD=1; _rota_completion rota
        COMP_WORDS=(rota trigger mor) COMP_CWORD=2; _rota_completion rota
        echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{ROOT}/.venv/bin:{os.environ['PATH']}"}
    assert run_command("bash", "-c", script, env=os.environ | path) == "trigger morning-brief\n"
