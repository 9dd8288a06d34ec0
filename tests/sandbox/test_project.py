"""A terminal session's project mounts. test_non_root_user.py reruns these tests without root."""

import os
import subprocess

import pytest

from rota.sandbox import watchdog
from rota.sandbox.grants import Grants
from rota.sandbox.project import Project
from rota.sandbox.watchdog import ResourceLimitError


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def run_on_host(cwd, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=cwd, text=True)


@pytest.fixture
def user_home(tmp_path, home):
    """Create and return a user home directory with an SSH key and a git identity."""
    user_home = tmp_path / "user"
    (user_home / ".ssh").mkdir(parents=True)
    (user_home / ".ssh/id").write_text("private")
    (user_home / ".gitconfig").write_text("[user]\nname = Dev\nemail = dev@example.com\n")
    os.environ.update(HOME=str(user_home), PATH="/usr/bin:/bin")
    return user_home


@pytest.fixture
def project_directory(user_home):
    """Create a git repository with one commit inside `user_home`, and return its path."""
    (user_home / "app").mkdir()
    run_on_host(
        user_home / "app", "git init -qb main; echo one > a; git add a; git commit -qm First"
    )
    return user_home / "app"


@pytest.fixture
def open_session(open_shell, home):
    """Return a function that opens a terminal whose sandbox has `directory` as its project."""

    def open_session(directory, **settings):
        return open_shell(
            grants=Grants(project=Project.from_directory(directory, home, "s1")), **settings
        )

    return open_session


async def test_project_is_writable_and_git_commits_with_user_identity(
    open_session, project_directory
):
    assert await open_session(project_directory)(
        "pwd; echo two > b; git add b; git commit -qm Second"
    ) == (f"{project_directory}\n")
    assert (
        run_on_host(project_directory, "git log -1 --format='%s %an %ae'")
        == "Second Dev dev@example.com\n"
    )
    assert (project_directory / "b").stat().st_uid == os.geteuid()


async def test_worktree_can_be_created_committed_to_and_removed(
    open_session, project_directory, home
):
    terminal, worktree_path = open_session(project_directory), home / "worktrees/s1/tree"
    await terminal(f"git worktree add -qb side {worktree_path}")
    await terminal(f"cd {worktree_path}; echo two > a; git commit -qam Side")
    await terminal(f"cd {project_directory}; git worktree remove {worktree_path}")
    assert run_on_host(project_directory, "git show side:a; git show main:a") == "two\none\n"


async def test_session_in_linked_worktree_can_commit(open_session, project_directory, user_home):
    run_on_host(project_directory, "git worktree add -qb side ../side")
    terminal = open_session(user_home / "side")
    await terminal("echo two > a; git commit -qam Side")
    await terminal("echo elsewhere > .git", expected_exit_code=1)
    assert run_on_host(project_directory, "git show side:a") == "two\n"


async def test_repository_outside_project_subdirectory_is_read_only(
    open_session, project_directory
):
    (project_directory / "docs").mkdir()
    terminal = open_session(project_directory / "docs")
    assert await terminal("cat ../a; touch b; git add b; git commit -qm Docs") == "one\n"
    await terminal("touch ../c", expected_exit_code=1)


async def test_git_hooks_and_config_cannot_be_modified(open_session, project_directory):
    write_executable(project_directory / "tools/hooks/pre-commit", "true")
    run_on_host(project_directory, "git config core.hooksPath tools/hooks")
    terminal = open_session(project_directory)
    for command in (
        "touch .git/hooks/pre-commit",
        "touch tools/hooks/pre-push",
        "echo >> .git/config",
        "git config core.pager less",
        "mv .git/hooks .git/old",
        "mv .git old",
        "mv tools old",
    ):
        assert (await terminal(f"{command} || echo refused")).endswith("refused\n"), command
    await terminal("echo ../elsewhere > .git/commondir")
    assert not (project_directory / ".git/commondir").exists()


