"""The Hugging Face hub, as `model_info` and `http_get` of huggingface_hub use it."""

import asyncio
import hashlib
import re
import threading

from aiohttp import web

from tests.fakes.server import LoopbackServer

COMMIT = "c0ffee" + "0" * 34
_ROUTE = re.compile(r"/api/models/([^/]+/[^/]+)|/([^/]+/[^/]+)/resolve/\w+/(.+)")


class Hub(LoopbackServer):
    """A fake Hugging Face hub. `repositories` maps a repository id to `{filename: bytes}`."""

    def __init__(self):
        self.repositories = {}
        self.redirects = {}  # repository id -> (target hub, target repository id)
        self.metadata_overrides = {}  # filename -> overridden metadata fields
        self.downloads = []  # each request's file name and offset
        self.stall_offset = None  # a response stops at this byte until `resume_event` is set
        self.resume_event = threading.Event()

    def get_offsets(self, filename):
        return [offset for name, offset in self.downloads if name == filename]

    async def handle_request(self, request):
        match = _ROUTE.fullmatch(request.path)
        repository_id, filename = match[1] or match[2], match[3]
        if repository_id in self.redirects:
            url, new_id = self.redirects[repository_id]
            raise web.HTTPTemporaryRedirect(url + request.path_qs.replace(repository_id, new_id))
        if repository_id not in self.repositories:
            raise web.HTTPUnauthorized(headers={"X-Error-Code": "RepoNotFound"})
        files = self.repositories[repository_id]
        if filename:
            return await self._send_file(request, filename, files[filename])
        assert request.query["blobs"].lower() == "true"
        siblings = [self._describe_file(name, content) for name, content in files.items()]
        return web.json_response({"id": repository_id, "sha": COMMIT, "siblings": siblings})

    def _describe_file(self, name, content):
        description = {"rfilename": name, "size": len(content)}
        if name.endswith((".gguf", ".safetensors")):
            checksum = hashlib.sha256(content).hexdigest()
            description["lfs"] = {"size": len(content), "sha256": checksum, "pointerSize": 134}
        return description | self.metadata_overrides.get(name, {})

    async def _send_file(self, request, filename, content):
        offset = request.http_range.start or 0
        self.downloads.append((filename, offset))
        response = web.StreamResponse(status=206 if offset else 200)
        response.content_length = len(content) - offset
        if offset:
            response.headers["Content-Range"] = f"bytes {offset}-{len(content) - 1}/{len(content)}"
        await response.prepare(request)
        if self.stall_offset and offset < self.stall_offset < len(content):
            await response.write(content[offset : self.stall_offset])
            offset = self.stall_offset
            while not self.resume_event.is_set():
                await asyncio.sleep(0.01)
        await response.write(content[offset:])
        return response
