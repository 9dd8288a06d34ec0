"""Measure Rota, on SQLite and default settings, and print a Markdown table.

    .venv/bin/python benchmarks/figures.py [SCENARIO ...]

Each scenario drives a real `rota` in a temporary home. Use a machine that is otherwise idle.
"""

import argparse
import importlib
import pkgutil
import resource
import sys

import scenarios
from driver import ROOT, create_instance
from scenarios import SCENARIOS


def main() -> None:
    sys.path.append(str(ROOT))  # for tests.fakes
    for module in pkgutil.iter_modules(scenarios.__path__, "scenarios."):
        importlib.import_module(module.name)
    listing = "\n".join(
        f"  {name:19}{function.__doc__}" for name, (function, _) in SCENARIOS.items()
    )
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"scenarios:\n{listing}")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    names = parser.parse_args().scenarios or SCENARIOS
    for name in set(names) - SCENARIOS.keys():
        parser.error(f"there is no scenario {name!r}. Choose from: {', '.join(SCENARIOS)}")
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (hard_limit, hard_limit)
    )  # a socket for each call in flight

    print("| Scenario | Figure | Value |\n|---|---|--:|", flush=True)
    for name in names:
        function, sizes = SCENARIOS[name]
        for size in sizes:
            with create_instance() as rota:
                for label, value in function(rota, size):
                    print(f"| {name} | {label} | {value} |", flush=True)


if __name__ == "__main__":
    main()
