import asyncio
from collections import Counter

import pytest

from rota.common.errors import PermissionDeniedError
from rota.domain.authorization import AuthorizationUnavailableError
from rota.domain.destinations import Destination
from rota.domain.records import ScheduleState
from tests.fakes.model import build_report_reply
from tests.fakes.slack import TEAM_ID, Fault

OUTAGE_FAULT = Fault(status=503)


@pytest.fixture
def authorizer(engine):
    return engine.service.dependencies.get_authorizer("U0ALICE")


async def test_only_full_workspace_members_are_authorized(authorizer, slack):
    def build_grid_user(*team_ids):
        return {"team_id": "T0SIBLING", "enterprise_user": {"teams": ["T0SIBLING", *team_ids]}}

    slack.users |= {
        "W0OURS": build_grid_user(TEAM_ID),
        "W0THEIRS": build_grid_user(),
        "USLACKBOT": {},
    }
    await authorizer.authorize_user("U0ALICE")
    await authorizer.authorize_user("W0OURS")
    for user, expected_error in {
        "U0GUEST": "not for guests",
        "U0PARTNER": "members of the workspace",
        "W0THEIRS": "members of the workspace",
        "U0NOBODY": "members of the workspace",
        "U0GONE": "deactivated",
        "U0OTHERBOT": "other apps",
        "USLACKBOT": "other apps",
    }.items():
        with pytest.raises(PermissionDeniedError, match=expected_error):
            await authorizer.authorize_user(user)
    assert await authorizer.get_timezone("U0ALICE") == "America/Los_Angeles"


async def test_allowlist_is_fully_paginated_and_refreshed_after_cache_expiry(
    start_engine, slack, clock
):
    slack.members["C0ENG"] = [*(f"U0{index}" for index in range(7)), "U0ALICE", "U0GUEST"]
    engine = await start_engine(slack_allow_channel="eng", slack_admins="U0BOB, U0ADMIN")
    authorizer = engine.service.dependencies.get_authorizer("U0ALICE")
    await authorizer.authorize_user("U0ALICE")
    for user, expected_error in {"U0BOB": "not on the list", "U0GUEST": "guests"}.items():
        with pytest.raises(PermissionDeniedError, match=expected_error):
            await authorizer.authorize_user(user)
    assert authorizer.is_admin("U0BOB")
    assert not authorizer.is_admin("U0ALICE")

    slack.members["C0ENG"] = ["U0BOB"]
    clock.advance_by(seconds=6)
    await authorizer.authorize_user("U0BOB")
    with pytest.raises(PermissionDeniedError, match="not on the list"):
        await authorizer.authorize_user("U0ALICE")


@pytest.mark.parametrize(
    "fault", [OUTAGE_FAULT, Fault("channel_not_found"), Fault("missing_scope")]
)
async def test_allowlist_load_failure_denies_new_users_but_schedules_run(
    start_engine, slack, fault
):
    slack.persistent_faults["conversations.members"] = fault
    engine = await start_engine(slack_allow_channel="C0ENG")
    engine.add_schedule(owner="U0ALICE", message="Stand up.", to="slack:U0ALICE")

    with pytest.raises(AuthorizationUnavailableError, match="could not load"):
        await engine.service.dependencies.get_authorizer("U0ALICE").authorize_user("U0BOB")
    assert (await engine.fire_schedule()).status == "success"
    assert engine.get_schedule().state == ScheduleState.ACTIVE


async def test_outage_reuses_cached_user_authorization_but_denies_private_reads(
    start_engine, slack, clock
):
    slack.members["C0ENG"] = ["U0ALICE"]
    engine = await start_engine(slack_allow_channel="C0ENG")
    authorizer = engine.service.dependencies.get_authorizer("U0ALICE")
    dm = Destination("slack", "U0ALICE")
    engine.add_schedule(owner="U0BOB", message="Hello.", to="slack:U0BOB")
    await authorizer.authorize_user("U0ALICE")
    await authorizer.authorize_read("U0ALICE", "C0SECRET", dm)

    slack.persistent_faults = {"conversations.members": OUTAGE_FAULT, "users.info": OUTAGE_FAULT}
    clock.advance_by(minutes=5)
    await authorizer.authorize_user("U0ALICE")
    with pytest.raises(AuthorizationUnavailableError):
        await authorizer.authorize_read("U0ALICE", "C0SECRET", dm)
    del slack.persistent_faults["users.info"]
    assert (await engine.fire_schedule()).status == "error"


