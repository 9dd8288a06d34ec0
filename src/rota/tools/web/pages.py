"""Fetching of web pages as extracted text."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache

from rota.sandbox.network import NetworkPolicy
from rota.tools.web.http_client import download_url
from rota.tools.web.process_pool import ProcessPool

MAX_CONCURRENT_FETCHES = 32  # each can hold a whole download in memory


@dataclass(frozen=True)
class Page:
    url: str  # the final URL, after redirects
    status: int
    title: str
    text: str


async def fetch_page(url: str, policy: NetworkPolicy) -> Page:
    """Download `url` under `policy`, and return the page with unmasked text for any HTTP status."""
    semaphore, pool = _get_loop_resources(asyncio.get_running_loop())
    async with semaphore:
        download = await download_url(url, policy)
        final_url = str(download.url.with_user(None))
        extracted = await pool.run_job(
            "read",
            download.body,
            url=final_url,
            content_type=download.content_type,
            charset=download.charset,
        )
    return Page(final_url, download.status, extracted["title"], extracted["text"])


@lru_cache(1)
def _get_loop_resources(loop: asyncio.AbstractEventLoop) -> tuple[asyncio.Semaphore, ProcessPool]:
    """Return the fetch semaphore and the extraction process pool of `loop`."""
    return asyncio.Semaphore(MAX_CONCURRENT_FETCHES), ProcessPool(2, "Text extraction")
