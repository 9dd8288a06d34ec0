"""The core names no chat platform, and a new destination or platform needs no core changes."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rota as rota_package
from rota import service
from rota.common.errors import BadInput, PermissionDeniedError
from rota.delivery import transports
from rota.delivery.transport import PermanentError, SendResult, Transport
from rota.domain import destinations
from rota.domain.authorization import Authorizer
from rota.domain.destinations import SCHEMES, ChatAddressing, Destination, Scheme
from rota.domain.diagnostics import Finding
from rota.domain.records import (
    Delivery,
    DeliveryKind,
    Notice,
    NoticeKind,
    StoredSession,
    get_dm_destination,
)
from rota.sessions.chat_platform import ChatListener, ChatPlatform
from rota.sessions.message_queue import enqueue_message
from rota.sessions.session_dispatcher import ChatFrontend, SessionDispatcher
from rota.store import deliveries, sessions, tasks
from tests.fakes.model import build_text_reply
from tests.harness import async_wait_until

SOURCE_DIRECTORY = Path(inspect.getfile(rota_package)).parent
CORE_PACKAGES = (
    "sessions operations triggers runs tools agent delivery sandbox workers domain common"
)


def test_core_packages_do_not_name_slack():
    sources = {
        str(path.relative_to(SOURCE_DIRECTORY)): path.read_bytes()
        for package in CORE_PACKAGES.split()
        for path in (SOURCE_DIRECTORY / package).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    del sources["domain/settings.py"]
    before_table, table_start, _ = sources["domain/destinations.py"].partition(b"\nSCHEMES = {")
    assert table_start
    sources["domain/destinations.py"] = before_table

    assert {name.partition("/")[0] for name in sources} == set(CORE_PACKAGES.split())
    assert [
        name for name, text in sources.items() if b"slack" in name.encode() + text.lower()
    ] == []


def test_every_scheme_except_inbox_has_one_transport():
    chat_schemes = [platform.scheme for platform in service.CHAT_PLATFORMS]
    assert sorted([*transports.TRANSPORT_CLASSES, *chat_schemes, "inbox"]) == sorted(SCHEMES)
    assert chat_schemes == [scheme.name for scheme in destinations.list_chat_schemes()]


@pytest.mark.parametrize(
    ("text", "kind", "masked_form", "partition_key"),
    [
        ("inbox", "inbox", "inbox", "inbox"),
        ("slack:C0ENG/1.2", "channel", "slack:C0ENG/1.2", "slack:C0ENG"),
        ("Slack: #Eng", "channel", "slack:#eng", "slack:#eng"),
        ("slack:D0BOB", "dm", "slack:D0BOB", "slack:D0BOB"),
        (
            "webhook:https://a.test/key",
            "webhook",
            "webhook:https://a.test/…",
            "webhook:0784b5719775421d",
        ),
        ("apprise:tgram://key/1", "apprise", "apprise:tgram://…", "apprise:eabb220c0fe24495"),
    ],
)
def test_registered_scheme_determines_kind_masked_form_and_partition_key(
    text, kind, masked_form, partition_key
):
    destination = Destination.parse(text)
    assert (destination.kind, str(destination)) == (kind, masked_form)
    assert destination.partition_key == partition_key
    assert Destination.parse(destination.unmasked) == destination


def list_imported_packages(*arguments):
    """Run `rota` with `arguments`, and return the top-level packages that it imports."""
    result = subprocess.run(
        [sys.executable, "-m", "rota", *arguments],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_add_and_list_import_no_http_client_or_sdk(home):
    add_arguments = [
        "add",
        "job",
        "--every",
        "1d",
        "--command",
        "true",
        "--to",
        "webhook:http://a.test/",
    ]
    for arguments in ([*add_arguments, "--alert", "slack:C0ENG"], ["list"]):
        packages = list_imported_packages(*arguments)
        assert "sqlalchemy" in packages
        assert not packages & {"aiohttp", "apprise", "slack_sdk", "slack_bolt"}


def test_run_without_slack_imports_no_slack_library(home):
    packages = list_imported_packages("run", "--command", "echo Hello")
    assert "aiohttp" in packages
    assert not packages & {"slack_sdk", "slack_bolt"}


@pytest.fixture
def sent_messages():
    return []


@pytest.fixture
def transport_class(sent_messages):
    class RecordingTransport(Transport):
        @classmethod
        def validate_destination(cls, destination):
            if destination.address == "invalid":
                raise BadInput("The pager key is invalid.")

        async def send_part(self, delivery, files):
            if delivery.destination.address == "revoked":
                raise PermanentError("rejected", code="key_revoked")
            sent_messages.append((delivery.destination.unmasked, delivery.content))
            return SendResult()

        def get_advice(self, error):
            return {"key_revoked": "Create a new key."}.get(error.code)

    return RecordingTransport


async def test_new_destination_requires_only_scheme_row_and_transport(
    start_engine, monkeypatch, transport_class, sent_messages
):
    monkeypatch.setitem(SCHEMES, "pager", Scheme(name="pager", examples=("pager:KEY",)))
    monkeypatch.setitem(transports.TRANSPORT_CLASSES, "pager", transport_class)
    engine = await start_engine()
    with pytest.raises(BadInput, match="apprise:URL or pager:KEY"):
        Destination.parse("pager")
    with pytest.raises(BadInput, match="pager key is invalid"):
        engine.add_schedule(message="Hello.", to="pager:invalid")
    engine.add_schedule(message="Hello.", to="pager:SECRET")
    engine.add_schedule("revoked", message="Hello.", to="pager:revoked")

    async with engine.run_outbox():
        await engine.fire_schedule("revoked")
        [alert] = await async_wait_until(lambda: engine.read_inbox("alert"))
        await async_wait_until(lambda: sent_messages)

    assert sent_messages == [("pager:SECRET", "Hello.")]
    assert "`pager:…`: rejected. Create a new key. The report is kept" in alert
    assert "SECRET" not in str(engine.get_schedule_view().to_json())
    assert "SECRET" not in Destination.parse("pager:SECRET").partition_key


class IrcAuthorizer(Authorizer):
    async def authorize_user(self, user_id):
        if user_id == "~banned":
            raise PermissionDeniedError("That nickname is banned.")

    async def authorize_post(self, user_id, destination):
        if destination.address == "#ops":
            raise PermissionDeniedError("#ops is moderated.")

    async def get_timezone(self, user_id):
        return "Asia/Tokyo"


class IrcFrontend(ChatFrontend):
    def __init__(self, audience):
        self.audience = audience

    def post_message(self, tx, message):
        reply = {"destination": self.audience, "content": message.text}
        deliveries.insert_delivery(
            tx, Delivery(kind=DeliveryKind.REPLY, created_at=tx.now, queued_at=tx.now, **reply)
        )


@pytest.fixture
def irc_platform(monkeypatch, transport_class):
    class IrcPlatform(ChatPlatform):
        scheme = "irc"

        def __init__(self, settings, http, clock):
            self.transport = transport_class(settings, http)
            self.authorizer = IrcAuthorizer()

        def create_listener(self, dependencies, runner):
            async def create_frontend(record):
                return IrcFrontend(Destination("irc", record.place))

            async def handle_arrival(frontend, arrival):
                def accept_message(tx):
                    tasks.delete_notices(tx, [arrival])
                    enqueue_message(tx, arrival.holder, arrival.text, arrival.sender)

                await dependencies.db.write(accept_message)

            async def receive_events():
                await dependencies.db.write(store_event, "#dev", "~ada", "Are you there?")

            dispatcher = SessionDispatcher(
                dependencies, runner, "irc", create_frontend, handle_arrival
            )
            return ChatListener(dispatcher, receive_events)

        async def check_setup(self, destinations):
            yield Finding("irc", "ok", f"{len(destinations)} checked")

    def store_event(tx, channel, sender, text):
        sessions.insert_session(
            tx, session := StoredSession(door="irc", place=channel, heard_at=tx.now)
        )
        arrival = Notice(holder=session.id, kind=NoticeKind.ARRIVAL, sender=sender, text=text)
        tasks.insert_notice(tx, arrival)
        tx.signal_topic(sessions.PENDING_TOPIC, all_processes=True)

    addressing = ChatAddressing(
        platform_name="IRC", user_id_pattern=r"~\w+", user_id_example="~ada", dm_pattern=r"~\w+"
    )
    scheme = Scheme(name="irc", examples=("irc:#name",), is_secret=False, chat=addressing)
    monkeypatch.setitem(SCHEMES, "irc", scheme)
    monkeypatch.setattr(service, "CHAT_PLATFORMS", (*service.CHAT_PLATFORMS, IrcPlatform))


async def test_new_chat_platform_answers_incoming_message(
    irc_platform, start_engine, model, sent_messages
):
    model.set_script(build_text_reply("Yes."))
    engine = await start_engine()
    listener = engine.service.chat_listeners["irc"]
    loops = {"sessions": listener.dispatcher.dispatch_sessions, "irc": listener.receive_events}

    async with engine.run_outbox(), engine.service.run_loops(**loops):
        await async_wait_until(lambda: sent_messages)

    assert sent_messages == [("irc:#dev", "Yes.")]
    assert "Are you there?" in model.requests[0].user
    assert "Asia/Tokyo" in model.requests[0].user


@pytest.mark.parametrize(
    ("owner", "destination", "expected_error"),
    [("~banned", "irc:#dev", "is banned"), ("~ada", "irc:#ops", "is moderated")],
)
async def test_new_chat_platform_authorizes_each_run_and_alerts_owner_by_dm(
    irc_platform, start_engine, sent_messages, owner, destination, expected_error
):
    engine = await start_engine()
    engine.add_schedule(owner=owner, message="Hello.", to=destination)

    async with engine.run_outbox():
        assert expected_error in (await engine.fire_schedule()).error
        [(alert_destination, alert)] = await async_wait_until(lambda: sent_messages)

    assert alert_destination == get_dm_destination(owner).unmasked == f"irc:{owner}"
    assert expected_error in alert
