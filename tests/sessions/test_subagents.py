import subprocess
from pathlib import Path

import pytest

from rota.domain import tool_allowlists
from tests.fakes.model import HANG, build_call_reply, build_http_error_reply, build_text_reply
from tests.harness import async_wait_until
from tests.sandbox.calls import build_command_reply
from tests.sessions.driver import GATED_COMMAND, parse_results
from tests.sessions.test_commands import ESCALATED

WORKTREE = {"isolation": "worktree"}


def build_task_reply(prompt="Do it.", **options):
    return build_call_reply("task", prompt=prompt, description="job", **options)


async def run_subagent(chat, **options):
    """Run a foreground subagent in `chat` with the tool arguments `options`; return the result."""
    [result] = await chat.call_tools(build_task_reply(run_in_background=False, **options))
    return result


def run_git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(project_directory):
    run_git("init", "-q")
    run_git("config", "user.name", "Test")
    run_git("config", "user.email", "test@example.com")
    run_git("config", "status.showUntrackedFiles", "no")
    (project_directory / ".gitignore").write_text("*.pdf\n")
    run_git("add", ".")
    run_git("commit", "-qm", "Start")
    return project_directory


def parse_worktree_path(result):
    """Return the path of the retained worktree that the tool `result` names."""
    return Path(result["output"].split("Its changes are in ")[1].split(",")[0])


async def test_documented_task_example_runs_background_subagent(chat, project_directory):
    (project_directory / "config.py").write_text("def parse(): ...\n")
    chat.script_subagents(
        build_call_reply("grep", pattern="def parse"),
        lambda request: build_text_reply(request.results[0]),
    )
    example = '{"prompt":"Locate the configuration parser and report its file path; do not edit files.","description":"Find the configuration entry point","subagent_type":"explore","run_in_background":true,"isolation":"none"}'  # noqa: E501
    [started] = await chat.call_tools(build_call_reply("task", example))
    assert started["status"] == "running"
    await chat.wait_until_idle()
    assert "entry point) ended: completed.\n./config.py:1:def parse" in chat.model_input
    assert chat.subagent_requests[0].user.startswith("Locate the configuration parser")


@pytest.mark.parametrize(
    ("subagent_type", "expected_tools"),
    [
        ("explore", {"read_file", "list_dir", "grep"}),
        ("plan", {"read_file", "list_dir", "grep", "todo_write"}),
        (
            "general-purpose",
            {*tool_allowlists.COMMANDS, *tool_allowlists.FILES, *tool_allowlists.WEB},
        ),
    ],
)
async def test_subagent_can_call_only_tools_of_its_type(chat, subagent_type, expected_tools):
    forbidden_tools = sorted({*tool_allowlists.SESSION, *tool_allowlists.RUN} - expected_tools)
    chat.script_subagents(
        sum(map(build_call_reply, forbidden_tools[1:]), build_call_reply(forbidden_tools[0])),
        build_text_reply("Done."),
    )
    await run_subagent(chat, subagent_type=subagent_type)
    assert set(chat.subagent_requests[0].tools) == expected_tools
    errors = [result["error"].split(".")[0] for result in parse_results(chat.subagent_requests[-1])]
    assert errors == [f"You have no tool {name!r}" for name in forbidden_tools]


async def test_subagent_escalation_is_denied_without_approval_request(chat):
    chat.frontend.approves = True
    chat.script_subagents(build_command_reply("true", **ESCALATED), build_text_reply("Done."))
    await run_subagent(chat)
    assert "no user can approve" in chat.subagent_requests[-1].results[0]
    assert chat.frontend.approval_requests == []


async def test_subagent_model_must_be_in_allowlist(open_chat):
    chat = await open_chat(task_models=["openai-chat:small"])
    assert "not allowed" in (await run_subagent(chat, model="openai-chat:huge"))["error"]
    await run_subagent(chat, model="openai-chat:small")
    assert [request.body["model"] for request in chat.subagent_requests] == ["small"]


async def test_subagents_beyond_concurrency_limit_of_eight_are_queued(chat):
    chat.script_subagents(HANG)
    started = await chat.call_tools(*(build_task_reply(f"{number}") for number in range(10)))
    await async_wait_until(lambda: len(chat.subagent_requests) == 8)
    await chat.send_and_wait("Anything?")
    assert len(chat.subagent_requests) == 8
    await chat.call_tool(
        "kill_task", task_id=started[int(chat.subagent_requests[0].user)]["task_id"]
    )
    await async_wait_until(lambda: len(chat.subagent_requests) == 9)