async def test_posting_requires_access_for_both_app_and_user(authorizer, slack):
    slack.members["C0RANDOM"] = ["U0ALICE"]
    restrictions = {
        "posting_restricted_to": {"type": ["admin"]},
        "threads_restricted_to": {"type": ["ra"]},
    }
    slack.channels["C0GENERAL"]["properties"] = restrictions

    async def authorize_post(user, address):
        await authorizer.authorize_post(user, Destination.parse(f"slack:{address}"))

    for address in ("C0ENG", "#eng", "U0BOB", "D0BOB", "C0GENERAL/1.2"):
        await authorize_post("U0BOB", address)
    await authorize_post("U0ADMIN", "C0GENERAL")
    for address, expected_error in {
        "C0SECRET": "not a channel that you are in",
        "C0RANDOM": "not a channel that you are in",
        "C0GENERAL": "limited to some people",
        "C0OUTSIDE": "not_in_channel",
        "C0OLD": "is_archived",
        "C0NONE": "channel_not_found",
        "U0ALICE": "only to the person who asks",
        "D0ALICE": "only to the person who asks",
    }.items():
        with pytest.raises(PermissionDeniedError, match=expected_error):
            await authorize_post("U0BOB", address)


async def test_read_is_denied_when_audience_is_wider_than_source(authorizer, slack):
    slack.channels["C0SHARED"] = {"name": "shared", "is_member": True, "is_ext_shared": True}
    slack.channels["C0LEADS"] = {"name": "leads", "is_member": True, "is_private": True}
    all_audiences = ["U0ALICE", "C0SECRET/1.2", "C0LEADS", "C0ENG", "C0SHARED"]

    async def is_read_allowed(source, address):
        try:
            await authorizer.authorize_read(
                "U0ALICE", source, Destination.parse(f"slack:{address}")
            )
        except PermissionDeniedError:
            return False
        return True

    for source, expected_audiences in {
        "C0GENERAL": ["U0ALICE", "C0SECRET/1.2", "C0LEADS", "C0ENG"],
        "C0SHARED": all_audiences,
        "C0SECRET": ["U0ALICE", "C0SECRET/1.2"],
        "D0ALICE": ["U0ALICE"],
        "D0BOB": [],
        "C0NONE": [],
    }.items():
        assert [
            address for address in all_audiences if await is_read_allowed(source, address)
        ] == expected_audiences, source


async def test_concurrent_authorizations_call_each_api_method_once(authorizer, slack):
    async def authorize_user_and_post():
        await authorizer.authorize_user("U0ALICE")
        await authorizer.authorize_post("U0ALICE", Destination("slack", "C0SECRET"))

    await asyncio.gather(*(authorize_user_and_post() for _ in range(100)))
    assert set(Counter(method for method, *_ in slack.calls).values()) == {1}


@pytest.mark.parametrize(
    ("revoke_access", "expected_error"),
    [
        (lambda slack: slack.users["U0ALICE"].update(deleted=True), "deactivated account"),
        (lambda slack: slack.members["C0SECRET"].clear(), "not a channel that you are in"),
        (
            lambda slack: slack.channels.pop("C0SECRET"),
            "Failed to deliver scheduled task output: channel_not_found",
        ),
    ],
)
async def test_run_fails_without_model_call_after_owner_loses_access(
    engine, slack, model, revoke_access, expected_error
):
    model.set_script(build_report_reply("Hello."))
    engine.add_schedule(owner="U0ALICE", prompt="Go.", to="slack:C0SECRET", alert="inbox")
    assert (await engine.fire_schedule()).status == "success"

    revoke_access(slack)
    assert expected_error in (await engine.fire_schedule()).error
    assert len(model.requests) == 1
    assert expected_error in engine.read_inbox("alert")[0]
    assert engine.get_schedule().state == ScheduleState.ACTIVE


async def test_run_authorization_tolerates_outage_and_retries_after_rate_limit(
    engine, slack, clock
):
    clock.skips_sleeps = True
    engine.add_schedule(owner="U0ALICE", message="Hello.", to="slack:C0ENG")
    slack.persistent_faults = dict.fromkeys(
        ["users.info", "auth.test", "conversations.info"], OUTAGE_FAULT
    )
    assert (await engine.fire_schedule()).status == "success"

    slack.persistent_faults = {}
    slack.users["U0ALICE"]["is_restricted"] = True
    slack.faults["users.info"].append(Fault("ratelimited", 429, retry_after=30))
    assert "not for guests" in (await engine.fire_schedule()).error
    assert clock.sleep_durations == [30]
