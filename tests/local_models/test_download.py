"""Downloading, converting and caching a `local:` model."""

import asyncio
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.fakes.weights import build_model_files
from tests.harness import TIMEOUT_SECONDS, async_wait_until, wait_until

RUN_ARGUMENTS = ["run", "--tools", "none", "Greet me.", "--model"]
WEIGHTS = "model.safetensors"
CHUNK_BYTES = 10 * 2**20  # huggingface_hub writes this much at a time


def run_model(rota, model="local:acme/tiny", code=0):
    return rota.run_json(*RUN_ARGUMENTS, model, code=code)


def list_cached_files(tmp_path):
    paths = (tmp_path / "cache").rglob("*")
    return sorted(path.name for path in paths if path.is_file() and path.name != "lock")


@pytest.fixture
def wait_for_stall(hub, tmp_path):
    """Stall the download of `acme/tiny` after one chunk. Return a function that waits for that."""
    hub.repositories["acme/tiny"] = build_model_files(intermediate_size=2**15)
    hub.stall_offset = CHUNK_BYTES + 1

    def has_stalled():
        return any(path.stat().st_size >= CHUNK_BYTES for path in tmp_path.rglob(WEIGHTS))

    return lambda: wait_until(has_stalled)


@pytest.fixture
def start_run():
    processes = []

    def start_process(**options):
        command = [sys.executable, "-m", "rota", *RUN_ARGUMENTS, "local:acme/tiny"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, text=True, **(pipes | options)))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_model_is_converted_once_and_a_new_home_uses_it_offline(rota, hub, tmp_path):
    os.environ["ROTA_MODEL"] = "local:acme/tiny"
    assert "acme/tiny downloads to" in rota("doctor").stdout
    assert hub.downloads == []

    run = run_model(rota)
    assert (run["report"], run["costUsd"]) == ("Hello.", 0)
    assert list_cached_files(tmp_path) == ["model.gguf"]

    hub.repositories.clear()
    os.environ["ROTA_HOME"] = str(tmp_path / "second-home")
    assert run_model(rota)["report"] == "Hello."
    assert {"check": "model", "verdict": "ok", "detail": "local:acme/tiny"} in rota.run_json(
        "doctor"
    )


def test_directory_gguf_file_and_gguf_repository_are_sources(rota, hub, tmp_path):
    (directory := tmp_path / "my model").mkdir()
    for name, content in (files := build_model_files("From disk.")).items():
        (directory / name).write_bytes(content)
    assert run_model(rota, f"local:{directory}")["report"] == "From disk."
    assert {path.name for path in directory.iterdir()} == set(files)

    [gguf_path] = (tmp_path / "cache").rglob("*.gguf")
    assert run_model(rota, f"local:{gguf_path}")["report"] == "From disk."

    hub.repositories["acme/gguf"] = {
        "tiny-Q2_K.gguf": b"smaller",
        "tiny-Q4_K_M.gguf": gguf_path.read_bytes(),
        "mmproj-Q4_K_M.gguf": b"not a language model",
    }
    assert run_model(rota, "local:acme/gguf")["report"] == "From disk."
    assert hub.downloads == [("tiny-Q4_K_M.gguf", 0)]
    error = run_model(rota, "local:acme/gguf/tiny-Q2_K.gguf", code=1)["error"]
    assert error.endswith("tiny-Q2_K.gguf is not a valid GGUF file.")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_ends_the_download_and_the_next_run_resumes_it(
    rota, hub, start_run, wait_for_stall, signal_number
):
    process = start_run()
    wait_for_stall()
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal_number)

    assert "Traceback" not in process.communicate(timeout=TIMEOUT_SECONDS)[1]
    wait_until(lambda: children and not any(map(is_running, children)))

    hub.resume_event.set()
    result = rota(*RUN_ARGUMENTS, "local:acme/tiny")
    assert "Hello." in result.stdout
    assert "Downloading acme/tiny: 82% of 13 MB." in result.stderr
    assert hub.get_offsets(WEIGHTS) == [0, CHUNK_BYTES]


def test_concurrent_processes_download_once(hub, start_run, wait_for_stall):
    first = start_run()
    wait_for_stall()
    second = start_run()
    assert "Waiting for another Rota process" in second.stderr.readline()
    hub.resume_event.set()

    assert ["Hello." in process.communicate()[0] for process in (first, second)] == [True, True]
    assert hub.get_offsets(WEIGHTS) == [0]


def test_terminal_shows_a_progress_bar(start_run, wait_for_stall):
    controller, terminal = pty.openpty()
    start_run(stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(terminal)
    output = b""
    while b"10.5/12.7 MB" not in output:
        output += os.read(controller, 4096)
    os.close(controller)

    assert "━".encode() in output


async def test_download_and_queueing_count_against_no_timeout(start_engine, hub, wait_for_stall):
    engine = await start_engine(model_timeout="5s")
    for name in ("first", "second"):
        engine.add_schedule(
            name, prompt="Greet me.", tools=[], model="local:acme/tiny", timeout="5s"
        )
    engine.clock.advance_by(hours=1)
    work = asyncio.create_task(engine.execute_due_runs())
    await async_wait_until(lambda: hub.get_offsets(WEIGHTS))
    await asyncio.sleep(5.1)
    hub.resume_event.set()
    await work

    assert engine.read_inbox() == ["Hello.", "Hello."]


def test_unreachable_hub_is_reported(rota, hub):
    hub.stop()
    error = run_model(rota, code=1)["error"]
    hub.start()

    assert "The download from 127.0.0.1 failed (" in error and "`rota trigger NAME`" in error


def test_insufficient_memory_and_disk_are_reported_before_the_download(rota, hub):
    hub.metadata_overrides[WEIGHTS] = {"size": 10**15}

    error = run_model(rota, code=1)["error"]

    assert "It needs about 310,001.8 GB of memory, and" in error
    assert "It needs 1,310,000.0 GB of disk space in" in error
    assert hub.get_offsets(WEIGHTS) == []


def test_unsupported_architecture_is_rejected_before_the_download(rota, hub):
    hub.repositories["acme/tiny"] = build_model_files(model_type="mamba")

    error = run_model(rota, code=1)["error"]

    assert "its model_type is 'mamba'" in error and "Use a GGUF repository" in error
    assert hub.get_offsets(WEIGHTS) == []


def test_file_with_a_wrong_checksum_is_deleted(rota, hub, tmp_path):
    hub.metadata_overrides[WEIGHTS] = {"lfs": {"size": 1, "sha256": "0" * 64, "pointerSize": 134}}

    assert f"The SHA-256 of {WEIGHTS} differs" in run_model(rota, code=1)["error"]
    assert WEIGHTS not in list_cached_files(tmp_path)
