"""Reading an HTTP body of unknown size."""

import asyncio

from aiohttp import StreamReader


async def read_bounded_body(
    stream: StreamReader, max_bytes: int, size_error: Exception
) -> bytearray:
    """Read `stream` until EOF and return the body. Raise `size_error` if it exceeds `max_bytes`."""
    body = bytearray()
    async for chunk in stream.iter_chunked(2**16):
        body += chunk
        if len(body) > max_bytes:
            raise size_error
        await asyncio.sleep(0)  # compressed data can yield chunk after chunk without a wait
    return body
