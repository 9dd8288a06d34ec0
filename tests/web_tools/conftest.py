import json

import pytest

from rota import operations
from rota.domain.records import generate_id
from rota.store import transcripts
from tests.fakes.model import build_call_reply


@pytest.fixture
def database_backend(home):
    return "sqlite"


@pytest.fixture
def call_tools(start_engine, model):
    """Return a function that makes `calls` in one run with `fields` and returns the results."""

    async def call_tools(*calls, **fields):
        engine, name = await start_engine(), f"job-{generate_id()}"
        engine.add_schedule(name, prompt="Look.", **fields)
        model.set_script(*calls, build_call_reply("skip"))
        run = await engine.fire_schedule(name)
        engine.call_operation(operations.cancel_schedule, name)  # or it fires with the next call
        assert run.status == "quiet", engine.read(transcripts.list_entries, run.id)
        return [json.loads(result) for result in model.requests[-1].results]

    return call_tools
