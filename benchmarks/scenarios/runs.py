"""Scheduled runs, and the commands that manage them."""

import sys
import time
from statistics import median, quantiles

from driver import PROMPT, RotaInstance

from scenarios import (
    Measurements,
    build_idle_schedules,
    format_milliseconds,
    measure_idle_cpu,
    register_scenario,
    schedule_runs,
)


@register_scenario("lone-run", 10, 100_000)
def measure_lone_run(rota: RotaInstance, schedule_count: int) -> Measurements:
    """Measure the latency from slot to first model request, for runs due a second apart."""
    rota.apply_schedules("stored", build_idle_schedules(schedule_count))
    rota.start_server()
    slots = schedule_runs(rota, list(range(101)))
    rota.wait_for_runs(len(slots))
    first_latency, *latencies = (
        request_time - slot
        for request_time, slot in zip(rota.model.start_times, slots, strict=True)
    )
    yield (
        f"slot to model request, first after start, {schedule_count:,} stored",
        format_milliseconds(first_latency),
    )
    yield f"p50 of the next {len(latencies)}", format_milliseconds(median(latencies))
    yield (
        f"p99 of the next {len(latencies)}",
        format_milliseconds(quantiles(latencies, n=100, method="inclusive")[-1]),
    )


@register_scenario("idle", 10, 100_000)
def measure_idle_server(rota: RotaInstance, schedule_count: int) -> Measurements:
    """Measure the CPU and memory of a server with nothing due."""
    rota.apply_schedules("stored", build_idle_schedules(schedule_count))
    rota.start_server()
    yield f"CPU of one core, {schedule_count:,} stored", f"{measure_idle_cpu(rota, 60):.2%}"
    yield f"memory, {schedule_count:,} stored", f"{rota.get_rss_mib():.0f} MiB"


@register_scenario("unchanged-check", 1, 50)
def measure_unchanged_check(rota: RotaInstance, schedule_count: int) -> Measurements:
    """Measure the server's CPU for a check with unchanged output, excluding the command's."""
    fields = {"cron": "* * * * * *", "command": "echo ok", "when": "changed", "prompt": PROMPT}
    rota.start_server()
    idle_cpu_fraction, seconds = measure_idle_cpu(rota, 15), 30
    rota.apply_schedules("watch", [fields] * schedule_count)
    rota.wait_for_runs(
        3 * schedule_count, "quiet"
    )  # each schedule's first output counts as changed
    initial_cpu_seconds, finished_count = (
        rota.get_cpu_seconds(),
        len(rota.list_events("run finished")),
    )
    time.sleep(seconds)
    cpu, checks = (
        rota.get_cpu_seconds() - initial_cpu_seconds,
        rota.list_events("run finished")[finished_count:],
    )
    if {check["status"] for check in checks} != {"quiet"}:
        sys.exit("Not every check was quiet.")
    yield f"CPU for each, {schedule_count} due every second", format_milliseconds(cpu / len(checks))
    yield (
        "the same, less the idle server's",
        format_milliseconds((cpu - idle_cpu_fraction * seconds) / len(checks)),
    )


@register_scenario("burst", 100, 1_000, 10_000)
def measure_burst(rota: RotaInstance, run_count: int) -> Measurements:
    """Measure runs that are due at once, 1,000 at a time. Each makes two 1 s model calls."""
    rota.model.delay_seconds = 1
    rota.start_server(ROTA_MAX_CONCURRENT_RUNS="1000")
    slot, initial_cpu_seconds = schedule_runs(rota, [0] * run_count)[0], rota.get_cpu_seconds()
    rota.wait_for_runs(run_count)
    yield f"slot to last run recorded, {run_count:,} at once", f"{time.time() - slot:.2f} s"
    yield "CPU", f"{rota.get_cpu_seconds() - initial_cpu_seconds:.2f} s"
    yield "peak memory", f"{rota.peak_mib:.0f} MiB"
    yield "most model calls in flight", f"{rota.model.peak_in_flight:,}"


@register_scenario("commands", 10_000)
def measure_commands(rota: RotaInstance, schedule_count: int) -> Measurements:
    """Measure commands from start to exit, with a server and 100 past runs. Medians of five."""
    rota.start_server()
    rota.apply_schedules(
        "past", [fields | {"fire_immediately": True} for fields in build_idle_schedules(100)]
    )
    rota.wait_for_runs(100)
    yield (
        f"`rota apply` of {schedule_count:,}, once",
        f"{rota.apply_schedules('stored', build_idle_schedules(schedule_count)):.2f} s",
    )
    for command in ("--help", "list", "runs"):
        yield (
            f"`rota {command}`",
            format_milliseconds(median(rota.run_command(command) for _ in range(5))),
        )
    add_durations = (
        rota.run_command("add", f"new{index}", "--every", "1d", "--prompt", PROMPT)
        for index in range(5)
    )
    yield "`rota add`", format_milliseconds(median(add_durations))


@register_scenario("request-size", 1)
def measure_request_size(rota: RotaInstance, run_count: int) -> Measurements:
    """Measure the size of a scheduled run's first request, with the default tools."""
    rota.model.tool = rota.model.final_tool  # so that the first request is the only one
    rota.start_server()
    schedule_runs(rota, [0] * run_count)
    rota.wait_for_runs(run_count)
    yield "first model request of a plain run", f"{rota.model.max_request_bytes / 1024:.1f} KiB"
