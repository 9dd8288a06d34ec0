"""The soak test: a steady mixed workload with a short retention, to detect resource leaks."""

import os
import random
from contextlib import closing, suppress
from pathlib import Path
from statistics import mean

import psutil
import sqlalchemy as sa

from rota.domain.settings import Settings
from rota.store.db import Database
from tests.chaos import workload
from tests.chaos.flaky_services import BillingModel, FaultInjector, FlakySlack
from tests.chaos.fleet import start_fleet

SCHEDULE_COUNT = 60
RETENTION_SECONDS = 60
SAMPLE_INTERVAL_SECONDS = 5
# The limit on the ratio of the last quarter to the second, which follows the warm-up.
MAX_GROWTH_RATIO = 1.1


def run_soak_test(output_directory, postgres, seed, minutes):
    """Run one server for `minutes`, and return its errors and the gauges that grew.

    `seed` determines the workload and the faults, and the server's files go to `output_directory`.
    If `postgres` is None, SQLite is used. Print each gauge's minimum per minute, which increases
    with a leak but not with in-flight work.
    """
    rng, url = random.Random(seed), postgres and postgres.create_database()
    settings = {"retention": f"{RETENTION_SECONDS}s", "model_timeout": "5s", "user_daily_budget": 1}
    with (
        closing(Database(Settings(home=output_directory / "home", database_url=url))) as db,
        BillingModel(FaultInjector(seed, 0.01), output_directory) as model,
        # No Slack faults, because retention keeps undelivered reports by design.
        FlakySlack(FaultInjector(seed, 0)) as slack,
        start_fleet(output_directory, model, slack, postgres, url, 1, **settings) as fleet,
    ):
        kinds = enumerate(workload.sample_kinds(workload.KIND_WEIGHTS, SCHEDULE_COUNT, rng))
        with db.begin_write() as tx:
            workload.insert_jobs(
                tx,
                [
                    workload.build_job(
                        kind, number, output_directory, every=f"{rng.randint(20, 40)}s"
                    )
                    for number, kind in kinds
                ],
            )
        [server] = fleet.servers
        minimums = []
        for minute in range(1, minutes + 1):
            samples = []
            for _ in range(60 // SAMPLE_INTERVAL_SECONDS):
                fleet.supervise_servers(SAMPLE_INTERVAL_SECONDS)
                samples.append(
                    _read_gauges(psutil.Process(server.process.pid), db, output_directory / "home")
                )
            minimums.append({name: min(sample[name] for sample in samples) for name in samples[0]})
            run_count = server.log_path.read_text().count('"run finished"')
            gauges = ", ".join(f"{name} {value:,.0f}" for name, value in minimums[-1].items())
            print(f"minute {minute}: runs {run_count:,}, {gauges}", flush=True)
        fleet.stop_servers()

    quarter_minutes = max(minutes // 4, 1)
    second_quarter, last_quarter = (
        minimums[quarter_minutes : 2 * quarter_minutes],
        minimums[-quarter_minutes:],
    )
    return fleet.server_errors + [
        f"{name} grew"
        for name in minimums[0]
        if second_quarter
        and mean(minimum[name] for minimum in last_quarter)
        > MAX_GROWTH_RATIO * mean(minimum[name] for minimum in second_quarter)
    ]


def _read_gauges(process, db, home):
    """Return the resource usage of the server's `process`, `db` and `home`, by gauge name."""

    def sum_file_kib(pattern):
        return sum(path.lstat().st_size for path in home.glob(pattern)) / 1024

    with db.engine.connect() as connection:
        schemas = ("public", "dbos") if db.is_shared else ("main",)
        inspector = sa.inspect(connection)
        row_count = sum(
            connection.scalar(sa.text(f"SELECT count(*) FROM {schema}.{table}"))
            for schema in schemas
            for table in inspector.get_table_names(schema)
        )
        database_kib, wal_kib = sum_file_kib("rota.db"), sum_file_kib("rota.db-wal")
        if db.is_shared:
            query = "SELECT pg_database_size(current_database()), sum(size) FROM pg_ls_waldir()"
            database_kib, wal_kib = (
                int(size_bytes) / 1024 for size_bytes in connection.execute(sa.text(query)).one()
            )
    return {
        "memory KiB": process.memory_info().rss / 1024,
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "rows": row_count,
        "database KiB": database_kib,
        "WAL KiB": wal_kib,
        "rest of home KiB": _get_directory_kib(home) - sum_file_kib("rota.db*"),
    }


def _get_directory_kib(directory):
    total_bytes = 0
    for parent, _, files in os.walk(directory):
        for name in (".", *files):
            with suppress(FileNotFoundError):  # a run deleted it concurrently
                total_bytes += Path(parent, name).lstat().st_size
    return total_bytes / 1024
