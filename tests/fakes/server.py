"""An aiohttp server in a dedicated thread, usable from subprocesses and from any event loop."""

import asyncio
import threading

from aiohttp import web


class LoopbackServer:
    """A loopback HTTP server and context manager. Subclasses implement `handle_request`."""

    port = 0

    async def handle_request(self, request):
        raise NotImplementedError

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def start(self):
        """Start listening on a free port, or on the previous port after `stop`."""

        async def start_runner():
            app = web.Application(client_max_size=2**28)
            app.router.add_route("*", "/{path:.*}", self.handle_request)
            self._runner = web.AppRunner(
                app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
            )
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
            self.port = self._runner.addresses[0][1]

        self.run_coroutine(start_runner())

    def stop(self):
        self.run_coroutine(self._runner.cleanup())

    def run_coroutine(self, coroutine):
        """Run `coroutine` on the server's event loop, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)


def drop_connection(request):
    """Abort the connection of `request`, and return a placeholder response that is never sent."""
    request.transport.abort()
    return web.Response()
