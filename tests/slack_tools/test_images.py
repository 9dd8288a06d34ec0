import base64
import json
import os

import pytest
from aiohttp import web

from tests.fakes.model import FakeModel, build_call_reply, build_report_reply
from tests.harness import async_wait_until

PNG = b"\x89PNG\r\n\x1a\n\0picture"
USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"text_tokens": 0, "image_tokens": 0},
    "output_tokens": 1_000,
    "total_tokens": 1_000,
}


class FakeImageModel(FakeModel):
    """A fake server for OpenAI's image and chat APIs.

    The first image requests fail with the HTTP statuses in `error_statuses`.
    """

    def __init__(self):
        super().__init__()
        self.image_requests, self.error_statuses = [], []

    async def handle_request(self, request):
        if request.path != "/v1/images/generations":
            return await super().handle_request(request)
        self.image_requests.append(await request.json())
        if self.error_statuses:
            return web.json_response({"error": {"message": "No"}}, status=self.error_statuses.pop())
        data = [{"b64_json": base64.b64encode(PNG).decode()}]
        return web.json_response({"created": 1, "data": data, "usage": USAGE})


@pytest.fixture
def image_model(model):
    with FakeImageModel() as image_model:
        os.environ.update(
            ROTA_IMAGE_MODEL="openai:gpt-image-2", OPENAI_BASE_URL=f"{image_model.url}/v1"
        )
        yield image_model


async def run_tool_call(engine, model, tool_call, **fields):
    """Fire a schedule with `fields` in which `model` makes `tool_call`.

    Return the run and the tool result.
    """
    model.set_script(tool_call, build_report_reply("Here."))
    engine.add_schedule(prompt="Draw.", to="slack:C0ENG", **fields)
    return await engine.fire_schedule(), json.loads(model.requests[-1].results[0])


async def wait_for_shared_files(engine, slack, file_count):
    """Run the outbox of `engine` until `file_count` files are shared in `slack`.

    Return a (name prefix, data) pair for each file.
    """
    engine.clock.skips_sleeps = True
    async with engine.run_outbox():
        await async_wait_until(
            lambda: (
                engine.clock.advance_by(seconds=1) or len(slack.list_shared_files()) == file_count
            )
        )
    return [(name.rpartition("-")[0], data) for name, data, _ in slack.list_shared_files()]


async def test_generated_images_are_charged_and_attached_to_report_by_default(
    image_model, engine, slack
):
    tool_call = build_call_reply("generateImage", prompt="A red fox", n=2, aspectRatio="16:9")
    run, _ = await run_tool_call(engine, image_model, tool_call)
    assert [request["size"] for request in image_model.image_requests] == ["1280x720"] * 2
    assert run.cost_usd == pytest.approx(2 * 0.03 + 2 * 0.0006)
    assert await wait_for_shared_files(engine, slack, 2) == [("a-red-fox", PNG)] * 2


async def test_image_that_could_exceed_budget_is_not_generated(image_model, engine):
    run, result = await run_tool_call(
        engine, image_model, build_call_reply("generateImage", prompt="Fox", n=4), budget=0.28
    )
    assert len(image_model.image_requests) == len(result["files"]) == 2
    assert "could exceed the run's budget" in result["warning"]
    assert run.cost_usd < 0.28


@pytest.mark.parametrize(
    ("arguments", "expected_request_count", "expected_error"),
    [
        ({}, 1, "answered HTTP 500"),
        ({"size": "huge"}, 0, "must be WIDTHxHEIGHT, such as 1024x1024"),
        ({"aspectRatio": "7:1"}, 0, "7:1"),
    ],
)
async def test_failed_image_generation_is_not_retried_or_charged(
    image_model, engine, arguments, expected_request_count, expected_error
):
    image_model.error_statuses.append(500)
    run, result = await run_tool_call(
        engine, image_model, build_call_reply("generateImage", prompt="Fox", **arguments)
    )
    assert expected_error in result["error"]
    assert len(image_model.image_requests) == expected_request_count
    assert run.cost_usd == pytest.approx(0.0012)


async def test_mermaid_command_runs_in_sandbox(start_engine, model, slack):
    engine = await start_engine(mermaid_command=r"printf '\x89PNG\r\n\x1a\n%s ' $HOSTNAME; cat")
    await run_tool_call(
        engine,
        model,
        build_call_reply("mermaid", code="```mermaid\ngraph LR; a-->b\n```", title="Flow"),
    )
    assert await wait_for_shared_files(engine, slack, 1) == [
        ("flow", PNG[:8] + b"sandbox graph LR; a-->b")
    ]


async def test_mermaid_server_renders_diagram_and_syntax_error_reaches_model(
    start_engine, model, slack, site
):
    responses = [web.Response(body=PNG), web.Response(status=400, text="Syntax error in graph")]
    site.pages["/mermaid/png"] = lambda request: responses.pop()
    engine = await start_engine(mermaid_url=site.url)
    model.set_script(
        build_call_reply("mermaid", code="graph"),
        build_call_reply("mermaid", code="graph LR; a"),
        build_report_reply("Here."),
    )
    engine.add_schedule(prompt="Draw.", to="slack:C0ENG")
    await engine.fire_schedule()

    assert "Syntax error in graph" in model.requests[-1].results[0]
    assert site.requests[1].json() == {"diagram_source": "graph LR; a"}
    assert await wait_for_shared_files(engine, slack, 1) == [("diagram", PNG)]
