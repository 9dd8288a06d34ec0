"""Fuzz tests of the API. The server has no scheduler, queue or outbox, so nothing is sent."""

import asyncio
import sys

from rota.domain.spec import Spec
from tests.api.conftest import TOKEN

SCHEMATHESIS_CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"
MALFORMED_VALUES = [
    *("", " ", "\0", "a:\0", "/\0", "\ud800", "a" * 200_000, "9" * 5_000 + "s", "0001-01-01T00:00"),
    *("9999-12-31T23:59:59-23:59", "99999999d", "../x", "http://[", "webhook:http://[", "²", "²s"),
    *(True, -1, 2**63, 10**400, 1e308, {"a": {}}, [], [None], [[]], ["\0"], ["~/\0"], ["["]),
]


async def test_schemathesis_finds_no_server_error_or_undocumented_response(api, tmp_path):
    api.engine.add_schedule(message="Hello.")
    run = await api.engine.fire_schedule()
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.schedule" = "job"\n"path.run" = "{run.id}"\n'
    )
    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/api/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--checks", SCHEMATHESIS_CHECKS),
        *("--phases", "examples,fuzzing", "--seed", "1", "--max-examples", "15"),
        *("--generation-database", "none", "--suppress-health-check", "all"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await fuzzer.communicate()
    assert fuzzer.returncode == 0, output.decode()


async def test_malformed_field_value_is_rejected_or_stored_readably(api):
    api.engine.add_schedule(prompt="Say hello.")
    for field in Spec.model_fields:
        for value in MALFORMED_VALUES:
            response = await api("PATCH", "/api/schedules/job", json={field: value})
            assert response.status in (200, 400), (field, value)
            if response.status == 200:
                assert response.body["lastError"] is None, (field, value)
