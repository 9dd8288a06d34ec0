"""The host paths that a terminal session can access: its project directory and the toolchain."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rota.sandbox.bubblewrap import Mount, is_system_path
from rota.sandbox.process import find_system_program

# Siblings that a directory on PATH may need. Its parent is not mounted: it can contain credentials.
_TOOLCHAIN_SIBLINGS = (
    "conf etc/conda include installs lib lib64 libexec pkg plugins pyenv.d pyvenv.cfg rbenv.d "
    "registry share/mise/installs share/pipx/venvs share/uv/python share/uv/tools src version "
    "versions"
)
_VERSION_DIRECTORIES = ("versions", "python")  # of pyenv, rbenv and uv
_DEFAULT_TOOLCHAIN_ROOTS = {
    "RUSTUP_HOME": ".rustup",
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
}
_INHERITED_VARIABLES = (
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "JAVA_HOME",
    "GOROOT",
    "PYENV_VERSION",
)
# Read-only, because git would later load or execute these outside the sandbox.
_GIT_CONTROL_PATHS = ("config", "config.worktree", "hooks", "commondir", "gitdir")


def _is_home_ancestor(directory: Path) -> bool:
    """Return whether `directory` is the user's home directory or one of its ancestors."""
    return Path.home().resolve().is_relative_to(directory.resolve())


def _is_existing_real_path(path: Path) -> bool:
    """Return whether `path` exists and has no symlink component."""
    return path.exists() and path.resolve() == path


@dataclass(frozen=True)
class Project:
    """The working directory of a terminal session, which is mounted writable in its sandbox."""

    directory: Path
    # Outside the session's workspace, so that workspace retention never deletes a change.
    worktrees_directory: Path

    @classmethod
    def from_directory(cls, directory: Path, rota_home: Path, session_id: str) -> Project | None:
        """Return the project for `directory` and `session_id`.

        Return None if `directory` contains the user's home or is inside `rota_home`.
        """
        directory, rota_home = directory.resolve(), rota_home.resolve()
        if _is_home_ancestor(directory) or directory.is_relative_to(rota_home):
            return None
        return cls(directory, rota_home / "worktrees" / session_id)

    @cached_property
    def mounts(self) -> list[Mount]:
        """Return the mounts for the project, its repository and the toolchain.

        The result is cached, because a command could later replace a path with a symlink.
        """
        self.worktrees_directory.mkdir(parents=True, exist_ok=True)
        writable = [self.directory, self.worktrees_directory]
        protected_paths: list[Path] = []
        enclosing_paths = []
        if repository := self._repository:
            root, git_directory, hooks_directory = repository
            enclosing_paths = [root] if root != self.directory else []
            nested_git_directories = [
                *git_directory.glob("worktrees/*/"),
                *(head.parent for head in git_directory.glob("modules/**/HEAD")),
            ]
            # A mount point cannot be renamed, so it cannot be replaced by a modified copy.
            parents = [
                parent
                for directory in nested_git_directories
                for parent in directory.parents
                if parent.is_relative_to(git_directory)
            ]
            writable += [git_directory, *parents, *nested_git_directories]
            (git_directory / "hooks").mkdir(exist_ok=True)
            protected_paths += [
                directory / name
                for directory in (git_directory, *nested_git_directories)
                for name in _GIT_CONTROL_PATHS
            ]
            if hooks_directory.is_relative_to(self.directory) and hooks_directory.exists():
                writable += [
                    path for path in hooks_directory.parents if path.is_relative_to(self.directory)
                ]
                protected_paths.append(hooks_directory)
            protected_paths += [root / ".git"] if (root / ".git").is_file() else []
        return [
            *(Mount.from_host_path(path) for path in (*self._toolchain_paths, *enclosing_paths)),
            *(
                Mount.from_host_path(path, writable=True)
                for path in dict.fromkeys(writable)
                if _is_existing_real_path(path)
            ),
            *(
                Mount.from_host_path(path)
                for path in protected_paths
                if _is_existing_real_path(path)
            ),
        ]

    def remove_git_redirect(self) -> None:
        """Delete the repository's `commondir` file, which would redirect git to another config.

        The file does not normally exist, so it cannot be mounted read-only.
        """
        if repository := self._repository:
            (repository[1] / "commondir").unlink(missing_ok=True)

    @cached_property
    def env(self) -> dict[str, str]:
        """Return the environment variables for the toolchain and the user's git identity."""
        env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        for name, default_name in _DEFAULT_TOOLCHAIN_ROOTS.items():
            # After `su`, the variable can name another user's inaccessible directory.
            toolchain_root = os.environ.get(name, Path.home() / default_name)
            if os.path.isdir(toolchain_root):  # noqa: PTH112, which never raises
                env[name] = str(toolchain_root)
        for key in ("name", "email"):
            for value in self._run_git("config", f"user.{key}"):
                env |= {f"GIT_{role}_{key.upper()}": value for role in ("AUTHOR", "COMMITTER")}
        return env

    @cached_property
    def _repository(self) -> tuple[Path, Path, Path] | None:
        """Return the repository's root, git directory and hooks directory.

        Return None outside a repository, or if the root contains the user's home directory.
        """
        options = ("--show-toplevel", "--git-common-dir", "--git-path", "hooks")
        paths = [
            Path(line) for line in self._run_git("rev-parse", "--path-format=absolute", *options)
        ]
        return (
            (paths[0], paths[1], paths[2])
            if len(paths) == 3 and not _is_home_ancestor(paths[0])
            else None
        )

    @cached_property
    def _toolchain_paths(self) -> list[Path]:
        """Return the mountable directories on PATH and their support paths, except nested ones."""

        def list_candidate_paths() -> Iterator[Path]:
            for directory in map(Path, os.get_exec_path()):
                yield directory
                if not _is_home_ancestor(directory.parent):
                    yield from (directory.parent / name for name in _TOOLCHAIN_SIBLINGS.split())
            yield from map(Path, filter(None, [self.env.get("RUSTUP_HOME")]))

        paths = set(filter(self._is_mountable, list_candidate_paths()))
        # A version manager's entry may be a symlink to an installation elsewhere.
        versions = [path for path in paths if path.name in _VERSION_DIRECTORIES]
        links = (entry for path in versions for entry in path.glob("*/") if entry.is_symlink())
        paths.update(filter(self._is_mountable, (link.resolve() for link in links)))
        return sorted(path for path in paths if not paths.intersection(path.parents))

    def _is_mountable(self, path: Path) -> bool:
        """Return whether `path` is an existing absolute path that can be mounted.

        System paths, paths in the project, and the home directory and its ancestors are excluded.
        """
        if not (path.is_absolute() and os.path.exists(path)):  # noqa: PTH110, which never raises
            return False
        return not (
            is_system_path(path) or _is_home_ancestor(path) or path.is_relative_to(self.directory)
        )

    def _run_git(self, *arguments: str) -> list[str]:
        """Run git with `arguments` in the project. Return its output lines, or [] on failure."""
        if not (git_path := find_system_program("git")):
            return []
        result = subprocess.run(
            [git_path, *arguments], cwd=self.directory, capture_output=True, text=True
        )
        return result.stdout.splitlines() if result.returncode == 0 else []
