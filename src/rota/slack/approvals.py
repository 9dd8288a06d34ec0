"""Approval by an admin for one command to run outside the sandbox.

A request exists only in the memory of the turn that makes it, so no decision outlives that turn. A
button click on any server reaches the session as a notice.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rota.common.errors import PermissionDeniedError
from rota.common.logs import log
from rota.common.text import format_preview, strip_controls
from rota.domain.destinations import Destination
from rota.domain.records import generate_id, get_dm_destination
from rota.sessions.session import APPROVAL_TIMEOUT_SECONDS
from rota.slack import blocks, replies
from rota.slack.blocks import build_button, build_paragraph, build_text, build_user_mention
from rota.slack.client import Json
from rota.slack.dependencies import SlackDependencies
from rota.slack.interactions import ButtonAction
from rota.store.tx import Tx

MAX_COMMAND_CHARS = 2_500  # an admin must see the command untruncated


@dataclass
class _ApprovalRequest:
    request_blocks: list[Json]
    expires_at: datetime
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    is_approved: bool = False


class Approvals:
    """The pending approval requests of one session."""

    def __init__(
        self, dependencies: SlackDependencies, session_id: str, destination: Destination
    ) -> None:
        self._dependencies = dependencies
        self._session_id = session_id
        self._destination = destination
        self._pending_requests: dict[str, _ApprovalRequest] = {}

    async def request_approval(self, requester: str, command: str, reason: str) -> bool:
        """Ask an admin to approve `command` for `requester`, and return True if it is approved.

        The request shows `reason`. Return False if it is denied, or after APPROVAL_TIMEOUT_SECONDS
        without a decision.
        """
        db, admins = self._dependencies.db, self._dependencies.settings.slack_admins
        if not admins:
            raise PermissionDeniedError(
                "ROTA_SLACK_ADMINS is not set, so no admin can approve running outside the sandbox."
            )
        if len(command) > MAX_COMMAND_CHARS:
            raise PermissionDeniedError(
                f"`command` has {len(command):,} characters; the maximum for approval is "
                f"{MAX_COMMAND_CHARS:,}. Shorten it."
            )
        request_id = f"{self._session_id}/{generate_id()}"
        request_text = build_text(" wants this run outside the sandbox, on Rota's own machine.")
        reason_text = build_text(f"\nWhy: {format_preview(reason, 500)}")
        request_blocks = [
            build_paragraph(build_user_mention(requester), request_text, reason_text),
            blocks.build_code_block(strip_controls(command)),
        ]
        buttons = blocks.build_actions(
            build_button("Approve once", "approve", request_id, style="danger"),
            build_button("Deny", "deny", request_id),
        )
        timeout_notice = build_paragraph(
            build_text(f"An admin has {APPROVAL_TIMEOUT_SECONDS // 60} minutes to decide.")
        )
        summary = "An admin is asked to approve a command."

        def queue_request(tx: Tx) -> None:
            """Queue the request in this conversation if `requester` is an admin, else in DMs.

            Admins may not be members of this channel, and cannot read another user's DM.
            """
            is_requester_admin = self._dependencies.authorizer.is_admin(requester)
            recipients = (
                [self._destination] if is_requester_admin else map(get_dm_destination, admins)
            )
            for recipient in recipients:
                replies.queue_reply(
                    tx,
                    self._session_id,
                    recipient,
                    summary,
                    requester,
                    [*request_blocks, timeout_notice, buttons],
                )
            if not is_requester_admin:
                replies.queue_reply(tx, self._session_id, self._destination, summary, requester)

        expires_at = db.clock.now() + timedelta(seconds=APPROVAL_TIMEOUT_SECONDS)
        request = self._pending_requests[request_id] = _ApprovalRequest(request_blocks, expires_at)
        try:
            await db.write(queue_request)
            await db.clock.sleep(APPROVAL_TIMEOUT_SECONDS, request.decided)
            return request.is_approved
        finally:
            self._pending_requests.pop(request_id, None)

    async def handle_decision(self, button_action: ButtonAction) -> None:
        """Resolve the request that `button_action` names, and show the decision in its message.

        Send a refusal if the user is not an admin, or if the request is no longer pending.
        """
        dependencies = self._dependencies
        try:
            await dependencies.authorizer.authorize_user(button_action.user)
            if not dependencies.authorizer.is_admin(button_action.user):
                raise PermissionDeniedError("Only an admin of Rota can decide this.")
            request = self._pending_requests.pop(button_action.value, None)
            if not request or request.expires_at <= dependencies.db.clock.now():
                raise PermissionDeniedError("That request has expired, or was decided already.")
        except PermissionDeniedError as error:
            return await button_action.send_refusal(dependencies, str(error))
        request.is_approved = button_action.action == "approve"
        request.decided.set()
        decision = "Approved" if request.is_approved else "Denied"
        log.info(
            "escalation decided", session=self._session_id, verdict=decision, by=button_action.user
        )
        outcome = build_paragraph(
            build_text(f"{decision} by ", bold=True), build_user_mention(button_action.user)
        )
        await button_action.update_message(
            dependencies, decision, [*request.request_blocks, outcome]
        )
