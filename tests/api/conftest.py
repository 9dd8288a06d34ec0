import os
from dataclasses import dataclass

import aiohttp
import pytest

TOKEN = "a-token-for-the-tests"


@dataclass
class ApiResponse:
    status: int
    body: object
    headers: object
    links: object


class ApiClient:
    """An HTTP client that sends the bearer token and parses JSON responses."""

    def __init__(self, url, session):
        self.url = url
        self.session = session

    async def __call__(self, method, path, token=TOKEN, headers=(), **options):
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
        async with self.session.request(
            method, self.url + path, headers=headers, **options
        ) as response:
            body = await (
                response.json() if response.content_type == "application/json" else response.text()
            )
            return ApiResponse(response.status, body, response.headers, response.links)

    async def request_ok(self, method, path, **options):
        """Send `method` to `path`, assert a status below 300, and return the response body.

        `options` are passed to `__call__`.
        """
        response = await self(method, path, **options)
        assert response.status < 300, response.body
        return response.body


@pytest.fixture
async def api(start_engine):
    """Yield a client of a server that has no background loops.

    Runs and deliveries happen only when the test drives `api.engine`.
    """
    os.environ.update(ROTA_TOKEN=TOKEN, ROTA_PORT="0")
    engine = await start_engine()
    async with engine.service.serve_http() as url, aiohttp.ClientSession() as session:
        client = ApiClient(url, session)
        client.engine = engine
        yield client
