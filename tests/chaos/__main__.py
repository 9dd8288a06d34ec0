"""The command line of scripts/campaign."""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from tests.chaos import checker
from tests.chaos.campaign import Plan, run_chaos_test
from tests.chaos.soak import run_soak_test
from tests.fakes.postgres import Postgres


@click.command(context_settings={"show_default": True})
@click.option("--database", type=click.Choice(["sqlite", "postgres"]), default="sqlite")
@click.option(
    "--seed", default=1, help="Determines the workload and the faults, but not their timing."
)
@click.option(
    "--runs", default=5_000, help="Number of one-off schedules. Recurring ones are extra."
)
@click.option(
    "--faults",
    default=150,
    help="Number of server and Postgres faults. Slack and model faults are extra.",
)
@click.option("--servers", default=3, help="Number of server processes.")
@click.option(
    "--soak", "minutes", type=int, help="Run the soak test for this many minutes instead."
)
def main(database, seed, runs, faults, servers, minutes):
    """Inject faults into real servers under load, then check Rota's guarantees."""
    output_directory = Path(tempfile.mkdtemp(prefix="rota-campaign-"))
    print(f"Server logs are in {output_directory}, which is kept if a check fails.", flush=True)
    with Postgres() if database == "postgres" else nullcontext() as postgres:
        if minutes:
            violations = run_soak_test(output_directory, postgres, seed, minutes)
        else:
            evidence = run_chaos_test(Plan(seed, runs, faults, servers), output_directory, postgres)
            for name, value in checker.compute_statistics(evidence).items():
                print(f"{name}: {value}")
            violations = checker.list_violations(evidence)
    print(*violations or ["Passed."], sep="\n")
    if violations:
        sys.exit(1)
    shutil.rmtree(output_directory)


main(prog_name="scripts/campaign")
