"""Tests of the file tools and attachments."""

import pytest

from rota.common.errors import BadInput
from rota.domain.records import File
from rota.tools.attachments import read_attachments
from tests.fakes.model import build_call_reply, build_report_reply
from tests.harness import async_wait_until
from tests.sandbox.calls import build_command_reply

FINAL_REPORT = build_report_reply("Done.")


def build_edit_reply(path, old_string, new_string, **options):
    return build_call_reply(
        "edit_file", path=path, old_string=old_string, new_string=new_string, **options
    )


async def test_file_tools_write_edit_read_list_and_search(run_job, get_tool_results):
    path = "-a dir/$(x) 'é'.txt"
    await run_job(
        build_call_reply("write_file", path=path, content="one\ntwo\nTwo\n"),
        build_edit_reply(path, "one", "1") + build_edit_reply(path, "two", "2"),
        build_call_reply("read_file", path=path)
        + build_call_reply("list_dir", path="-a dir")
        + build_call_reply("grep", pattern="^(1|two)", glob="*.txt", ignore_case=True)
        + build_call_reply("grep", pattern="1", glob="*.md"),
        FINAL_REPORT,
    )
    content, listing, matches, no_matches = get_tool_results()[3:]
    assert content == "1\n2\nTwo\n"
    assert listing.startswith("/workspace/-a dir\n")
    assert listing.endswith(" $(x) 'é'.txt\n")
    assert (matches, no_matches) == (f"./{path}:1:1\n./{path}:3:Two\n", "No matches.")


async def test_truncated_read_reports_next_offset(run_job, get_tool_results):
    await run_job(
        build_command_reply(
            "seq 5 > five; seq 100000 109999 > many; printf '%20000s\\nend' x > wide; : > empty"
        ),
        build_call_reply("read_file", path="five", offset=2, limit=2)
        + build_call_reply("read_file", path="five", offset=4, limit=2)
        + build_call_reply("read_file", path="many", limit=9_000)
        + build_call_reply("read_file", path="wide")
        + build_call_reply("read_file", path="empty"),
        FINAL_REPORT,
    )
    middle_lines, last_lines, many_lines, long_line, empty = get_tool_results()[1:]
    assert (middle_lines, last_lines, empty) == (
        "2\n3\n\n[… cut. Go on from offset 4.]",
        "4\n5\n",
        "(nothing)",
    )
    assert many_lines.endswith("102339\n1023\n[… cut. Go on from offset 2341.]")
    assert long_line.endswith("[… cut. Go on from offset 2.]")


async def test_edit_requires_unique_match_and_preserves_line_endings_and_mode(
    run_job, get_tool_results
):
    await run_job(
        build_command_reply("printf 'a\\r\\nb\\r\\na\\r\\n' > f; chmod 750 f"),
        build_edit_reply("f", "a", "x")
        + build_edit_reply("f", "z", "x")
        + build_edit_reply("f", "", "x"),
        build_edit_reply("f", "a\nb", "a\nc"),
        build_edit_reply("f", "a", "x", replace_all=True),
        build_command_reply("stat -c %a f; cat -A f"),
        FINAL_REPORT,
    )
    assert [result["error"] for result in get_tool_results()[1:4]] == [
        "old_string occurs 2 times in f. Add the text around it.",
        *["old_string occurs 0 times in f. Read the file, and copy it exactly."] * 2,
    ]
    assert get_tool_results()[-1]["output"] == "750\nx^M$\nc^M$\nx^M$\n"


async def test_special_binary_and_oversized_files_are_rejected(run_job, get_tool_results):
    await run_job(
        build_command_reply("mkfifo pipe; printf 'a\\0' > binary; truncate -s 9M big"),
        build_call_reply("read_file", path="pipe")
        + build_call_reply("read_file", path="/dev/zero")
        + build_call_reply("read_file", path="binary")
        + build_edit_reply("big", "a", "b")
        + build_call_reply("write_file", path="pipe", content="x"),
        FINAL_REPORT,
    )
    assert [result["error"] for result in get_tool_results()[1:]] == [
        "pipe is not a file",
        "/dev/zero is not a file",
        "binary is not a text file. Use a command to inspect it.",
        "big is over 8 MiB",
        "pipe is not a file",
    ]


