"""Several servers on one Postgres."""

import time
from contextlib import ExitStack

from driver import RotaInstance, create_instance

from scenarios import Measurements, register_scenario, schedule_runs
from tests.fakes.postgres import Postgres

RUN_COUNT = 1_000


@register_scenario("fleet", 1, 2)
def measure_fleet(rota: RotaInstance, server_count: int) -> Measurements:
    """Measure a burst of 1,000 runs on servers that share one Postgres on this machine."""
    rota.model.delay_seconds = 1
    with ExitStack() as stack:
        url = stack.enter_context(Postgres(fsync="on")).create_database()
        servers = [stack.enter_context(create_instance()) for _ in range(server_count)]
        rota.env["ROTA_DATABASE_URL"] = url
        for server in servers:
            server.env = rota.env | {"ROTA_HOME": str(server.home)}
            server.start_server(ROTA_MAX_CONCURRENT_RUNS=str(RUN_COUNT // server_count))
        slot, initial_cpu_seconds = (
            schedule_runs(rota, [0] * RUN_COUNT)[0],
            sum(server.get_cpu_seconds() for server in servers),
        )

        def count_runs_by_server() -> list[int]:
            return [len(server.list_events("run finished")) for server in servers]

        servers[0].wait_until(lambda: sum(count_runs_by_server()) >= RUN_COUNT)
        yield (
            f"slot to last run recorded, {server_count} on Postgres",
            f"{time.time() - slot:.2f} s",
        )
        yield (
            "the servers' CPU",
            f"{sum(server.get_cpu_seconds() for server in servers) - initial_cpu_seconds:.2f} s",
        )
        yield "runs on each", ", ".join(map(str, count_runs_by_server()))
        for server in servers:
            server.wait_for_runs(0)
