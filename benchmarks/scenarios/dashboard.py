"""The latency of the dashboard's pages and the API's lists, with a long history."""

import json
import sqlite3
import time
import urllib.request
from contextlib import closing
from statistics import median

from driver import RotaInstance

from scenarios import Measurements, build_idle_schedules, format_milliseconds, register_scenario

TOKEN = "benchmark-token-0123"
REPORT = "## Today\n\n" + "- **One thing** happened, and [here](https://example.com) is why.\n" * 5

# A million real runs would take hours, so their rows are written directly. They span 30 days.
# One schedule has a tenth of them, one in 50 failed, and one report in 500 was not delivered.
HISTORY_SQL = """
CREATE TEMP TABLE generated_runs AS
    WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT :run_count)
    SELECT n, lower(hex(randomblob(6))) AS run, id AS schedule, name, n % 50 = 1 AS failed,
        :now - (:run_count - n) * (30 * 86400000000 / :run_count) AS due
    FROM numbers JOIN schedules
    ON schedules.rowid = iif(n % 10 = 0, 1, 1 + (n - n / 10) % :schedule_count);
INSERT INTO runs (id, schedule_id, name, owner, trigger, job_json, scheduled_for, late, status,
        error, dispatched, attempt, started_at, finished_at)
    SELECT run, schedule, name, 'operator', 'slot', '{"prompt": "Report."}', due, 0,
        iif(failed, 'error', 'success'), iif(failed, 'It broke.', NULL), 1, 1, due, due + 2000000
    FROM generated_runs;
UPDATE schedules SET last_run_id =
    (SELECT id FROM runs WHERE schedule_id = schedules.id ORDER BY scheduled_for DESC LIMIT 1);
INSERT INTO deliveries (id, kind, run_id, schedule_id, name, destination, lane, alert, content,
        status, progress, attempts, dismissed, created_at, queued_at)
    SELECT run, iif(failed, 'alert', 'report'), run, schedule, name, target, target, 'inbox',
        :report, iif(n % 500 = 2, 'failed', 'delivered'), '{}', 1, 0, due, due
    FROM (SELECT *, iif(n % 2, 'inbox', 'slack:C0ENG') AS target FROM generated_runs);
INSERT INTO charges (id, payer, name, model, day, tokens, microdollars, accounts)
    SELECT run || step, run, name, 'openai-chat:m', date(due / 1000000, 'unixepoch'), 900,
        1 + n % 97, '[]'
    FROM generated_runs, (SELECT '/1' AS step UNION ALL SELECT '/2');
INSERT INTO spending (id, day, name, model, calls, priced_calls, tokens, microdollars)
    SELECT day || '/' || name || '/' || model, day, name, model, count(*), count(*), sum(tokens),
        sum(microdollars)
    FROM charges GROUP BY day, name, model;
INSERT INTO spending (id, day, name, model, calls, priced_calls, tokens, microdollars)
    SELECT day || '/*/' || model, day, '*', model, sum(calls), sum(calls), sum(tokens),
        sum(microdollars)
    FROM spending GROUP BY day, model;
INSERT OR IGNORE INTO incidents (subject, alert, schedule_id, name, message, occurrences,
        delivery_id, opened_at, told_at)
    SELECT 'run:' || schedule, 'inbox', schedule, name, 'It broke.', 1, run, due, due
    FROM generated_runs WHERE failed
"""


def insert_history(rota: RotaInstance, schedule_count: int, run_count: int) -> None:
    values = {
        "schedule_count": schedule_count,
        "run_count": run_count,
        "now": time.time_ns() // 1000,
        "report": REPORT,
    }
    with closing(sqlite3.connect(rota.home / "rota.db")) as db, db:
        db.execute("PRAGMA cache_size = -500000")
        for statement in HISTORY_SQL.split(";"):
            db.execute(statement, values)


def measure_paths(rota: RotaInstance) -> Measurements:
    """Yield the latency and CPU time of each of PATHS on the running server."""
    url = rota.list_events("serving")[0]["url"]
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    opener.addheaders = [("Authorization", f"Bearer {TOKEN}")]

    def time_request(path: str, form: bytes | None = None) -> float:
        start_time = time.perf_counter()
        opener.open(url + path, form).read()
        return time.perf_counter() - start_time

    def fetch_last_id(path: str) -> str:
        return json.load(opener.open(url + path))[-1]["id"]

    yield (
        "first page after start, which loads Jinja",
        format_milliseconds(time_request("/sign-in", f"token={TOKEN}".encode())),
    )
    listings_by_placeholder = {
        "RUN": "runs?schedule=stored7",
        "SCHEDULE": "schedules?limit=1000",
        "ITEM": "inbox?limit=1000",
    }
    ids = {
        placeholder: fetch_last_id(f"/api/{path}")
        for placeholder, path in listings_by_placeholder.items()
    }
    for path_template in PATHS.split():
        path = path_template
        for placeholder, value in ids.items():
            path = path.replace(placeholder, value)
        initial_cpu_seconds = rota.get_cpu_seconds()
        times = [time_request(path) for _ in range(21)]
        durations = (
            median(times),
            max(times),
            (rota.get_cpu_seconds() - initial_cpu_seconds) / len(times),
        )
        yield (
            f"`{path_template}`: median and worst of 21, and CPU",
            ", ".join(map(format_milliseconds, durations)),
        )


PATHS = """
    / /schedules /schedules?after=SCHEDULE /schedules?state=paused /schedules?q=stored
    /schedules?q=none /schedules/stored0 /schedules/stored0?after=RUN /schedules/stored0/edit /new
    /runs /runs?after=RUN /runs?only=failed /runs?only=undelivered /runs/RUN
    /inbox /inbox?after=ITEM /spending
    /api/schedules /api/schedules?after=SCHEDULE /api/schedules?state=paused
    /api/runs /api/runs?after=RUN /api/runs?schedule=stored0 /api/runs?undelivered=true
    /api/inbox /api/inbox?after=ITEM /api/incidents /api/usage
"""


@register_scenario("dashboard", 100_000)
def measure_dashboard(rota: RotaInstance, schedule_count: int) -> Measurements:
    """Measure each page and list call, with ten stored runs per schedule. Needs 3 GB of disk."""
    rota.apply_schedules("stored", build_idle_schedules(schedule_count))
    insert_history(rota, schedule_count, 10 * schedule_count)
    rota.start_server(ROTA_TOKEN=TOKEN)
    yield from measure_paths(rota)
