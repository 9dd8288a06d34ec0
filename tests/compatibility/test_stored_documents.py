"""Released JSON documents, with every field set to a value that is not its default.

Pydantic ignores an unknown key and uses the default of a missing field, so without a round trip
a renamed field would lose stored data and raise no error.
"""

import json
from pathlib import Path

import pytest

from rota import Rota
from rota.domain.spec import Spec
from rota.domain.transcript_entries import ENTRY_ADAPTER
from tests.compatibility.database import execute_sql

DOCUMENTS = json.loads(Path(__file__).with_name("stored_documents.json").read_text())


def list_orders() -> str:
    """List the orders."""
    return "2 orders"


@pytest.mark.parametrize("document", DOCUMENTS["entries"], ids=lambda document: document["kind"])
def test_released_transcript_entry_round_trips_unchanged(document):
    dumped = json.loads(ENTRY_ADAPTER.validate_json(json.dumps(document)).model_dump_json())
    assert {key: dumped.get(key) for key in document} == document


@pytest.mark.parametrize("document", DOCUMENTS["specs"])
def test_released_spec_round_trips_unchanged(document):
    dumped = json.loads(Spec.model_validate_json(json.dumps(document)).model_dump_json())
    assert {key: dumped.get(key) for key in document} == document


async def test_released_keywords_of_add_are_stored_under_the_same_keys(
    home, model, slack, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "a-secret-value")
    home.mkdir()
    (home / "mcp.json").write_text('{"mcpServers": {"tracker": {"command": "true"}}}')
    async with Rota(functions=[list_orders]) as api:
        for index, document in enumerate(DOCUMENTS["specs"]):
            await api.add(f"job-{index}", **document)
    rows = execute_sql(home, "SELECT spec_json FROM schedules ORDER BY name")
    assert [json.loads(spec_json) for [spec_json] in rows] == DOCUMENTS["specs"]