async def test_file_tools_do_not_follow_symlinks_to_host(
    run_job, get_tool_results, readable_directory
):
    (readable_directory / "app.log").chmod(0o666)
    await run_job(
        build_command_reply(
            f"ln -s {readable_directory}/app.log file; ln -s {readable_directory} dir; "
            "echo mine > a; ln -s a own"
        ),
        build_call_reply("read_file", path="own")
        + build_call_reply("grep", pattern="ERROR", path="dir/")
        + build_call_reply("read_file", path="file")
        + build_call_reply("read_file", path=f"../..{readable_directory}/app.log")
        + build_call_reply("list_dir", path="dir")
        + build_call_reply("write_file", path="file", content="x")
        + build_call_reply("write_file", path="dir/new", content="x")
        + build_edit_reply("file", "ERROR", "x"),
        FINAL_REPORT,
    )
    _, internal_link_content, grep_output, *rejected_results = get_tool_results()
    assert (internal_link_content, grep_output) == (
        "mine\n",
        "grep: dir/: No such file or directory\n",
    )
    assert [result["success"] for result in rejected_results] == [False] * 6
    assert [(file.name, file.read_text()) for file in readable_directory.iterdir()] == [
        ("app.log", "ERROR disk\n")
    ]


async def test_edit_in_full_workspace_fails_and_preserves_file(
    start_engine, model, get_tool_results, home
):
    engine = await start_engine(workspace_size="1MiB")
    schedule = engine.add_schedule(prompt="Work.")
    workspace = home / "workspaces" / schedule.id / "workspace"
    workspace.mkdir(parents=True)
    (workspace / "big").write_bytes(b"x" * 2**21)
    (workspace / "notes").write_text("old")
    (workspace / "notes").chmod(0o666)
    model.set_script(build_edit_reply("notes", "old", "new"), FINAL_REPORT)
    await engine.fire_schedule()
    assert get_tool_results()[0]["error"] == "The workspace is full."
    assert (workspace / "notes").read_text() == "old"


async def test_missing_attachment_is_rejected_and_delivered_after_retry(
    run_job, get_tool_results, engine, slack
):
    await run_job(
        build_report_reply("Chart.", files=["chart.png"]),
        build_command_reply("printf '\\x89PNG\\0\\r\\n' > /output/chart.png"),
        build_report_reply("Chart.", files=["/output/chart.png"]),
        to="slack:#eng",
    )
    assert get_tool_results()[0] == {"success": False, "error": "/output/chart.png is not a file"}
    async with engine.run_outbox():
        await async_wait_until(lambda: engine.list_runs()[0].delivery == "delivered")
        await async_wait_until(slack.list_shared_files)
    assert [file[:2] for file in slack.list_shared_files()] == [("chart.png", b"\x89PNG\0\r\n")]


async def test_only_regular_files_in_output_can_be_attached(open_shell, readable_directory):
    terminal = open_shell(mounts=[f"{readable_directory}:/data"])
    await terminal(
        f"cd /output; ln -s {readable_directory}/app.log host; "
        "ln -s /data/app.log mount; ln -s /data dir; "
        "ln -s /proc/self/environ env; mkfifo pipe; : > empty; truncate -s 21M big; "
        "echo 1 > a; ln -s a own"
    )
    assert await read_attachments(terminal.shell, ["own", "own"]) == [File("own", b"1\n")]
    for path, expected_error in {
        "host": "is not a file",
        "pipe": "is not a file",
        "mount": "is not in /output",
        "dir/app.log": "is not in /output",
        "env": "is not in /output",
        "../data/app.log": "is not in /output",
        "/etc/passwd": "is not in /output",
        "empty": "is empty",
        "big": "is over 20 MiB",
    }.items():
        with pytest.raises(BadInput, match=expected_error):
            await read_attachments(terminal.shell, [path])
