import pytest

from rota.store import ledger
from tests.fakes.model import HANG, build_call_reply, build_http_error_reply, build_text_reply
from tests.goals.conftest import list_info_messages, send_as_user
from tests.harness import async_wait_until
from tests.research.conftest import FACTS, QUESTION
from tests.sessions.driver import is_root

QUERY = "Compare the public compatibility requirements of the two proposed libraries"
EXAMPLE = {"name": "deep-research", "args": {"query": QUERY}, "validate_only": True}
LAUNCH_COMMAND = f"/workflow deep-research {QUESTION}"


@pytest.fixture
def open_research_session(model, open_crashing_session, request):
    """Return `open_crashing_session`, with research requests routed to the scripted `team`."""
    session_responder = model.respond
    research_responder = request.getfixturevalue("team").select_reply
    model.respond = lambda model_request: (
        session_responder if is_root(model_request) else research_responder
    )(model_request)
    return open_crashing_session


def list_reports(chat):
    return [
        message.text
        for message in chat.frontend.messages
        if message.kind == "answer" and not message.turn
    ]


async def test_validate_only_launches_no_workflow(chat):
    forms = [{"query": QUERY}, {"objective": QUERY}, QUERY, f'{{"query": "{QUERY}"}}']
    results = await chat.call_tools(
        *(build_call_reply("workflow", **EXAMPLE | {"args": form}) for form in forms)
    )
    assert results == [{"success": True, "validated": True, "launched": False, "query": QUERY}] * 4
    assert (await chat.send_and_wait("/workflow runs")).text.startswith("No workflow has run")
    assert not chat.subagent_requests


async def test_invalid_workflow_arguments_are_rejected_with_cause(chat):
    unsupported_parameters = ("agent_budget", "script", "script_path", "resume_from_run_id")
    cases = [
        *(({name: "1"}, f"Unsupported parameters: {name}.") for name in unsupported_parameters),
        ({"name": "deploy"}, "The only one is deep-research"),
        ({"args": {"topic": "x"}}, "needs a question"),
        ({"args": " "}, "needs a question"),
        ({"args": "x" * 10_001}, "10,001 characters; the maximum is 10,000"),
    ]
    launch_arguments = EXAMPLE | {"validate_only": False}
    results = await chat.call_tools(
        *(build_call_reply("workflow", **launch_arguments | change) for change, _ in cases)
    )
    for result, (_, expected_error) in zip(results, cases, strict=True):
        assert expected_error in result["error"]
    assert "needs a question" in (await chat.send_and_wait("/workflow deep-research")).text
    assert not chat.session.tasks.running_tasks


async def test_workflow_can_be_awaited_and_posts_untruncated_report(open_research_session, team):
    team.write = lambda request, prompt: build_text_reply("It is so [1].\n\n" * 400)
    async with open_research_session() as chat:
        launched = await chat.call_tool("workflow", name="deep-research", args=QUESTION)
        awaited = await chat.call_tool(
            "wait_tasks", task_ids=[launched["task_id"]], mode="wait_all"
        )
        await chat.wait_until_idle()
        [report] = list_reports(chat)
        assert report.count("It is so [1].") == 400
        assert all(fact in report for fact in FACTS.values())
        assert awaited["tasks"][0]["output"].endswith(report)
        assert (
            f"`{launched['run_id']}` completed" in (await chat.send_and_wait("/workflow runs")).text
        )


async def test_workflow_shows_progress_and_can_be_killed(open_research_session, team):
    team.topics, team.write = ["fees"], lambda request, prompt: HANG
    async with open_research_session() as chat:
        launched = await chat.call_tool("workflow", name="deep-research", args=QUESTION)
        await async_wait_until(
            lambda: team.list_requests("judge") and "Writing the report" in chat.frontend.steps
        )
        assert (await chat.send_and_wait("/workflow runs")).text.endswith("  - Writing the report")
        assert (await chat.call_tool("kill_task", task_id=launched["task_id"]))[
            "status"
        ] == "killed"
        await chat.wait_until_idle()
        assert not list_reports(chat)


async def test_workflow_resumes_after_crash_with_same_sender_and_reports_once(
    open_research_session, team
):
    team.topics, original_write, team.write = ["fees"], team.write, lambda request, prompt: HANG
    async with open_research_session() as chat:
        await send_as_user(chat, "UANN", LAUNCH_COMMAND)
        await async_wait_until(lambda: team.list_requests("write"))
    team.write = original_write
    async with open_research_session() as chat:
        await chat.wait_until_idle()
        assert [FACTS["fees"] in report for report in list_reports(chat)] == [True]
        assert [len(team.list_requests(role)) for role in ("plan", "find", "judge")] == [1, 4, 1]
        assert not chat.requests
        accounts = [f"{owner}/{chat.engine.clock.now():%F}" for owner in ("UANN", "all")]
        user_balance, total_balance = chat.engine.write(ledger.get_balances, accounts).values()
        assert user_balance.spent == total_balance.spent > 0
    async with open_research_session() as chat:
        await chat.wait_until_idle()
        assert not list_reports(chat)


async def test_workflow_failure_posts_error_message(chat):
    chat.script_subagents(build_http_error_reply(401))
    await chat.send_and_wait(LAUNCH_COMMAND)
    await chat.wait_until_idle()
    [(kind, text)] = list_info_messages(chat)
    assert (kind, "refused the API key" in text) == ("error", True)


def test_noninteractive_workflow_prints_report_to_stdout_and_progress_to_stderr(
    rota, team, project_directory
):
    result = rota("chat", "-p", LAUNCH_COMMAND)
    assert f"# {QUESTION}\n" in result.stdout
    assert "Researching question 4: What about fees?" in result.stderr
