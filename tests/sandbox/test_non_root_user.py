"""Reruns the confinement tests as a non-root user, because root's sandbox setup differs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import ROOT

NON_ROOT_ID = 54321


def build_non_root_prefix(home_directory):
    """Return an argv prefix that runs a program as NON_ROOT_ID, and chown `home_directory` to it.

    Python and the checkout may be in root's home directory, so a private mount namespace exposes
    only their paths.
    """
    os.chown(home_directory, NON_ROOT_ID, NON_ROOT_ID)
    # The virtual environment may reach its interpreter through a symlink, so both paths are needed.
    roots = [Path(path) for path in (sys.base_prefix, sys.prefix, ROOT)]
    required_paths = [
        *roots,
        *(root.resolve() for root in roots),
        Path(sys._base_executable).parents[1],
    ]
    inaccessible_directories = {
        parent
        for path in required_paths
        for parent in path.parents
        if not parent.stat().st_mode & 0o001
    }
    bwrap_argv = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    bwrap_argv += [
        argument for path in sorted(inaccessible_directories) for argument in ("--tmpfs", path)
    ]
    bwrap_argv += [
        argument for path in required_paths for argument in ("--dir", path, "--ro-bind", path, path)
    ]
    return [
        *bwrap_argv,
        "setpriv",
        f"--reuid={NON_ROOT_ID}",
        f"--regid={NON_ROOT_ID}",
        "--clear-groups",
    ]


@pytest.mark.timeout(600)
def test_confinement_tests_pass_as_non_root_user():
    test_files = ["tests/sandbox/test_confinement.py", "tests/sandbox/test_project.py"]
    with tempfile.TemporaryDirectory(dir="/tmp") as home_directory:
        argv_prefix = build_non_root_prefix(home_directory) if os.geteuid() == 0 else []
        result = subprocess.run(
            [
                *argv_prefix,
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "-p",
                "no:cacheprovider",
                *test_files,
            ],
            cwd=ROOT,
            env={
                "PATH": "/usr/bin:/bin",
                "HOME": home_directory,
                "TMPDIR": home_directory,
                "LANG": "C.UTF-8",
            },
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
