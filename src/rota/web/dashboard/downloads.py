"""Serves the files of a report."""

from pathlib import PurePosixPath
from urllib.parse import quote

from aiohttp import web

from rota import operations
from rota.operations import Caller

IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
}


async def download_file(caller: Caller, request: web.Request) -> web.Response:
    """Return the report file in the path of `request` as an attachment.

    A model wrote the file, so it is never served as a page.
    """
    run_id, position = request.match_info["run"], int(request.match_info["position"])
    file = await operations.get_report_file(caller, run_id, position)
    name = PurePosixPath(file.name)
    headers = {
        "Content-Type": IMAGE_TYPES.get(name.suffix.lower(), "application/octet-stream"),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return web.Response(body=file.data, headers=headers)