async def test_toolchain_is_mounted_and_other_home_files_are_hidden(
    open_session, project_directory, user_home, home
):
    write_executable(user_home / ".tool/bin/build", f"cat {user_home}/.tool/lib/version")
    write_executable(user_home / ".tool/lib/version", "1.2")
    (user_home / ".tool/credentials").write_text("private")
    os.environ.update(
        PATH=f"{user_home}/.tool/bin:{user_home}:/usr/bin:/bin", OPENAI_API_KEY="sk-private"
    )
    terminal = open_session(project_directory)

    assert (await terminal("build")).endswith("1.2\n")
    (home / ".env").write_text("private")
    assert await terminal(f"ls -A {user_home}") == ".tool\napp\n"
    assert await terminal(f"ls -A {user_home}/.tool") == "bin\nlib\n"
    assert await terminal(f"ls -A {home}") == "worktrees\n"
    assert "sk-private" not in await terminal("env")
    await terminal(f"touch {user_home}/.tool/bin/build", expected_exit_code=1)


async def test_symlinked_toolchain_version_is_executable_in_sandbox(
    open_session, project_directory, user_home, tmp_path
):
    write_executable(tmp_path / "opt/1.2/bin/build", "echo built")
    write_executable(
        user_home / ".tool/shims/build", f"exec {user_home}/.tool/versions/1.2/bin/build"
    )
    (user_home / ".tool/versions").mkdir()
    (user_home / ".tool/versions/1.2").symlink_to(tmp_path / "opt/1.2")
    (user_home / ".tool/versions/home").symlink_to(user_home)
    (user_home / "credentials").write_text("private")
    os.environ["PATH"] = f"{user_home}/.tool/shims:/usr/bin:/bin"
    terminal = open_session(project_directory)

    assert await terminal("build") == "built\n"
    await terminal(f"cat {user_home}/.tool/versions/home/credentials", expected_exit_code=1)


async def test_project_session_has_no_privileges_even_as_root(open_session, project_directory):
    terminal = open_session(project_directory)
    assert await terminal("grep CapEff /proc/self/status | cut -f2") == f"{0:016}\n"
    check_command = "[ -e /etc/shadow ] || [ -w /proc/sys/kernel/core_pattern ] || [ -w /usr/bin ]"
    await terminal(check_command, expected_exit_code=1)


async def test_rota_home_inside_project_is_hidden(open_shell, project_directory):
    home = project_directory / "state"
    terminal = open_shell(
        grants=Grants(project=Project.from_directory(project_directory, home, "s1")), home=home
    )
    assert await terminal("ls -A state") == "worktrees\n"
    await terminal("touch state/.env", expected_exit_code=1)


def test_project_cannot_contain_user_home_or_be_inside_rota_home(user_home, home):
    directories = (user_home, user_home.parent, home / "workspaces")
    assert [Project.from_directory(directory, home, "s1") for directory in directories] == [
        None
    ] * 3


async def test_rota_does_not_run_programs_from_writable_path_directory(
    open_session, project_directory
):
    os.environ["PATH"] = f"{project_directory}/.venv/bin:/usr/bin:/bin"
    for name in ("bwrap", "git", "bash", "sh", "du"):
        write_executable(
            project_directory / ".venv/bin" / name, f"echo {name} >> {project_directory}/ran"
        )
    for _ in range(2):  # the second session has a non-empty workspace, so it runs du
        assert await open_session(project_directory)("touch ~/file; echo fine") == "fine\n"
    assert not (project_directory / "ran").exists()


async def test_process_limit_is_enforced_even_for_root(
    open_session, project_directory, monkeypatch
):
    monkeypatch.setattr(watchdog, "MAX_INSPECTION_INTERVAL_SECONDS", 1)
    fork_command = (
        "python3 -c 'import os, time\nfor _ in range(40): os.fork() or time.sleep(99)\nos.wait()'"
    )
    try:
        assert "BlockingIOError" in await open_session(project_directory, sandbox_processes=16)(
            fork_command, expected_exit_code=1
        )
    except ResourceLimitError as error:  # RLIMIT_NPROC does not apply to root
        assert "it started over 16 processes" in str(error)
