"""Checks that this machine has the memory and the disk space for a model."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from rota.agent.local.progress import format_bytes
from rota.common.errors import ExecutionError

MAX_KV_CACHE_BYTES = 1_500_000_000  # an estimate, for the default context window
ENGINE_OVERHEAD_BYTES = 300_000_000
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_resources(weight_bytes: int, disk_bytes: int, directory: Path) -> None:
    """Raise ExecutionError unless `weight_bytes` fit in memory and `disk_bytes` in `directory`."""
    errors = []
    memory_bytes = weight_bytes + min(weight_bytes, MAX_KV_CACHE_BYTES) + ENGINE_OVERHEAD_BYTES
    if memory_bytes > (available_bytes := _get_available_memory()):
        errors.append(
            f"It needs about {format_bytes(memory_bytes)} of memory, and "
            f"{format_bytes(available_bytes)} is available. Free some, or choose a smaller model."
        )
    if disk_bytes > (free_bytes := shutil.disk_usage(directory).free):
        errors.append(
            f"It needs {format_bytes(disk_bytes)} of disk space in {directory}, and "
            f"{format_bytes(free_bytes)} is free. Free some, or set ROTA_CACHE_DIRECTORY."
        )
    if errors:
        raise ExecutionError(" ".join(errors))


def _get_available_memory() -> int:
    """Return the available bytes. In a container, psutil reports the host's."""
    available_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no cgroup, or the limit is "max"
        return min(available_bytes, int(CGROUP_MEMORY_LIMIT.read_text()))
    return available_bytes
