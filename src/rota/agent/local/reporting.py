"""Reports the preparation of a local model to the transcript, the log and a progress bar."""

from rota.agent.local.progress import Progress, ProgressCallback
from rota.agent.transcript import Transcript
from rota.common.logs import log
from rota.domain.transcript_entries import LogEntry

MILESTONE_PERCENT = 25


class ProgressReporter:
    """Logs the start of each stage. If `display` is None, it also logs download milestones."""

    def __init__(self, transcript: Transcript, display: ProgressCallback | None) -> None:
        self._transcript = transcript
        self._display = display
        self._last_milestone: tuple[str, int] | None = None

    async def __call__(self, progress: Progress) -> None:
        is_stepped = progress.stage == "download" and not self._display
        step = min(progress.percent, 99) // MILESTONE_PERCENT if is_stepped else 0
        milestone = (progress.stage, step)
        if progress.stage != "done" and milestone != self._last_milestone:
            self._last_milestone = milestone
            log.info("preparing model", progress=str(progress))
            self._transcript.add_entry(LogEntry(text=f"{progress}."))
            await self._transcript.commit()
        if self._display:
            self._display(progress)
