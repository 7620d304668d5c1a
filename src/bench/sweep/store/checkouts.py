"""Makes the checkouts that `code.rev` runs from, in the cache. The user's repository is only read.

Each is a repository of its own that borrows the user's objects, so git has nothing to register
there, and a kill leaves nothing behind.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path

from bench.core.config import MODULE_LIST, UNTRACKED_LIST, CodeConfig
from bench.core.errors import InputError
from bench.data.cache import built_once, locked
from bench.data.work import Say
from bench.host.folders import cache_root
from bench.host.git import SHORT_COMMIT, GitError, entries, git, submodules
from bench.sweep.plan.revisions import WORKING_TREE, WorkingTree


def prepare_checkout(code: CodeConfig, say: Say) -> None:
    if not (code.checkout and code.repository and code.commit):
        return
    final, repository, commit = Path(code.checkout), Path(code.repository), code.commit
    tree = WorkingTree.read(repository)
    with_changes = code.rev == WORKING_TREE

    def build(folder: Path) -> None:
        if tree.checkout_of(commit, with_changes) != final:
            raise InputError(
                f"The checkout of code.rev={code.rev} is gone from the cache, and the uncommitted "
                "code that it held has changed since. Start a new sweep."
            )
        _check_out(repository, commit, folder, say)
        # A file of the commit wins over an untracked one of its name.
        copied = [name for name in tree.untracked_code if not (folder / name).exists()]
        for name in tree.changed if with_changes else ():
            _copy(repository / name, folder / name)
        _look_through(folder, repository, final)
        for name in copied:
            _copy(repository / name, folder / name)
        _list_untracked(folder, [] if with_changes else copied)

    # A sweep may be resumed with another BENCH_CACHE.
    if final.parent == cache_root().resolve() or not final.is_dir():
        built_once(final.name, build)
    with locked(final):
        _link_untracked(tree, final)
    Path(str(code.workdir)).mkdir(parents=True, exist_ok=True)


def _check_out(source: Path, commit: str, folder: Path, say: Say) -> None:
    common = (source / git(source, "rev-parse", "--git-common-dir")).resolve()
    kind = git(source, "rev-parse", "--show-object-format")
    git(folder, "init", "--quiet", "--template=", f"--object-format={kind}")
    (folder / ".git/objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", folder / ".git")
    try:
        git(folder, "-c", f"lfs.storage={common / 'lfs'}", "checkout", "-q", "--detach", commit)
        # git goes on without a file whose content it lacks.
        if missing := entries(folder, "ls-files", "--deleted"):
            raise GitError(f"it lacks {missing[0]}")
    except GitError as error:
        raise InputError(
            f"Cannot check out {commit[:SHORT_COMMIT]} of {source} ({error}). Fetch that commit "
            "with all of its files: in a partial clone with `git fetch --refetch --no-filter`, and "
            "for Git LFS with `git lfs fetch --all`."
        ) from None
    for name, wanted in submodules(folder).items():
        places = [source / name, common / "modules" / name]
        found = [p for p in places if (p / ".git").exists() or (p / "objects/info").is_dir()]
        if found:
            _check_out(found[0], wanted, folder / name, say)
        else:
            say(f"Note: The submodule {name} is empty. To fill it: git submodule update --init")


def _look_through(folder: Path, repository: Path, final: Path) -> None:
    """List its modules, and turn the links that lead back into the working tree."""
    modules = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() and path.readlink().is_relative_to(repository):
                target = final / path.readlink().relative_to(repository)
                path.unlink()
                path.symlink_to(target)
            elif path.suffix == ".py" and path.is_file():
                modules.append(str(path.relative_to(folder)))
    (folder / MODULE_LIST).write_text(json.dumps(sorted(modules)), encoding="utf-8")


def _copy(source: Path, target: Path) -> None:
    """What the source lacks is removed."""
    if target.is_symlink() or target.is_file():
        target.unlink()
    if source.is_symlink() or source.is_file():
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)


def _link_untracked(tree: WorkingTree, folder: Path) -> None:
    """Data is not copied. The links follow what the working tree has now."""
    before = json.loads((folder / UNTRACKED_LIST).read_bytes())
    for link in (folder / name for name in before):
        if link.is_symlink() and not link.exists():
            link.unlink()
    linked = [made for name in tree.untracked_data for made in _link(tree, folder, name)]
    _list_untracked(folder, [*before, *linked])


def _link(tree: WorkingTree, folder: Path, name: str) -> list[str]:
    source, link = tree.repository / name, folder / name
    # Below a link, it would be made in the user's own folder.
    if link.is_symlink() or not link.parent.resolve().is_relative_to(folder):
        return []
    if link.is_dir() and source.is_dir():  # the commit has files in it
        inner = (f"{name}/{path.name}" for path in source.iterdir() if path.name != "__pycache__")
        return [made for each in inner for made in _link(tree, folder, each)]
    real = Path(os.path.realpath(source))
    if source.is_symlink() and real.is_relative_to(tree.repository):
        source = folder / real.relative_to(tree.repository)  # it may lead to a tracked file
    with contextlib.suppress(FileExistsError, NotADirectoryError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
        return [name]
    return []


def _list_untracked(folder: Path, names: list[str]) -> None:
    (folder / UNTRACKED_LIST).write_text(json.dumps(sorted(set(names))), encoding="utf-8")
