"""Resolves a model's source to GGUF files, downloading and converting it once.

Each source has a directory in the cache. `partial/` holds unfinished work, and is guarded by a
file lock. `gguf/` appears by a rename once it is complete, so reading it needs no lock.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rota.agent.local.progress import Progress, ProgressCallback
from rota.agent.local.resources import require_resources
from rota.agent.local.source import get_entry_directory
from rota.common.errors import ExecutionError
lazy from rota.agent.local.conversion import Converter, estimate_output_bytes
lazy from rota.agent.local.hub import Repository

PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_0", "q8_0")
CONFIG_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def get_gguf_files(source: str, cache_directory: Path, report: ProgressCallback) -> list[Path]:
    """Return the GGUF shards of `source`: an absolute path, or `OWNER/NAME[/FILE]` on the hub."""
    if not source.startswith("/"):
        entry_directory = get_entry_directory(source, cache_directory)
        return _get_or_build_files(
            entry_directory, partial(_download_model, source, report), report
        )

    path = Path(source)
    directory = path if path.is_dir() else path.parent
    file_sizes = {file.name: file.stat().st_size for file in directory.iterdir() if file.is_file()}
    paths = [
        directory / filename
        for filename in _select_weights(file_sizes, "" if path.is_dir() else path.name)
    ]
    if paths[0].suffix != ".safetensors":
        return paths
    fingerprint = repr([(str(file), file.stat().st_mtime_ns) for file in paths]).encode()
    entry_name = f"{directory.name}-{hashlib.sha256(fingerprint).hexdigest()[:16]}"
    build = partial(_convert_directory, paths, report)
    return _get_or_build_files(get_entry_directory(entry_name, cache_directory), build, report)


def _select_weights(file_sizes: Mapping[str, int], filename: str) -> list[str]:
    """Return all shards of `filename`, or else of the preferred GGUF, or else the safetensors."""

    def rank_gguf(name: str) -> tuple[list[bool], int]:
        return [kind not in name.lower() for kind in PREFERRED_QUANTIZATIONS], file_sizes[name]

    if filename and filename not in file_sizes:
        raise ExecutionError(f"There is no file {filename!r}.")
    if not filename:
        candidates = [
            name for name in file_sizes if name.endswith(".gguf") and "mmproj" not in name
        ]
        filename = min(candidates, key=rank_gguf, default="")
    if filename and not filename.endswith(".safetensors"):
        stem = _SHARD_SUFFIX.sub("", filename)
        shards = [name for name in file_sizes if name != stem == _SHARD_SUFFIX.sub("", name)]
        return [filename] if filename == stem else sorted(shards)
    if shards := [name for name in file_sizes if re.fullmatch(r"model[^/]*\.safetensors", name)]:
        return sorted(shards)
    raise ExecutionError("It has neither a .gguf file nor model*.safetensors files.")


def _get_or_build_files(
    entry_directory: Path, build: Callable[[Path], list[Path]], report: ProgressCallback
) -> list[Path]:
    """Return the GGUF files cached in `entry_directory`. On a miss, `build` creates them."""
    gguf_directory, work_directory = entry_directory / "gguf", entry_directory / "partial"
    if not gguf_directory.exists():
        with _lock_directory(entry_directory, report):
            if not gguf_directory.exists():
                work_directory.mkdir(exist_ok=True)
                paths = build(work_directory)
                for path in paths:
                    with path.open("rb") as file:
                        os.fsync(file.fileno())
                paths[0].parent.rename(gguf_directory)
    shutil.rmtree(work_directory, ignore_errors=True)
    return sorted(gguf_directory.glob("*.gguf"))


@contextmanager
def _lock_directory(directory: Path, report: ProgressCallback) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report(Progress("wait", "Waiting for another Rota process to download the model"))
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _download_model(source: str, report: ProgressCallback, work_directory: Path) -> list[Path]:
    owner, name, *file_path = source.split("/")
    repository = Repository(f"{owner}/{name}", work_directory)
    for directory in set(work_directory.iterdir()) - {repository.directory}:
        shutil.rmtree(directory)  # an older commit, or an interrupted conversion

    filenames = _select_weights(repository.file_sizes, "/".join(file_path))
    total_bytes = weight_bytes = sum(repository.file_sizes[name] for name in filenames)
    disk_bytes = total_bytes - repository.count_downloaded_bytes(filenames)
    converter = None
    if filenames[0].endswith(".safetensors"):
        repository.download_files([name for name in CONFIG_FILES if name in repository.file_sizes])
        converter = Converter(repository.directory)
        weight_bytes = estimate_output_bytes(total_bytes)
        disk_bytes += weight_bytes
    require_resources(weight_bytes, disk_bytes, work_directory.parent.parent)

    repository.download_files(
        filenames,
        lambda count: report(Progress("download", f"Downloading {source}", count, total_bytes)),
    )
    paths = [repository.get_path(filename) for filename in filenames]
    return _convert_shards(converter, paths, report, work_directory) if converter else paths


def _convert_directory(
    shard_paths: Sequence[Path], report: ProgressCallback, work_directory: Path
) -> list[Path]:
    converter = Converter(shard_paths[0].parent)
    weight_bytes = estimate_output_bytes(sum(path.stat().st_size for path in shard_paths))
    require_resources(weight_bytes, weight_bytes, work_directory.parent.parent)
    return _convert_shards(converter, shard_paths, report, work_directory)


def _convert_shards(
    converter: Converter,
    shard_paths: Sequence[Path],
    report: ProgressCallback,
    work_directory: Path,
) -> list[Path]:
    total_bytes = sum(path.stat().st_size for path in shard_paths)
    output_path = work_directory / "converted/model.gguf"
    output_path.parent.mkdir(exist_ok=True)
    converter.write_gguf(
        shard_paths,
        output_path,
        lambda count: report(Progress("convert", "Converting the model", count, total_bytes)),
    )
    return [output_path]
