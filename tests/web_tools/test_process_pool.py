import asyncio
import subprocess
import sys

import psutil
import pytest

from rota.common.errors import ExecutionError
from rota.tools.web import process_pool
from rota.tools.web.process_pool import ProcessPool
from tests.harness import async_wait_until, wait_until

JOB_ARGUMENTS = {"url": "https://example.com/", "content_type": "text/plain", "charset": None}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_workers(parent_pid=None):
    """Return the running pool workers of process `parent_pid` (by default, this process)."""
    children = psutil.Process(parent_pid).children()
    return [
        process
        for process in children
        if is_alive(process) and "rota.tools.web.worker" in process.cmdline()
    ]


async def echo_text(pool, text):
    """Submit `text` to `pool` as an extraction job, and return the extracted text."""
    return (await pool.run_job("read", text.encode(), **JOB_ARGUMENTS))["text"]


async def test_workers_start_on_demand_up_to_pool_size_and_exit_when_idle(monkeypatch):
    pool = ProcessPool(2, "Reading")
    assert list_workers() == []
    texts = [f"page {number}" for number in range(20)]
    assert await asyncio.gather(*(echo_text(pool, text) for text in texts)) == texts
    started_workers = list_workers()
    assert len(started_workers) == 2

    monkeypatch.setattr(process_pool, "IDLE_TIMEOUT_SECONDS", 0)
    await asyncio.gather(echo_text(pool, "a"), echo_text(pool, "b"))
    await async_wait_until(lambda: not any(map(is_alive, started_workers)))


async def test_hung_worker_is_killed_and_dead_worker_is_replaced(monkeypatch):
    pool = ProcessPool(1, "Reading")
    await echo_text(pool, "first")
    [hung_worker] = list_workers()
    hung_worker.suspend()
    with (
        monkeypatch.context() as patch,
        pytest.raises(ExecutionError, match=r"timed out after 0\.1 seconds"),
    ):
        patch.setattr(process_pool, "TIMEOUT_SECONDS", 0.1)
        await echo_text(pool, "never")
    await async_wait_until(lambda: not is_alive(hung_worker))

    assert await echo_text(pool, "second") == "second"
    [killed_worker] = list_workers()
    killed_worker.kill()
    with pytest.raises(ExecutionError, match="crashed, or ran out of memory"):
        await echo_text(pool, "never")
    assert await echo_text(pool, "third") == "third"


async def test_worker_has_memory_limit_and_no_api_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    await echo_text(pool := ProcessPool(1, "Reading"), "page")
    [worker] = list_workers()
    assert "OPENAI_API_KEY" not in worker.environ()
    assert worker.rlimit(psutil.RLIMIT_DATA) == (2**30, 2**30)
    assert await echo_text(pool, "page") == "page"


def test_main_process_imports_no_parser_and_workers_exit_with_parent():
    script = f"""
import asyncio, sys
import rota.service
from rota.tools.web.process_pool import ProcessPool

async def main():
    await ProcessPool(1, "Reading").run_job("read", b"page", **{JOB_ARGUMENTS})
    heavy = {{"trafilatura", "lxml", "pypdf", "feedparser", "ddgs", "mcp"}}
    print(sorted(heavy & set(sys.modules)), flush=True)
    await asyncio.sleep(100)

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as rota:
        try:
            assert rota.stdout.readline() == b"[]\n"
            [worker] = list_workers(rota.pid)
            worker.suspend()  # simulates a hung worker, which cannot detect EOF on stdin
        finally:
            rota.kill()
    wait_until(lambda: not is_alive(worker))
