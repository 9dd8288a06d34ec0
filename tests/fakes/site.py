"""A fake web site or webhook receiver."""

import inspect
import json
from dataclasses import dataclass

from aiohttp import web

from tests.fakes.server import LoopbackServer


@dataclass
class RecordedRequest:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class FakeSite(LoopbackServer):
    """A server that records requests and responds from `pages`, or else with "ok".

    `pages` maps a path to text, a status code, a response, or a function of the request.
    """

    def __init__(self):
        self.pages = {}
        self.requests = []

    async def handle_request(self, request):
        body = await request.read()
        self.requests.append(
            RecordedRequest(
                request.method, request.path, dict(request.query), dict(request.headers), body
            )
        )
        page = self.pages.get(request.path, "ok")
        page = page(request) if callable(page) else page
        page = await page if inspect.isawaitable(page) else page
        if isinstance(page, int):
            return web.Response(status=page)
        if isinstance(page, str):
            return web.Response(text=page, content_type="text/html" if "<html" in page else None)
        return page
