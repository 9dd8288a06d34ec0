import asyncio
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from rota import BadInput, Rota
from rota.domain.spec import Job
from tests.fakes.model import build_call_reply, build_report_reply
from tests.harness import ROOT
from tests.test_docs import extract_code_blocks


async def double_number(number: int) -> int:
    """Return twice `number`."""
    if number < 0:
        raise ValueError("too small")
    return 2 * number


def test_documented_example_runs_and_passes_mypy(model, rota, tmp_path):
    model.set_script(
        build_call_reply("open_tickets", team="payments"),
        lambda request: build_report_reply(request.results[0]),
    )
    (program := tmp_path / "example.py").write_text(
        extract_code_blocks(ROOT / "docs/python.md", "python")[0]
    )
    output = subprocess.check_output([sys.executable, program], text=True)
    assert 'success {"success": true, "result": ["payments: checkout is slow"]}' in output
    assert rota.run_json("show", "triage")["fields"]["functions"] == ["open_tickets"]
    subprocess.run([sys.executable, "-m", "mypy", program], check=True, cwd=ROOT)


async def test_schedule_methods_change_state_and_reject_invalid_input():
    async with Rota() as rota:
        created = await rota.add("job", every=timedelta(hours=2), message="Hi.", to=None)
        with pytest.raises(BadInput, match="not a cron expression"):
            await rota.edit("job", cron="soon")
        assert await rota.schedules() == [created]
        assert (await rota.edit("job", cron="0 9 * * *")).cron_expression == "0 9 * * *"
        states = [
            (await operation("job")).state for operation in (rota.pause, rota.resume, rota.cancel)
        ]
        assert states == ["paused", "active", "cancelled"]
        assert not (await rota.get(created.id)).enabled


@pytest.mark.parametrize("limit", [-1, "10"])
async def test_invalid_limit_is_rejected(limit):
    async with Rota() as rota:
        for list_items in (rota.schedules, rota.runs, rota.inbox):
            with pytest.raises(BadInput, match="`limit` must be a non-negative integer"):
                await list_items(limit=limit)


def test_traceback_omits_local_variables_when_logging_is_unconfigured(model):
    program = """
import os
from rota.common.logs import log

def fetch_tickets(key):
    raise RuntimeError("connection refused")

try:
    fetch_tickets(os.environ["OPENAI_API_KEY"])
except RuntimeError:
    log.exception("tool failed")
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "in fetch_tickets" in output
    assert os.environ["OPENAI_API_KEY"] not in output


async def test_embedded_server_executes_schedule_with_function_tool(model, slack):
    os.environ["ROTA_PORT"] = "0"
    calls = (
        build_call_reply("double_number", number="21")
        + build_call_reply("double_number", number=-1)
        + build_call_reply("double_number", number="x")
    )
    model.set_script(calls, build_report_reply("Done."))
    async with Rota(serve=True, functions=[double_number]) as rota, asyncio.timeout(60):
        await rota.add("job", every="1d", prompt="Work.", functions=["double_number"])
        queued = await rota.trigger("job")
        while not await rota.inbox():
            await asyncio.sleep(0.05)
        assert [(run.id, run.status) for run in await rota.runs("job")] == [(queued.id, "success")]
        assert (await rota.run(message="Hi.", to="slack:C0ENG")).run.delivery == "delivered"

    success_result, exception_result, validation_result = model.requests[1].results
    assert success_result == '{"success": true, "result": 42}'
    assert "ValueError: too small" in exception_result and "valid integer" in validation_result


async def test_function_tool_requires_grant(model):
    model.set_script(build_call_reply("double_number", number=1), build_report_reply("Done."))
    async with Rota(functions=[double_number]) as rota:
        await rota.run(prompt="Work.")
        result = await rota.run(prompt="Work.", functions=["triple_number"])
    assert "You have no tool 'double_number'" in model.requests[1].results[0]
    assert "this server has no 'triple_number'" in result.run.error
    assert Job(prompt="Work.", functions=["double_number"]).is_privileged


def test_function_with_reserved_name_or_no_json_schema_is_rejected():
    def skip(): ...  # collides with the name of a built-in tool
    def accept_untyped(value): ...
    def accept_lock(value: asyncio.Lock): ...

    for function, message in [
        (skip, "another name"),
        (accept_untyped, "annotation"),
        (accept_lock, "JSON"),
    ]:
        with pytest.raises(BadInput, match=message):
            Rota(functions=[function])
