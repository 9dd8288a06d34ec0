"""The effect of the web tools on the server's latency."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from urllib.parse import urlsplit

from driver import PROMPT, RotaInstance

from scenarios import Measurements, format_milliseconds, register_scenario

SENTENCE = "The harbour reopened on Monday, after engineers had inspected its cranes. "


def serve_page(size_kib: int) -> ThreadingHTTPServer:
    """Serve an HTML page of about `size_kib` KiB on loopback, and return the server."""
    paragraphs = (
        f"<p>{SENTENCE * 6}<a href='/{index}'>Part {index}</a></p>" for index in range(size_kib * 2)
    )
    body = f"<html><body><article>{''.join(paragraphs)}</article></body></html>".encode()

    class PageHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    site = ThreadingHTTPServer(("127.0.0.1", 0), PageHandler)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    return site


def measure_health_checks(rota: RotaInstance, until: Callable[[], bool]) -> Iterator[float]:
    """Yield each /healthz request's latency until `until()`, to detect stalls between slots."""
    connection = HTTPConnection(urlsplit(rota.list_events("serving")[0]["url"]).netloc)
    while not until():
        start_time = time.perf_counter()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        yield time.perf_counter() - start_time
        time.sleep(0.01)


@register_scenario("while-parsing", 10, 1_000, 9_000)
def measure_latency_while_parsing(rota: RotaInstance, size_kib: int) -> Measurements:
    """Measure the latency from slot to model request, while each run fetches and parses a page."""
    run_count, site = 20, serve_page(size_kib)
    rota.model.tool = ("fetchUrl", {"url": f"http://127.0.0.1:{site.server_port}/"})
    rota.start_server()
    first_slot = math.ceil(time.time()) + 10
    slots = range(first_slot, first_slot + run_count + 1)
    job = {"prompt": PROMPT, "hosts": ["127.0.0.1"]}
    rota.apply_schedules(
        "due",
        [job | {"at": datetime.fromtimestamp(timestamp, UTC).isoformat()} for timestamp in slots],
    )
    rota.wait_for_runs(1)  # a server's first run loads what later ones reuse
    health_latencies = list(measure_health_checks(rota, until=lambda: time.time() > slots[-1]))
    rota.wait_for_runs(len(slots))
    site.shutdown()
    if SENTENCE not in rota.model.tool_result:
        sys.exit(f"The page was not read: {rota.model.tool_result[:300]}")
    _, *latencies = (
        timestamp - slot for timestamp, slot in zip(rota.model.start_times, slots, strict=True)
    )
    yield (
        f"slot to model request, p50 of {run_count}, beside pages of {size_kib:,} KiB",
        format_milliseconds(median(latencies)),
    )
    yield "the worst", format_milliseconds(max(latencies))
    yield (
        f"the slowest of {len(health_latencies):,} health checks meanwhile",
        format_milliseconds(max(health_latencies)),
    )
