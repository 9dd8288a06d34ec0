"""Suppression of repeated error messages, since each monitor or loop notice starts a turn."""

from dataclasses import replace

from rota.common.logs import log
from rota.sessions.frontend import OutgoingMessage, Turn

_SUPPRESSION_NOTE = (
    "Background work goes on. Until a turn succeeds or you write, I will not repeat this."
)


class FailureDeduplicator:
    """A filter that suppresses consecutive error messages of turns that task notices started."""

    def __init__(self) -> None:
        self._is_failing = False

    def suppress_repeat(self, turn: Turn, message: OutgoingMessage) -> OutgoingMessage:
        """Return `message`, or an empty answer if `turn` is a repeated background failure.

        The first error message of a series gets a note that later errors are suppressed.
        """
        was_failing = self._is_failing
        # GoalController handles the failures of goal turns.
        self._is_failing = message.kind == "error" and not (turn.prompted or turn.goal)
        if not self._is_failing:
            return message
        if not was_failing:
            return replace(message, text=f"{message.text}\n\n{_SUPPRESSION_NOTE}")
        log.info("turn failed again", turn=turn.id, error=message.text)
        return OutgoingMessage("answer", "", turn)
