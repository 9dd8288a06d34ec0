"""Deep research, in a real `rota research`."""

import asyncio
import json
import sys
import time

from aiohttp import web
from driver import RotaInstance, build_model_settings
from fake_model import FakeModel, ToolCall, build_completion

from scenarios import Measurements, register_scenario
from scenarios.web import SENTENCE, serve_page

RESEARCH_STEP_COUNT = 3  # model calls per researcher: fetch, claim and final reply


class FakeResearchModel(FakeModel):
    """A fake model for every research role. Each question is its researcher's delay in seconds."""

    def __init__(self, question_count: int, url: str) -> None:
        super().__init__(0, ("", {}))
        self.question_delays = [3 * (index + 1) for index in range(question_count)]
        self.url = url
        self.research_times: list[float] = []

    async def handle_chat_request(self, request: web.Request) -> web.Response:
        body = await request.json()
        self.call_count += 1
        tools = [tool["function"]["name"] for tool in body.get("tools", [])]
        call: ToolCall | None = None
        if "plan" in tools:
            call = "plan", {"questions": [*map(str, self.question_delays)]}
        elif "judge" in tools:
            call = "judge", {"supported": [1]}
        elif tools:
            prompt = next(
                message["content"] for message in body["messages"] if message["role"] == "user"
            )
            question = json.loads(prompt)["your question"]
            claim = {"statement": f"Fact {question}.", "quotation": SENTENCE, "url": self.url}
            steps = [("fetchUrl", {"url": self.url}), ("claim", claim), None]
            call = steps[sum(message["role"] == "tool" for message in body["messages"])]
            self.research_times.append(time.perf_counter())
            await asyncio.sleep(int(question) / RESEARCH_STEP_COUNT)
            self.research_times.append(time.perf_counter())
        return build_completion(call, f"call{self.call_count}", stream=False)


@register_scenario("research", 4)
def measure_research(rota: RotaInstance, question_count: int) -> Measurements:
    """Measure the research phase, against the model's time for its questions."""
    site, report_path = serve_page(10), rota.home / "report.md"
    model = FakeResearchModel(question_count, f"http://127.0.0.1:{site.server_port}/")
    rota.env |= build_model_settings(model.start_server())
    command_seconds = rota.run_command(
        "research", "What happened?", "--hosts", "127.0.0.1", "-o", report_path
    )
    site.shutdown()
    if report_path.read_text().count("[1]") != question_count:
        sys.exit(f"Not every question was answered:\n{report_path.read_text()}")
    phase_seconds = model.research_times[-1] - model.research_times[0]
    yield f"research phase, {question_count} questions", f"{phase_seconds:.1f} s"
    yield "the model's time for the slowest", f"{max(model.question_delays):.1f} s"
    yield "the model's time for all of them", f"{sum(model.question_delays):.1f} s"
    yield "the whole command", f"{command_seconds:.1f} s"
