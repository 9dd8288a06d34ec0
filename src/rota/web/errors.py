"""The HTTP status of each rejected request, for the API and the dashboard alike."""

from rota.common.errors import BadInput, ConflictError, NotFoundError, RateLimitError


class BodyTooLargeError(BadInput):
    """A request body exceeds its size limit."""


_STATUSES = {NotFoundError: 404, ConflictError: 409, BodyTooLargeError: 413, RateLimitError: 429}


def get_error_status(error: BadInput) -> int:
    return _STATUSES.get(type(error), 400)
