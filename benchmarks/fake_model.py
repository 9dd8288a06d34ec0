"""The benchmarks' fake model: an OpenAI-compatible server that responds after a fixed delay."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

Json = dict[str, Any]
ToolCall = tuple[str, Json]
WORDS = [f"word{index} " for index in range(50)]


@dataclass
class FakeModel:
    """Responds to a job's first call with `tool`, and its second with `final_tool` or 50 words."""

    delay_seconds: float
    tool: ToolCall
    final_tool: ToolCall | None = None
    call_count: int = 0
    in_flight: int = 0
    peak_in_flight: int = 0
    max_request_bytes: int = 0
    tool_result: str = ""
    start_times: list[float] = field(default_factory=list)  # of each job's first call
    first_call_time: float | None = None
    last_reply_time: float | None = None
    finished_call_ids: set[str] = field(default_factory=set)  # a set, so a retry counts once

    def start_server(self, port: int = 0) -> str:
        """Listen on the loopback `port` in a daemon thread, and return the base URL."""
        app = web.Application()
        app.add_routes(
            [
                web.post("/v1/chat/completions", self.handle_chat_request),
                web.get("/v1/models", handle_models_request),
            ]
        )
        runner, loop = web.AppRunner(app, access_log=None), asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start())
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def handle_chat_request(self, request: web.Request) -> web.Response:
        raw_body = await request.read()
        body = json.loads(raw_body)
        results = [message for message in body["messages"] if message["role"] == "tool"]
        if not results:
            self.start_times.append(time.time())
        self.first_call_time = self.first_call_time or time.time()
        self.call_count += 1
        call_id = f"call{self.call_count}"
        self.max_request_bytes = max(self.max_request_bytes, len(raw_body))
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        await asyncio.sleep(self.delay_seconds)
        self.in_flight -= 1

        call = None  # a call that is neither a job's first nor its second gets plain text
        if body.get("tools") and not results:
            call = self.tool
        elif len(results) == 1:
            call = self.final_tool
            self.tool_result = str(results[0]["content"])
            self.last_reply_time = time.time()
            self.finished_call_ids.add(results[0]["tool_call_id"])
        return build_completion(call, call_id, stream=bool(body.get("stream")))


async def handle_models_request(_: web.Request) -> web.Response:
    model = {"id": "m", "object": "model", "context_length": 200_000}
    return web.json_response({"object": "list", "data": [model]})


def build_completion(call: ToolCall | None, call_id: str, *, stream: bool) -> web.Response:
    """Return a completion with `call`, or with 50 words if it is None.

    With `stream`, the text is split into 50 chunks, which are sent in one write.
    """
    message: Json = {"role": "assistant", "content": "".join(WORDS)}
    deltas = [message | {"content": word} for word in WORDS]
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        tool_call = {"index": 0, "id": call_id, "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [tool_call]}
        deltas = [message]
    envelope: Json = {"id": call_id, "created": 1, "model": "m", "object": "chat.completion"}
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}}
    final_choice: Json = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    if not stream:
        return web.json_response(
            envelope | usage | {"choices": [final_choice | {"message": message}]}
        )
    envelope["object"] = "chat.completion.chunk"
    chunks = [
        envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        for delta in deltas
    ]
    chunks.append(envelope | usage | {"choices": [final_choice | {"delta": {}}]})
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return web.Response(text=events + "data: [DONE]\n\n", content_type="text/event-stream")
