"""The webhook trigger. It accepts only the schedule's secret, never the server's token."""

from aiohttp import web

from rota import operations
from rota.common.errors import BadInput
from rota.operations import Caller
from rota.web.api.http import build_error_response, read_body
from rota.web.authentication import get_bearer_token

MAX_PAYLOAD_BYTES = 2**18


def build_routes(caller: Caller) -> list[web.RouteDef]:
    async def handle_event(request: web.Request) -> web.Response:
        name, secret = request.match_info["schedule"], _get_secret(request)
        # The client is unauthenticated, so the response must not reveal which names exist.
        if not (schedule_id := await operations.authenticate_webhook(caller, name, secret)):
            message = "No webhook has that name and secret. Send `Authorization: Bearer SECRET`."
            challenge = {"WWW-Authenticate": "Bearer"}
            return web.json_response({"error": message}, status=401, headers=challenge)
        try:
            payload = _decode_payload(await read_body(request, MAX_PAYLOAD_BYTES))
            idempotency_key = request.headers.get("Idempotency-Key")
            run, is_new = await operations.accept_webhook_event(
                caller, schedule_id, payload, idempotency_key
            )
        except BadInput as error:
            return build_error_response(error)
        return web.json_response(
            {"run": run.id, "duplicate": not is_new}, status=202 if is_new else 200
        )

    return [web.post("/hooks/{schedule}", handle_event)]


def _get_secret(request: web.Request) -> str:
    """Return the secret of `request`, from the `secret` query parameter or the bearer token.

    The query parameter supports senders that cannot set headers.
    """
    return request.query.get("secret") or get_bearer_token(request)


def _decode_payload(body: bytes) -> str:
    """Return `body` decoded as UTF-8. Raise BadInput for invalid UTF-8 or a NUL byte."""
    if b"\0" in body:
        raise BadInput("The body must be text, but it contains a NUL byte.")
    try:
        return body.decode()
    except UnicodeDecodeError as error:
        raise BadInput(f"The body must be UTF-8 text, but byte {error.start} is invalid.") from None