async def test_resume_from_restores_transcript_and_directory_of_finished_subagent(
    chat, project_directory
):
    (project_directory / "sub").mkdir()
    assert "No such file" in (await run_subagent(chat, cwd="missing"))["error"]
    chat.script_subagents(
        build_text_reply("First answer."),
        build_command_reply("pwd"),
        build_text_reply("Second answer."),
        HANG,
    )
    first = (await run_subagent(chat, prompt="One.", cwd="sub"))["task_id"]
    await chat.run_command("cd /tmp")
    assert (
        "of type general-purpose"
        in (await run_subagent(chat, resume_from=first, subagent_type="plan"))["error"]
    )
    second = await run_subagent(chat, prompt="Two.", resume_from=first)
    assert second["output"] == "Second answer."
    assert chat.subagent_requests[-1].user == "One.\nTwo."
    assert parse_results(chat.subagent_requests[-1])[0]["output"] == f"{project_directory}/sub\n"
    [third] = await chat.call_tools(build_task_reply(resume_from=second["task_id"]))
    assert "still running" in (await run_subagent(chat, resume_from=third["task_id"]))["error"]


async def test_killing_subagent_kills_its_processes(chat, sleep_processes):
    chat.script_subagents(
        build_command_reply(sleep_processes.three_process_command, background=True),
        build_command_reply(sleep_processes.three_process_command),
    )
    [started] = await chat.call_tools(build_task_reply())
    await async_wait_until(lambda: sleep_processes.count_alive() == 6)
    assert (await chat.call_tool("kill_task", task_id=started["task_id"]))["status"] == "killed"
    await async_wait_until(lambda: not sleep_processes.count_alive())


async def test_subagent_with_running_task_is_reminded_once_and_result_lists_task(chat):
    chat.script_subagents(
        build_command_reply(GATED_COMMAND, background=True), build_text_reply("Done.")
    )
    assert (await run_subagent(chat))["output"] == "Done.\n\nStopped unfinished when it ended: work"
    assert chat.subagent_requests[-1].user.count("Use wait_tasks") == 1


async def test_subagent_is_charged_to_parent_budget(open_chat):
    chat = await open_chat(turn_budget=0.5)
    chat.script_subagents(build_call_reply("list_dir").with_changes(usage=(100, 50_000)))
    assert (
        "ROTA_TURN_BUDGET"
        in (await chat.send_and_wait("Go.", build_task_reply(run_in_background=False))).text
    )
    assert len(chat.subagent_requests) == 1


async def test_worktree_isolation_requires_git_repository(chat):
    assert "git repository with a commit" in (await run_subagent(chat, **WORKTREE))["error"]


@pytest.mark.parametrize(
    "next_command", ["true", "git add . && git commit -qm Add", "mv made made.pdf"]
)
async def test_modified_worktree_is_retained_and_not_merged(repository, chat, next_command):
    chat.script_subagents(
        build_command_reply(f"echo new > made && {next_command}"), build_text_reply("Done.")
    )
    result = await run_subagent(chat, **WORKTREE)
    assert parse_results(chat.subagent_requests[-1])[0]["exit_code"] == 0
    assert [path.read_text() for path in parse_worktree_path(result).glob("made*")] == ["new\n"]
    assert f"working directory is {parse_worktree_path(result)}" in chat.subagent_requests[0].system
    assert not list(repository.glob("made*"))
    assert run_git("log", "--format=%s") == "Start\n"


async def test_unchanged_worktree_is_removed_and_resumed_subagent_stays_isolated(repository, chat):
    chat.script_subagents(
        build_text_reply("Looked."),
        build_command_reply("echo a >> made"),
        build_text_reply("Done."),
        build_command_reply("echo b >> made"),
        build_text_reply("Done."),
    )
    first = await run_subagent(chat, **WORKTREE)
    assert "worktree was removed" in first["output"]
    assert len(run_git("worktree", "list").splitlines()) == len(run_git("branch").splitlines()) == 1
    second = await run_subagent(chat, resume_from=first["task_id"])
    third = await run_subagent(chat, resume_from=second["task_id"], **WORKTREE)
    assert (parse_worktree_path(third) / "made").read_text() == "a\nb\n"
    assert not (repository / "made").exists()


async def test_failed_or_killed_subagent_reports_worktree_path(repository, chat):
    chat.script_subagents(build_command_reply("touch made"), build_http_error_reply(400))
    failed = await run_subagent(chat, **WORKTREE)
    assert failed["status"] == "failed" and (parse_worktree_path(failed) / "made").exists()
    chat.script_subagents(build_command_reply("touch made"), HANG)
    [started] = await chat.call_tools(build_task_reply(**WORKTREE))
    await async_wait_until(lambda: len(chat.subagent_requests) == 4)
    assert (
        parse_worktree_path(await chat.call_tool("kill_task", task_id=started["task_id"])) / "made"
    ).exists()
