import pytest

from rota.agent.tool import tool
from rota.domain import tool_allowlists
from rota.domain.settings import Settings
from rota.service import Service
from rota.tools import todos
from rota.tools.registry import CORE_TOOLSETS
from rota.tools.toolset import Toolset


@tool("unlisted")
async def do_nothing(context):
    """Do nothing."""


async def test_unconfigured_toolsets_offer_no_tools(start_engine):
    engine = await start_engine(slack_bot_token=None)
    missing_names = tool_allowlists.ALL_NAMES - engine.service.dependencies.tools.keys()
    assert missing_names == {*tool_allowlists.CHAT_READING, *tool_allowlists.IMAGES}


@pytest.mark.parametrize(
    ("toolsets", "expected"),
    [
        ([*CORE_TOOLSETS, Toolset([do_nothing])], "['unlisted'] in a toolset but in no allowlist"),
        (
            [*CORE_TOOLSETS, Toolset([do_nothing], is_configured=lambda settings: False)],
            "['unlisted'] in a toolset but in no allowlist",
        ),
        (
            [toolset for toolset in CORE_TOOLSETS if toolset is not todos.TOOLSET],
            "['todo_write'] in an allowlist but in no toolset",
        ),
        ([*CORE_TOOLSETS, todos.TOOLSET], "['todo_write'] declared more than once"),
    ],
)
async def test_startup_fails_if_toolsets_and_allowlists_differ(
    engine, monkeypatch, toolsets, expected
):
    monkeypatch.setattr("rota.service.CORE_TOOLSETS", toolsets)
    with pytest.raises(ValueError, match="toolsets") as raised:
        Service(Settings(), engine.db)
    assert str(raised.value) == f"The toolsets and domain.tool_allowlists differ: {expected}."
