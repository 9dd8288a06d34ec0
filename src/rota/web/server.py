"""The HTTP server of `rota serve`."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from rota.common.errors import BadInput
from rota.domain.settings import Settings
from rota.web.authentication import AUTHENTICATOR, Authenticator, add_security_headers

GetFailures = Callable[[], Mapping[str, str]]


def format_base_url(host: str, port: int) -> str:
    """Return the URL of `host` and `port`, with a wildcard `host` replaced by loopback."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def open_http_server(
    settings: Settings, get_failures: GetFailures, routes: Iterable[web.RouteDef] = ()
) -> AsyncIterator[str]:
    """Serve `routes` and /healthz on the host and port in `settings`, and yield the base URL.

    /healthz responds with 503 if `get_failures` returns any failure. Raise BadInput if the address
    cannot be bound.
    """

    async def serve_health(request: web.Request) -> web.Response:
        failures = get_failures()  # unauthenticated, so the error messages are only logged
        body = {"ok": not failures, "failing": sorted(failures)}
        return web.json_response(body, status=503 if failures else 200)

    authenticator = Authenticator(settings)
    app = web.Application(middlewares=[authenticator.authenticate_request])
    app[AUTHENTICATOR] = authenticator
    app.on_response_prepare.append(add_security_headers)
    app.router.add_get("/healthz", serve_health)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise BadInput(
                f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
                "Stop the other server, or set ROTA_HOST and ROTA_PORT."
            ) from None
        yield format_base_url(settings.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
