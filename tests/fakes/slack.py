"""A strict fake of Slack's Web API, with the documented limits, pagination and fault injection."""

import asyncio
import json
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from aiohttp import web

from rota.slack.manifest import SCOPES
from tests.fakes.server import LoopbackServer, drop_connection

TOKEN = "xoxb-test-token"
APP_TOKEN = "xapp-test-token"
BOT_ID, BOT_USER_ID, TEAM_ID = "B0ROTA", "U0ROTA", "T0TEAM"
PAGE_SIZE = 3  # Slack may return fewer items than `limit`, so every list here has several pages
JSON_METHODS = {
    "auth.test",
    "chat.postMessage",
    "conversations.open",
    "files.completeUploadExternal",
}


@dataclass(frozen=True)
class Fault:
    """A failure or delay to inject into one API call."""

    error: str | None = None  # error code in an `ok: false` body
    status: int = 200
    retry_after: int | None = None
    takes_effect: bool = False  # the call takes effect before it fails
    drops_connection: bool = False  # the connection closes without a response
    delay: float = 0  # seconds


class SlackApiError(Exception):
    pass


class FakeSlack(LoopbackServer):
    def __init__(self):
        self.channels = {
            "C0GENERAL": {"name": "general", "is_member": True},
            "C0RANDOM": {"name": "random", "is_member": True},
            "C0OUTSIDE": {"name": "outside", "is_member": False},
            "C0OLD": {"name": "old", "is_member": True, "is_archived": True},
            "C0ENG": {"name": "eng", "is_member": True},
            "C0SECRET": {"name": "secret", "is_member": True, "is_private": True},
        }
        self.users = {
            "U0ALICE": {"name": "alice", "real_name": "Alice", "tz": "America/Los_Angeles"},
            "U0BOB": {"name": "bob", "real_name": "Bob", "tz": "Europe/London"},
            "U0ADMIN": {"name": "admin", "is_admin": True},
            "U0GUEST": {"name": "guest", "is_restricted": True},
            "U0PARTNER": {"name": "partner", "team_id": "T0OTHER"},
            "U0GONE": {"name": "gone", "deleted": True},
            "U0OTHERBOT": {"name": "otherbot", "is_bot": True},
            BOT_USER_ID: {"name": "rota", "is_bot": True},
        }
        self.members = {"C0SECRET": ["U0ALICE"]}  # by channel; the default is all users
        self.scopes = set(SCOPES)
        self.messages = []
        self.calls = []  # (method, arguments, time)
        self.faults = defaultdict(deque)  # by method, each used once
        self.persistent_faults = {}  # by method, applied to every call
        self.keeps_metadata = True
        self.repeats_thread_root = False  # on each page; Slack's behaviour is undocumented
        self.markdown_limit = 12_000
        self.files = {}  # by id. The second call of an upload has the method name "upload".
        self.is_scanning = (
            False  # if True, shared files go to `unscanned_messages` instead of the channel
        )
        self.unscanned_messages = []
        self.now = time.time  # a test with a fake clock replaces this to match it
        self._last_ts_microseconds = 0

    @property
    def api_url(self):
        return f"{self.url}/api/"

    def list_posts(self, channel=None):
        """Return the app's posts in `channel`, or in all channels, excluding file shares.

        Each post has the key `markdown`, with its visible text.
        """
        bot_messages = [message for message in self.messages if message.get("bot_id") == BOT_ID]
        return [
            message
            for message in bot_messages
            if channel in (None, message["channel"]) and "files" not in message
        ]

    def list_shared_files(self):
        """Return (name, data, thread_ts) for each file that is visible in a conversation."""
        return [
            (file["name"], self.files[file["id"]]["data"], message.get("thread_ts"))
            for message in self.messages
            for file in message.get("files", [])
        ]

    def add_message(self, channel, **message):
        """Store `message` in `channel` with a unique `ts`, and return it. No event is sent."""
        self._last_ts_microseconds = max(self._last_ts_microseconds + 1, int(self.now() * 1e6))
        ts = f"{self._last_ts_microseconds // 10**6}.{self._last_ts_microseconds % 10**6:06}"
        self.messages.append({"type": "message", "channel": channel, "ts": ts, **message})
        return self.messages[-1]

    async def handle_request(self, request):
        """Record the API call in `request`, and respond with its result or its injected fault."""
        method = request.path.removeprefix("/api/")
        if method.startswith("/upload/"):
            method, arguments = (
                "upload",
                {"id": method.rpartition("/")[2], "data": await request.read()},
            )
        elif request.content_type == "application/json":
            arguments = await request.json() if method in JSON_METHODS else {}
        else:
            arguments = dict(request.query) | dict(await request.post())
        self.calls.append((method, arguments, self.now()))
        fault = (
            self.faults[method].popleft()
            if self.faults[method]
            else self.persistent_faults.get(method)
        )
        body = (
            self._dispatch_method(request, method, arguments)
            if not fault or fault.takes_effect
            else None
        )
        headers = {"x-oauth-scopes": ",".join(sorted(self.scopes))}
        if not fault:
            return web.json_response(body, headers=headers)
        await asyncio.sleep(fault.delay)
        if fault.drops_connection:
            return drop_connection(request)
        if fault.retry_after is not None:
            headers["Retry-After"] = str(fault.retry_after)
        if fault.error:
            body = {"ok": False, "error": fault.error}
        elif fault.status != 200:
            return web.Response(status=fault.status, text="<html>Error", headers=headers)
        return web.json_response(body, status=fault.status, headers=headers)

    def _dispatch_method(self, request, method, arguments):
        """Authenticate `request`, call `method` with `arguments`, and return the JSON body."""
        if method == "upload":
            self.files[arguments["id"]] |= {"data": arguments["data"], "headers": request.headers}
            return {}
        try:
            token = APP_TOKEN if method == "apps.connections.open" else TOKEN
            if request.headers.get("Authorization") != f"Bearer {token}":
                raise SlackApiError("invalid_auth")
            if not (handler := getattr(self, method.replace(".", "_"), None)):
                raise SlackApiError("unknown_method")
            return {"ok": True, **handler(**arguments)}
        except SlackApiError as error:
            return {"ok": False, "error": str(error)}

    def _require_scope(self, scope):
        if scope not in self.scopes:
            raise SlackApiError("missing_scope")

    def _get_channel(self, channel, *, require_membership=True):
        channel_info = self.channels.get(channel)
        if channel_info is None or (
            channel_info.get("is_private") and not channel_info.get("is_member")
        ):
            raise SlackApiError("channel_not_found")
        if require_membership and not channel_info.get("is_member"):
            raise SlackApiError("not_in_channel")
        return channel_info

    def _get_channel_kind(self, channel):
        """Return the OAuth scope prefix of `channel`: "im", "groups" or "channels"."""
        channel_info = self._get_channel(channel, require_membership=False)
        if channel_info.get("is_im"):
            return "im"
        return "groups" if channel_info.get("is_private") else "channels"

    def _build_page(self, items_key, items, cursor, limit):
        if int(limit) > 999:
            raise SlackApiError("invalid_limit")
        start = int(cursor or 0)
        end = start + min(PAGE_SIZE, int(limit))
        has_more = end < len(items)
        metadata = {"next_cursor": str(end) if has_more else ""}
        return {items_key: items[start:end], "has_more": has_more, "response_metadata": metadata}

    def apps_connections_open(self):
        return {"url": f"ws://127.0.0.1:{self.port}/link"}

    def auth_test(self):
        return {
            "user": "rota",
            "user_id": BOT_USER_ID,
            "bot_id": BOT_ID,
            "team": "Test",
            "team_id": TEAM_ID,
        }

    def chat_postMessage(
        self, channel, text=None, blocks=None, thread_ts=None, metadata=None, **flags
    ):
        self._require_scope("chat:write")
        if self._get_channel(channel).get("is_archived"):
            raise SlackApiError("is_archived")
        blocks = json.loads(blocks) if isinstance(blocks, str) else blocks or []
        markdown = [block["text"] for block in blocks if block["type"] == "markdown"]
        if not text and not blocks:
            raise SlackApiError("no_text")
        heading_count = sum(
            len(re.findall(r"(?m)^#+ ", text)) for text in markdown
        )  # one block each
        if len(blocks) + heading_count > 50 or not all(text.strip() for text in markdown):
            raise SlackApiError("invalid_blocks")
        if sum(map(len, markdown)) > self.markdown_limit:
            raise SlackApiError("msg_blocks_too_long")
        if thread_ts and not any(
            message["ts"] == thread_ts and message["channel"] == channel
            for message in self.messages
        ):
            raise SlackApiError("cannot_reply_to_message")
        message = {
            "bot_id": BOT_ID,
            "user": BOT_USER_ID,
            "text": (text or "")[:40_000],
            "blocks": blocks,
        }
        message |= {"markdown": "\n".join(markdown) or text, **flags}
        message |= {"thread_ts": thread_ts} if thread_ts else {}
        warning = {}
        if metadata and self.keeps_metadata and re.fullmatch(r"[\w-]+", metadata["event_type"]):
            message["metadata"] = metadata
        elif metadata:
            warning = {"warning": "invalid_metadata_schema"}
        message = self.add_message(channel, **message)
        return {"channel": channel, "ts": message["ts"], "message": message, **warning}

    def files_getUploadURLExternal(self, filename=None, length=0):
        self._require_scope("files:write")
        if not filename or not int(length):
            raise SlackApiError("missing_argument")
        file_id = f"F{len(self.files):08}"
        self.files[file_id] = {"name": filename, "length": int(length)}
        return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}

    def files_completeUploadExternal(self, files, channel_id, thread_ts=None):
        """Share the uploaded `files` in `channel_id` or its thread `thread_ts`, and return them.

        Each upload can be completed only once. Slack does not document the error code of a second
        call.
        """
        self._require_scope("files:write")
        self._get_channel(channel_id)
        file_ids = [file["id"] for file in (json.loads(files) if isinstance(files, str) else files)]
        for file in (self.files.get(file_id, {}) for file_id in file_ids):
            if "data" not in file or len(file["data"]) != file["length"] or file.get("complete"):
                raise SlackApiError("file_not_found")
            file["complete"] = True
        shared_files = [
            {"id": file_id, "name": self.files[file_id]["name"]} for file_id in file_ids
        ]
        message = {"bot_id": BOT_ID, "user": BOT_USER_ID, "text": "", "files": shared_files}
        self.add_message(channel_id, **message, **({"thread_ts": thread_ts} if thread_ts else {}))
        if self.is_scanning:
            self.unscanned_messages.append(self.messages.pop())
        return {"files": shared_files}

    def conversations_open(self, users):
        self._require_scope("im:write")
        if users not in self.users:
            raise SlackApiError("user_not_found")
        self.channels.setdefault(f"D{users[1:]}", {"is_im": True, "is_member": True, "user": users})
        return {"channel": {"id": f"D{users[1:]}"}}

    def conversations_list(
        self, types="public_channel", exclude_archived="false", cursor=None, limit=100
    ):
        self._require_scope("channels:read")
        kinds = {"channels"}
        if "private_channel" in types:
            self._require_scope("groups:read")
            kinds.add("groups")
        is_archived_excluded = exclude_archived in ("true", "1")
        channels = [
            {"id": channel_id, **channel}
            for channel_id, channel in self.channels.items()
            if channel.get("is_member") or not channel.get("is_private")
            if self._get_channel_kind(channel_id) in kinds
            and not (is_archived_excluded and channel.get("is_archived"))
        ]
        return self._build_page("channels", channels, cursor, limit)

    def conversations_info(self, channel):
        self._require_scope(f"{self._get_channel_kind(channel)}:read")
        return {"channel": {"id": channel, **self.channels[channel]}}

    def conversations_members(self, channel, cursor=None, limit=100):
        self._require_scope(f"{self._get_channel_kind(channel)}:read")
        return self._build_page(
            "members", list(self.members.get(channel, self.users)), cursor, limit
        )

    def users_info(self, user):
        self._require_scope("users:read")
        if user not in self.users:
            raise SlackApiError("user_not_found")
        user_info = {
            "id": user,
            "team_id": TEAM_ID,
            "deleted": False,
            "tz": "UTC",
            **self.users[user],
        }
        names = {
            "display_name": user_info.get("name", ""),
            "real_name": user_info.get("real_name", ""),
        }
        return {"user": user_info | {"profile": names | user_info.get("profile", {})}}

    def conversations_history(self, channel, **query):
        root_messages = [
            message
            for message in reversed(self.messages)
            if message.get("thread_ts", message["ts"]) == message["ts"]
        ]
        return self._build_history_page(channel, root_messages, **query)

    def conversations_replies(self, channel, ts, **query):
        self._get_channel(channel)
        channel_messages = (message for message in self.messages if message["channel"] == channel)
        if not (
            thread := [
                message
                for message in channel_messages
                if ts in (message["ts"], message.get("thread_ts"))
            ]
        ):
            raise SlackApiError("thread_not_found")
        page = self._build_history_page(channel, thread, **query)
        if query.get("cursor") and self.repeats_thread_root:
            page["messages"][:0] = self._build_history_page(
                channel, thread[:1], include_all_metadata=query.get("include_all_metadata")
            )["messages"]
        return page

    def _build_history_page(
        self,
        channel,
        messages,
        oldest=0,
        latest="inf",
        inclusive="false",
        include_all_metadata="false",
        cursor=None,
        limit=100,
    ):
        """Return one page of the `messages` in `channel` between `oldest` and `latest`.

        `inclusive` includes both bounds, and `include_all_metadata` includes the metadata payloads.
        `cursor` and `limit` select the page.
        """
        self._require_scope(f"{self._get_channel_kind(channel)}:history")
        self._get_channel(channel)
        for name, bound in {"oldest": oldest, "latest": latest}.items():
            if not re.fullmatch(r"inf|-?\d+(\.\d*)?", str(bound)):
                raise SlackApiError(f"invalid_ts_{name}")
        bounds = (float(oldest), float(latest))
        matching_messages = []
        for message in messages:
            timestamp = float(message["ts"])
            is_in_range = bounds[0] < timestamp < bounds[1] or (
                inclusive in ("true", "1") and timestamp in bounds
            )
            if message["channel"] == channel and is_in_range:
                matching_messages.append(
                    {key: value for key, value in message.items() if key != "markdown"}
                )
                if "metadata" in message and include_all_metadata not in ("true", "1"):
                    matching_messages[-1]["metadata"] = {
                        "event_type": message["metadata"]["event_type"]
                    }
        return self._build_page("messages", matching_messages, cursor, limit)
