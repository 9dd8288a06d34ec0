"""The jobs of a chaos test. Each emits unique markers, so that the checker can count effects."""

from dataclasses import dataclass

from rota.domain.records import OPERATOR
from rota.domain.spec import Spec
from rota.operations.schedule_changes import build_schedule, insert_schedules

CHANNEL_COUNT = 100  # Slack accepts one post a second in each channel
SPENDER_USER_ID = "U0ALICE"  # this user's concurrent runs share one daily budget
RUN_BUDGET, DAILY_BUDGET = 0.05, 0.1

# The weight of each kind of job in the workload.
KIND_WEIGHTS = {
    "message": 12,
    "command": 20,
    "agent": 40,
    "quiet": 8,
    "long": 5,
    "sandbox": 6,
    "file": 3,
    "greedy": 3,
    "spender": 3,
}


@dataclass(frozen=True)
class Job:
    name: str  # its kind and a number
    kind: str
    owner: str
    channel: str
    report: str  # the expected text, or empty
    fields: dict


def build_report(name):
    """Return the expected report of the job `name`. A `long` job's report spans three posts."""
    line_count = 150 if name.startswith("long") else 1
    return "\n\n".join(
        f"mark{name}x{index} {'and so on ' * 9}".strip() for index in range(line_count)
    )


def build_background_command(output_directory):
    """Return a shell command that starts a process which runs until Rota kills it.

    The process name contains `output_directory`, which identifies its test.
    """
    return f"(exec -a {output_directory}/background sleep 300) >/dev/null 2>&1 &"


def build_job(kind, number, output_directory, **cadence):
    """Return a Job of `kind` with `number` in its name and `cadence` in its fields.

    A job's command records its side effects in `output_directory`.
    """
    name, channel = f"{kind}{number}", f"C{number % CHANNEL_COUNT:08}"
    background_command = build_background_command(output_directory)
    record_effect = f"{background_command} echo {name} >> {output_directory}/effects; sleep 0.2"
    prompt = {"prompt": f"You are job {name}."}
    fields = {
        "message": {"message": build_report(name)},
        "command": {"command": f"{record_effect}; echo {build_report(name)}"},
        "tick": {"command": f"{record_effect}; echo mark{name}x$(date +%s%N)"},
        "greedy": prompt | {"budget": RUN_BUDGET},
        "daily": prompt | {"daily_budget": DAILY_BUDGET},
    }.get(kind, prompt)
    alert = f"slack:C{CHANNEL_COUNT + number % CHANNEL_COUNT:08}"
    return Job(
        name,
        kind,
        {"spender": SPENDER_USER_ID, "message": "U0BOB"}.get(kind, OPERATOR),
        channel,
        "" if kind in ("quiet", "greedy", "spender", "daily", "tick") else build_report(name),
        fields | cadence | {"to": f"slack:{channel}", "alert": alert, "timezone": "UTC"},
    )


def sample_kinds(weights, count, rng):
    """Return `count` keys of `weights`, sampled and shuffled with `rng`.

    Each key is included once if `count` allows, and the rest are a weighted random sample.
    """
    kinds = [*weights, *rng.choices(list(weights), list(weights.values()), k=count)][:count]
    rng.shuffle(kinds)
    return kinds


def insert_jobs(tx, jobs):
    """Insert a schedule for each of `jobs`, and return the first slot's Unix time by job name."""
    schedules = [
        build_schedule(job.name, Spec.parse(job.fields), job.owner, None, tx.now) for job in jobs
    ]
    insert_schedules(tx, schedules)
    return {schedule.name: schedule.next_run_at.timestamp() for schedule in schedules}
