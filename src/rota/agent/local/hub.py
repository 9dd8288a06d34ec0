"""Resumable downloads from the Hugging Face hub.

`hf_hub_download` discards a partial file when its process ends, so this module keeps its own.
"""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import hf_hub_url, model_info
from huggingface_hub.constants import ENDPOINT
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers, disable_progress_bars  # type: ignore[attr-defined]

from rota.common.errors import ExecutionError

METADATA_TIMEOUT_SECONDS = 30


class _CountingWriter(io.BufferedWriter):
    def __init__(self, path: Path, on_write: Callable[[], None]) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._on_write = on_write

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        byte_count = super().write(data)
        self._on_write()
        return byte_count


class Repository:
    """The latest commit of `repository_id`, whose files go to a subdirectory of `directory`."""

    def __init__(self, repository_id: str, directory: Path) -> None:
        disable_progress_bars()
        try:
            info = model_info(repository_id, files_metadata=True, timeout=METADATA_TIMEOUT_SECONDS)
        except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
            raise _describe_error(error) from None
        files = info.siblings or []
        self._id, self._commit = repository_id, info.sha
        self._checksums = {file.rfilename: file.lfs.sha256 for file in files if file.lfs}
        self.file_sizes = {file.rfilename: file.size or 0 for file in files}
        self.directory = directory / Path(str(info.sha)).name  # never resume another commit's file

    def get_path(self, filename: str) -> Path:
        return self.directory / Path(filename).name

    def count_downloaded_bytes(self, filenames: Iterable[str]) -> int:
        return sum(path.stat().st_size for path in map(self.get_path, filenames) if path.exists())

    def download_files(
        self, filenames: Sequence[str], on_progress: Callable[[int], None] = lambda count: None
    ) -> None:
        """Download the missing bytes of `filenames`. `on_progress` receives the bytes on disk."""

        def report_progress() -> None:
            on_progress(self.count_downloaded_bytes(filenames))

        self.directory.mkdir(parents=True, exist_ok=True)
        report_progress()
        for filename in filenames:
            with _CountingWriter(self.get_path(filename), report_progress) as file:
                try:
                    http_get(
                        hf_hub_url(self._id, filename, revision=self._commit),
                        file,
                        resume_size=file.tell(),
                        headers=build_hf_headers(),
                        expected_size=self.file_sizes[filename],
                    )
                except httpx2.HTTPError as error:
                    raise _describe_error(error) from None
            self._verify_checksum(filename)

    def _verify_checksum(self, filename: str) -> None:
        if expected := self._checksums.get(filename):
            with self.get_path(filename).open("rb") as file:
                actual = hashlib.file_digest(file, "sha256").hexdigest()
            if actual != expected:
                self.get_path(filename).unlink()
                raise ExecutionError(
                    f"The SHA-256 of {filename} differs from the hub's, so the file was deleted. "
                    "The next use downloads it again."
                )


def _describe_error(error: Exception) -> ExecutionError:
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return ExecutionError(
            f"The hub answered HTTP {error.response.status_code}. Check the repository's name. "
            "A private or gated repository needs HF_TOKEN."
        )
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return ExecutionError(
        f"The download from {urlsplit(ENDPOINT).hostname} failed ({cause}). "
        "The next run resumes it, and `rota trigger NAME` starts a schedule's run now."
    )
