"""Folders that are built once, are never seen half-built, and are not pruned while in use."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from bench.core.errors import InputError
from bench.host.folders import cache_root
from bench.host.memory import MB


class Origin(NamedTuple):
    """The dataset that an entry of the cache was made from, and its state at the time."""

    source: str
    # None for an entry that is brought up to date in place.
    stamp: str | None


# By usage file, the descriptor that keeps it locked for as long as this process lives.
_held: dict[Path, int] = {}


def hash_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode("utf-8", "backslashreplace")).hexdigest()[:16]


def built_once(
    name: str,
    build: Callable[[Path], None],
    parent: Path | None = None,
    origin: Origin | None = None,
) -> Path:
    """`parent` is the user's cache unless given."""
    folder = (parent or cache_root()) / name
    if parent is None:
        use(folder, origin)
    if folder.is_dir():
        return folder
    with locked(folder):
        if not folder.is_dir():
            partial = partial_folder(folder)
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir()
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def use(entry: Path, origin: Origin | None = None) -> None:
    """Keep `cache prune` from an entry until this process ends, and note the time of its use."""
    usage = usage_file(entry)
    with suppress(OSError):  # what cannot be written to cannot be pruned either
        usage.parent.mkdir(parents=True, exist_ok=True)
        # A prune that held the lock has removed the file, so a lock on that would guard nothing.
        while usage not in _held or not _is_at(_held[usage], usage):
            if usage in _held:
                os.close(_held.pop(usage))
            _held[usage] = os.open(usage, os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(_held[usage], fcntl.LOCK_SH)
        if origin:
            usage.write_text(json.dumps(origin), encoding="utf-8")
        os.utime(usage)


def use_if_cached(root: str) -> None:
    """For a dataset that the user has named by its path in the cache."""
    path = Path(root)
    if path.is_relative_to(cache_root()) and path != cache_root():
        parts = path.relative_to(cache_root()).parts
        entry = cache_root().joinpath(*parts[: 2 if parts[0] in ("converted", "datasets") else 1])
        if usage_file(entry).exists() or lock_file(entry).exists():
            use(entry)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def usage_file(entry: Path) -> Path:
    """Those who use the entry hold a shared lock on it. It holds the entry's origin."""
    return entry.with_name(f".{entry.name}.used")


def lock_file(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.lock")


def partial_folder(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.partial")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` against other processes. A failure to write becomes an InputError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_file(path)):
            yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror or error}). {_remedy(path)}"
        ) from None


def need_room(folder: Path, size: float) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"The dataset needs about {size / MB:.0f} MB in {folder.parent}, and {free / MB:.0f} "
            f"MB are free. {_remedy(folder)}"
        )


def _remedy(path: Path) -> str:
    choose = "Set BENCH_CACHE to" if cache_root() in path.parents else "Choose"
    return f"{choose} a folder with room that you can write to."
