"""`auto`, and the README's first command."""

import os
import subprocess

import pytest
from huggingface_hub.constants import ENDPOINT as REAL_HUB_URL

from rota.agent.local.source import DEFAULT_REPOSITORY
from rota.domain.settings import Settings
from tests.fakes.model import build_text_reply
from tests.harness import ROOT, wait_until

QUICKSTART = ROOT / "examples/quickstart.toml"
SMALLEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def get_latest_subject():
    command = ["git", "log", "-1", "--no-merges", "--format=%s"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["local:"]),
        ({"ROTA_MODEL": "auto"}, ["local:"]),
        ({"ROTA_MODEL": "ollama:llama3.2"}, ["ollama:llama3.2"]),
        ({"OPENAI_API_KEY": "sk-test"}, ["openai:gpt-6.1-terra"]),
        ({"OPENAI_API_KEY": "sk-test", "ROTA_MODEL": "auto"}, ["openai:gpt-6.1-terra"]),
    ],
)
def test_auto_is_the_default_model_or_else_local(environment, expected):
    os.environ.update(environment)
    assert Settings.load().list_models("auto", "auto") == expected


def test_job_without_auto_never_uses_a_local_model(rota):
    assert "No model is set" in rota.get_error_message("run", "Greet me.")


async def test_quickstart_with_a_key_uses_the_default_model(engine, model, rota, hub):
    model.set_script(build_text_reply("Much has changed."))
    rota("apply", QUICKSTART)
    await engine.execute_due_runs()

    assert "Much has changed." in engine.read_inbox("report")
    assert get_latest_subject() in model.requests[0].user
    assert (model.requests[0].tools, hub.downloads) == ([], [])


def test_doctor_reports_pending_download_for_schedule_with_auto_model(rota):
    rota("apply", QUICKSTART)
    assert f"{DEFAULT_REPOSITORY} downloads to" in rota("doctor").stdout


def test_chat_offers_no_tools_to_default_local_model(rota, hub):
    hub.repositories[DEFAULT_REPOSITORY] = hub.repositories["acme/tiny"]
    assert "Hello." in rota("chat", "--model", "local:", "-p", "Greet me.").stdout
    [usage] = rota.run_json("usage")
    assert usage["tokens"] < 1_000  # the definitions of a chat's tools have over 5,000


@pytest.mark.timeout(600)
def test_quickstart_with_no_key_reports_from_a_real_local_model(rota, hub):
    """The default model is redirected to the smallest real one, a download of 270 MB."""
    hub.redirects[DEFAULT_REPOSITORY] = REAL_HUB_URL, SMALLEST_MODEL
    server = rota.start_server(QUICKSTART, ROTA_MAX_OUTPUT_TOKENS="30")
    wait_until(lambda: "The disk is" in server.output)
    wait_until(lambda: rota.run_json("runs", "commits")[0]["finishedAt"], timeout=500)

    [run] = rota.wait_for_runs("commits")
    assert (run["status"], run["delivery"], run["costUsd"]) == ("success", "delivered", 0)
    reply = rota.run_json("log", run["id"])["transcript"][-1]
    assert reply["model"] == "local:"
    assert len(reply["text"].split()) > 3
    assert f"Downloading {DEFAULT_REPOSITORY}: 0% of 269 MB" in server.output
