"""File tools. Each runs as a command in the sandbox, so it has the same isolation as a command."""

from io import BytesIO
from typing import Annotated

from pydantic import Field

from rota.agent.tool import Json, tool
from rota.common.errors import BadInput
from rota.common.text import format_preview
from rota.sandbox.output import MAX_SHOWN_BYTES
from rota.sandbox.shell import Shell
from rota.tools.scripts import REQUIRE_FILE, REQUIRE_MAX_SIZE, run_sandbox_script
from rota.tools.tool_context import NonEmptyString, ToolContext
from rota.tools.toolset import Toolset

MAX_EDIT_FILE_MIB = 8
_REQUIRE_FREE_SPACE = '[ "$(ulimit -f)" != 0 ] || { echo "The workspace is full." >&2; exit 2; }; '
_LIMIT_OUTPUT = f" | head -c {4 * MAX_SHOWN_BYTES}"

PositiveInteger = Annotated[int, Field(ge=1)]


def _format_output(
    context: ToolContext, output: bytes, truncation_hint: str, max_bytes: int = MAX_SHOWN_BYTES
) -> str:
    """Decode the first `max_bytes` of `output`, and append `truncation_hint` if it is longer.

    Scripts read more than `max_bytes`, so that no secret is truncated before it is masked.
    """
    text = context.sandbox.decode_output(output[:max_bytes])
    return f"{text}\n[… cut. {truncation_hint}]" if len(output) > max_bytes else text


@tool()
async def read_file(
    context: ToolContext,
    path: NonEmptyString,
    offset: PositiveInteger = 1,
    limit: PositiveInteger = 2_000,
) -> str:
    """Read `limit` lines of a text file, from line `offset`."""
    script = REQUIRE_FILE + 'exec <"$1" && tail -n "+$2" | head -n "$3"' + _LIMIT_OUTPUT
    output = await run_sandbox_script(context.shell, script, path, str(offset), str(limit + 1))
    if b"\0" in output:
        raise BadInput(f"{format_preview(path)} is not a text file. Use a command to inspect it.")
    shown_bytes = b"".join(BytesIO(output).readlines()[:limit])[:MAX_SHOWN_BYTES]
    next_offset = offset + max(shown_bytes.count(b"\n"), 1)  # skip a line that is too long to show
    return (
        _format_output(context, output, f"Go on from offset {next_offset}.", len(shown_bytes))
        or "(nothing)"
    )


async def _write_bytes(shell: Shell, path: str, data: bytes) -> None:
    """Write `data` to the regular file `path` in the sandbox, creating its parent directories."""
    script = f'{_REQUIRE_FREE_SPACE}if [ -e "$1" ]; then {REQUIRE_FILE}fi; '
    script += 'mkdir -p -- "$(dirname -- "$1")" && cat >"$1"'
    await run_sandbox_script(shell, script, path, stdin=data)


@tool(has_effects=True)
async def write_file(context: ToolContext, path: NonEmptyString, content: str) -> Json:
    """Create or overwrite a file."""
    async with context.sandbox.edit_lock:
        await _write_bytes(context.shell, path, content.encode())
    return {"success": True}


@tool(has_effects=True)
async def edit_file(
    context: ToolContext,
    path: NonEmptyString,
    old_string: str,
    new_string: str,
    replace_all: bool = False,
) -> Json:
    """Replace exact text in a file. It must occur once, unless replace_all."""
    old_bytes, new_bytes = old_string.encode(), new_string.encode()
    async with context.sandbox.edit_lock:  # concurrent edits would overwrite each other
        script = REQUIRE_FILE + REQUIRE_MAX_SIZE + 'cat <"$1"'
        data = await run_sandbox_script(
            context.shell, script, path, str(MAX_EDIT_FILE_MIB), masked=False
        )
        if old_bytes not in data and b"\r\n" in data:
            old_bytes, new_bytes = (text.replace(b"\n", b"\r\n") for text in (old_bytes, new_bytes))
        match_count = data.count(old_bytes) if old_bytes else 0
        if not match_count or (match_count > 1 and not replace_all):
            hint = (
                "Add the text around it." if match_count else "Read the file, and copy it exactly."
            )
            raise BadInput(
                f"old_string occurs {match_count} times in {format_preview(path)}. {hint}"
            )
        await _write_bytes(context.shell, path, data.replace(old_bytes, new_bytes))
    return {"success": True, "replaced": match_count}


@tool("list_dir")
async def list_directory(context: ToolContext, path: str = ".") -> str:
    """List a directory."""
    script = 'cd -- "$1" && pwd && ls -lAph --time-style=long-iso | tail -n +2' + _LIMIT_OUTPUT
    return _format_output(
        context,
        await run_sandbox_script(context.shell, script, path),
        "Use a command to see the rest.",
    )


@tool("grep")
async def search_files(
    context: ToolContext, pattern: str, path: str = ".", glob: str = "*", ignore_case: bool = False
) -> str:
    """Search files for an extended regular expression. Gives path:line:text."""
    grep_command = (
        'grep -rnIE $4 --exclude-dir={.git,node_modules,.venv} --include="$3" -e "$1" -- "$2"'
    )
    script = f"{grep_command} 2>&1{_LIMIT_OUTPUT}"
    output = await run_sandbox_script(
        context.shell, script, pattern, path, glob, "-i" if ignore_case else ""
    )
    return _format_output(context, output, "Narrow the search.") or "No matches."


TOOLSET = Toolset([read_file, write_file, edit_file, list_directory, search_files])
