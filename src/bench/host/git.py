"""Runs git, without writing to the repository that it reads."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from bench.core.errors import InputError

# git sets these for a hook, and they would point every command at the user's own index.
_OF_HOOK = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_OBJECT_DIRECTORY", "GIT_PREFIX"),
)
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "log.showSignature=false")
_SUBMODULE_MODE = "160000"
SHORT_COMMIT = 8


class GitError(InputError):
    pass


def git(folder: Path, *words: str) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in _OF_HOOK}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", "-C", str(folder), "--no-optional-locks", *settings, *words]
    try:
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise GitError("git is not installed. Install it, and put it on the PATH.") from None
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()))
    return os.fsdecode(done.stdout).removesuffix("\n")


def entries(folder: Path, command: str, *words: str) -> list[str]:
    """The output of a command that lists files."""
    return list(filter(None, git(folder, command, "-z", *words).split("\0")))


def submodules(repository: Path) -> dict[str, str]:
    """The commit of each, by its path."""
    rows = (entry.partition("\t") for entry in entries(repository, "ls-files", "--stage"))
    return {path: facts.split()[1] for facts, _, path in rows if facts.startswith(_SUBMODULE_MODE)}


def repository_around(folder: Path) -> Path:
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise GitError(
            f"Commits are taken from the git repository around {folder}, and that cannot be read. "
            f"Run bench in your repository. ({error})"
        ) from None


def is_shallow(repository: Path) -> bool:
    return git(repository, "rev-parse", "--is-shallow-repository") == "true"


def how_to_fetch(repository: Path) -> str:
    if is_shallow(repository):
        return (
            "This is a shallow clone: run `git fetch --unshallow`, and fetch any other branch by "
            "name. In GitHub Actions, give actions/checkout `fetch-depth: 0`."
        )
    return "Check the name, or run `git fetch`."


def commit_named(repository: Path, revision: str) -> str:
    try:
        # In two steps, since `:/TEXT` would take a suffix for part of the text.
        named = git(repository, "rev-parse", "--verify", "--end-of-options", revision)
        commit = git(repository, "rev-parse", "--verify", f"{named}^{{commit}}")
    except GitError:
        commit = ""
    if not commit.isalnum():
        raise GitError(f"{repository} has no commit {revision!r}. {how_to_fetch(repository)}")
    return commit


def subject_of(repository: Path, commit: str) -> str:
    return git(repository, "log", "--max-count=1", "--format=%s", commit, "--")


class Commit(NamedTuple):
    subject: str
    # Those among the commits that were asked about.
    ancestors: frozenset[str]


def describe_commits(repository: Path, commits: Collection[str]) -> dict[str, Commit]:
    """Those that the repository has. Parents come first."""
    wanted = {commit for commit in commits if commit.isalnum()}
    if not wanted:
        return {}
    options = ("--ignore-missing", "--date-order", "--reverse", "--format=%H %P:%s")
    found: dict[str, Commit] = {}
    reached: dict[str, frozenset[str]] = {}
    for line in git(repository, "rev-list", *options, *wanted, "--").split("\n")[1::2]:
        hashes, _, subject = line.partition(":")
        commit, *parents = hashes.split()
        above = [reached.get(parent, frozenset()) for parent in parents]
        reached[commit] = above[0] if len(above) == 1 else frozenset().union(*above)
        if commit in wanted:
            found[commit] = Commit(subject, reached[commit])
            reached[commit] |= {commit}
    return found
