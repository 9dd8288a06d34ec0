"""Downloads of the files that users share in Slack, into a session's sandbox."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import aiohttp
from yarl import URL

from rota.agent.prompts import quote_as_data
from rota.common.errors import BadInput, ExecutionError
from rota.common.http_body import read_bounded_body
from rota.domain.transcript_entries import Image
from rota.sandbox.manager import Sandbox
from rota.slack.client import Json
from rota.slack.dependencies import SlackDependencies

MAX_FILES_PER_TURN = 10
MAX_FILE_MIB = 25
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among model providers
_IMAGE_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_METADATA_FIELDS = ("id", "name", "mimetype", "size", "url_private")
_DOWNLOAD_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10)


def extract_file_metadata(message: Json) -> list[Json]:
    """Return the `_METADATA_FIELDS` of each file that is attached to `message`."""
    return [{key: file.get(key) for key in _METADATA_FIELDS} for file in message.get("files") or []]


async def fetch_files(
    dependencies: SlackDependencies, sandbox: Sandbox, files: Sequence[Json]
) -> tuple[str, list[Image]]:
    """Download `files` into `sandbox`, and return a listing and the images for the model.

    Only the last MAX_FILES_PER_TURN are downloaded. A failed download is reported in the listing.
    """
    attachments_directory, lines, images = sandbox.workspace.attachments_directory, [], []
    for file in files[-MAX_FILES_PER_TURN:]:
        name = re.sub(r"[^\w.-]", "_", f"{file['id']}-{(file['name'] or 'file')[-50:]}")
        try:
            await sandbox.prepare_workspace()
            data = await _download_file(dependencies, file)
            await asyncio.to_thread(
                _save_file, attachments_directory / name, data, dependencies.settings.workspace_size
            )
        except (BadInput, ExecutionError, OSError) as error:
            lines.append(f"{name} could not be fetched: {error}")
            continue
        lines.append(
            f"{sandbox.get_inner_path(attachments_directory)}/{name} ({len(data):,} bytes)"
        )
        if file["mimetype"] in _IMAGE_MEDIA_TYPES and len(data) <= MAX_IMAGE_BYTES:
            images.append(Image(media_type=file["mimetype"], data=b64encode(data).decode()))
        elif file["mimetype"] in _IMAGE_MEDIA_TYPES:
            lines[-1] += ", too large to show you"
    if len(files) > MAX_FILES_PER_TURN:
        lines.append(f"Only the last {MAX_FILES_PER_TURN} of {len(files)} were fetched.")
    return quote_as_data("The attached files.", "\n".join(lines)) if lines else "", images


async def _download_file(dependencies: SlackDependencies, file: Json) -> bytes:
    """Download `file` from Slack with the bot token, and return its content.

    Raise BadInput if `file` exceeds MAX_FILE_MIB or its URL is not Slack's, so that the token is
    sent only to Slack.
    """
    url, api_url = URL(file["url_private"] or ""), URL(dependencies.settings.slack_api_url)
    if not url.absolute or url.origin() not in (api_url.origin(), URL("https://files.slack.com")):
        raise BadInput("The file is not hosted by Slack.")
    max_bytes = MAX_FILE_MIB * 2**20
    size_error = BadInput(f"The file exceeds the maximum of {MAX_FILE_MIB} MiB.")
    if (file["size"] or 0) > max_bytes:
        raise size_error
    headers = {"Authorization": f"Bearer {dependencies.slack.client.token}"}
    try:
        async with dependencies.http.get(
            url, headers=headers, allow_redirects=False, timeout=_DOWNLOAD_TIMEOUT
        ) as response:
            if response.status != 200:  # without the scope, Slack redirects to its sign-in page
                raise ExecutionError(
                    f"Slack returned HTTP {response.status}. The app needs the scope files:read."
                )
            return bytes(await read_bounded_body(response.content, max_bytes, size_error))
    except aiohttp.ClientError, TimeoutError:
        raise ExecutionError("The download failed with a connection error or timeout.") from None


def _save_file(path: Path, data: bytes, max_directory_bytes: int) -> None:
    """Write `data` to `path`, or raise BadInput if the directory would exceed its quota.

    The quota is `max_directory_bytes`. No command can write to this directory, so it contains no
    symlinks and is counted separately from the workspace.
    """
    used_bytes = sum(saved_file.stat().st_size for saved_file in path.parent.iterdir())
    if used_bytes + len(data) > max_directory_bytes:
        raise BadInput(
            f"This conversation's attachments would exceed {max_directory_bytes:,} bytes "
            "(ROTA_WORKSPACE_SIZE)."
        )
    path.write_bytes(data)
    path.chmod(0o644)
