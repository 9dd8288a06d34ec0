"""A progress bar for the download and the conversion of a local model."""

from rich.console import Console
lazy from rich import progress as rich_progress

from rota.agent.local.progress import Progress, ProgressCallback
from rota.common.text import strip_controls


def create_progress_display(console: Console) -> ProgressCallback | None:
    """Return a callback that draws a progress bar on `console`, or None for a non-terminal."""
    return _ProgressBar(console).update_bar if console.is_terminal else None


class _ProgressBar:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._bar: rich_progress.Progress | None = None
        self._description = ""

    def update_bar(self, progress: Progress) -> None:
        """Update the progress bar to show `progress`.

        A changed `description` starts a new bar. No bar is started if `total_bytes` is 0.
        """
        if self._bar and progress.description != self._description:
            self._bar.stop()
            self._bar = None
        if not progress.total_bytes:
            return
        if not self._bar:
            self._bar, self._description = self._start_bar(progress), progress.description
        self._bar.update(self._bar.task_ids[0], completed=progress.completed_bytes)

    def _start_bar(self, progress: Progress) -> rich_progress.Progress:
        bar = rich_progress.Progress(
            rich_progress.TextColumn("{task.description}", markup=False),
            rich_progress.BarColumn(),
            rich_progress.DownloadColumn(),
            rich_progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
        )
        bar.add_task(
            strip_controls(progress.description),
            total=progress.total_bytes,
            completed=progress.completed_bytes,
        )
        bar.start()
        return bar
