"""Execution of Rota's internal scripts in the sandbox, with the same access as any command."""

import asyncio

from rota.common.errors import BadInput
from rota.sandbox.shell import Shell

_TIMEOUT_SECONDS = 60
_MAX_OUTPUT_BYTES = 40 * 2**20  # twice the maximum attachment size

# Precondition checks for a script whose $1 is a path and whose $2 is a size limit in MiB.
REQUIRE_FILE = '[ -f "$1" ] || { echo "$1 is not a file" >&2; exit 2; }; '
REQUIRE_MAX_SIZE = (
    '[ "$(wc -c <"$1")" -le $(($2 << 20)) ] || { echo "$1 is over $2 MiB" >&2; exit 2; }; '
)


async def run_sandbox_script(
    shell: Shell, script: str, *arguments: str, stdin: bytes | None = None, masked: bool = True
) -> bytes:
    """Run `script` with `arguments` and `stdin` in `shell`, and return its standard output.

    Secrets in the output are masked if `masked` is set. The script must limit its own output. A
    non-zero exit code, a timeout or excessive output raises BadInput, because each is attributed to
    the caller's input.
    """
    output, error_output = bytearray(), bytearray()

    def append_output(data: bytes) -> None:
        output.extend(data)
        if len(output) > _MAX_OUTPUT_BYTES:
            raise BadInput(f"Script output exceeds the maximum of {_MAX_OUTPUT_BYTES >> 20} MiB.")

    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            exit_code = await shell.run_script(
                script,
                *arguments,
                stdout=append_output,
                stderr=lambda data: error_output.extend(data[: 1_000 - len(error_output)]),
                stdin=stdin,
                masked=masked,
            )
    except TimeoutError:
        raise BadInput(f"The script timed out after {_TIMEOUT_SECONDS} seconds.") from None
    if exit_code:
        raise BadInput(
            shell.sandbox.decode_output(error_output).strip()
            or f"The script failed with exit code {exit_code}."
        )
    return bytes(output)
