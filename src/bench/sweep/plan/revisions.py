"""`code.rev`: the commit that a cell runs, and the checkout that its paths are moved to."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.core.code import split_reference
from bench.core.config import CodeConfig, TrialConfig
from bench.core.errors import InputError
from bench.data.cache import hash_of
from bench.host.folders import cache_root
from bench.host.git import SHORT_COMMIT, commit_named, entries, repository_around, submodules

WORKING_TREE = "worktree"
_OF_CODE = (".py", ".sh")


@dataclass
class WorkingTree:
    """What the user's checkout has beyond its HEAD. Paths count from the repository."""

    repository: Path
    changed: list[str] = field(default_factory=list)
    # Python follows a link to a script and imports from beside that, so code is copied.
    untracked_code: list[str] = field(default_factory=list)
    untracked_data: list[str] = field(default_factory=list)

    @staticmethod
    def read(repository: Path) -> "WorkingTree":
        tree = WorkingTree(repository)
        tree._add_repository(repository)
        return tree

    def checkout_of(self, commit: str, with_changes: bool) -> Path:
        names = [*self.untracked_code, *(self.changed if with_changes else ())]
        contents = [(name, _digest(self.repository / name)) for name in sorted(names)]
        key = hash_of(self.repository, commit, with_changes, contents)
        return cache_root().resolve() / f"checkout-{key}"

    def _add_repository(self, folder: Path) -> None:
        for entry in entries(folder, "status", "--porcelain", "--no-renames", "-uno"):
            path = folder / entry[3:]
            files = [path]
            if (path / ".git").exists():
                files = [path / name for name in entries(path, "ls-files", "--recurse-submodules")]
            self.changed += map(self._name, files)
        for name in entries(folder, "ls-files", "--others", "--directory"):
            self._add_untracked(folder / name)
        for name in submodules(folder):
            if (folder / name / ".git").exists():
                self._add_repository(folder / name)

    def _add_untracked(self, path: Path) -> None:
        # pip would take today's files from setuptools' own folder, and write to it.
        is_of_pip = path.name == "build" and any(path.glob("bdist.*"))
        if is_of_pip or path.name in ("__pycache__", ".git") or path == cache_root().resolve():
            return
        if path.is_file() and (path.suffix in _OF_CODE or path.parent.suffix == ".egg-info"):
            self.untracked_code.append(self._name(path))
        elif not path.is_symlink() and (path.suffix == ".egg-info" or _is_folder_of_code(path)):
            for inner in sorted(path.glob("*")):
                self._add_untracked(inner)
        else:
            self.untracked_data.append(self._name(path))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.repository))


def _is_folder_of_code(path: Path) -> bool:
    """A folder of data may be huge, so only a small one is looked through."""
    try:
        with os.scandir(path) as found:
            names = [entry.name for entry, _ in zip(found, range(200), strict=False)]
    except OSError:
        return False
    return len(names) < 200 and any(name.endswith(".py") for name in names)


def _digest(path: Path) -> str | None:
    if path.is_symlink() and path.suffix not in _OF_CODE:
        return str(path.readlink())
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def settle_revision(config: TrialConfig) -> None:
    """Call it once the config's paths are absolute. It makes no checkout yet."""
    code = config.code
    if code.rev is None:
        if code.commit:
            raise InputError("code.commit is filled in from code.rev. Give that in its place.")
        config.code = CodeConfig()
        return
    if config.on_sagemaker:
        raise InputError(
            "code.rev does not work on SageMaker. Run a sweep from a checkout of each commit, and "
            "use `bench compare`."
        )
    if not (config.runs_script or config.factories()):
        raise InputError(
            "code.rev has no effect, since none of your code would run. End the command with "
            "`-- python train.py`, or give a factory."
        )
    repository = repository_around(Path.cwd())
    with_changes = code.rev == WORKING_TREE
    code.commit = commit_named(repository, "HEAD" if with_changes else code.commit or code.rev)
    checkout = WorkingTree.read(repository).checkout_of(code.commit, with_changes)
    code.repository, code.checkout = str(repository), str(checkout)
    code.workdir = str(checkout / Path.cwd().resolve().relative_to(repository))
    move_paths(config, repository, checkout)


def move_paths(config: TrialConfig, old: Path, new: Path) -> None:
    """Those of the user's code. Data stays where it is."""

    def moved(path: str) -> str:
        is_inside = Path(path).is_relative_to(old)
        return str(new / Path(path).relative_to(old)) if is_inside else path

    def moved_factory(_: str, reference: str) -> str:
        source, function = split_reference(reference)
        return f"{moved(source)}:{function}"

    config.relocate_factories(moved_factory)
    config.env.paths = list(map(moved, config.env.paths))
    config.env.requirements = list(map(moved, config.env.requirements))


def revision_notes(configs: Sequence[TrialConfig], config_dirs: Sequence[str]) -> Iterator[str]:
    by_rev = {config.code.rev: config.code for config in configs if config.code.rev}
    if not by_rev:
        return
    repository = Path(str(next(iter(by_rev.values())).repository))
    commits = {str(code.commit) for code in by_rev.values()}
    for folder in (Path(name).resolve() for name in config_dirs):
        if folder.is_relative_to(repository) and any(
            entries(repository, "diff-index", "--name-only", commit, "--", str(folder))
            for commit in commits
        ):
            yield f"Every cell has today's config from {folder}, though a commit has another."
    if WORKING_TREE in by_rev:
        new = entries(repository, "ls-files", "--others", "--exclude-standard", "--directory")
        if len(by_rev) > 1 and (files := [name for name in new if not name.endswith("/")]):
            yield (
                f"Untracked files, such as {files[0]}, are in every cell. If one is part of your "
                "change, `git add` it."
            )
    elif len(by_rev) > 1 and len(commits) == 1:
        yield f"Every value of code.rev names one commit, {commits.pop()[:SHORT_COMMIT]}."
    elif "HEAD" in by_rev and WorkingTree.read(repository).changed:
        yield f"HEAD lacks your uncommitted changes. To run those, use code.rev={WORKING_TREE}."
