"""The JSON API: `endpoints` defines it, `http` serves it, and `openapi` documents it."""

from functools import partial

from aiohttp import web

from rota.operations import Caller
from rota.runs.runner import Runner
from rota.web.api import http, openapi
from rota.web.api.endpoints import ENDPOINTS


def build_routes(caller: Caller, runner: Runner) -> list[web.RouteDef]:
    return [
        web.get("/api/openapi.json", openapi.serve_document),
        *(
            web.route(
                endpoint.method,
                endpoint.path,
                partial(http.handle_request, caller, runner, endpoint),
            )
            for endpoint in ENDPOINTS
        ),
        web.route("*", "/api/{rest:.*}", http.handle_unknown_path),
    ]
