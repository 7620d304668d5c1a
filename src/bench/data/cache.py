"""Folders that are built once, and never seen half-built."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from bench.core.errors import InputError
from bench.host.folders import cache_root
from bench.host.memory import MB


def hash_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode("utf-8", "backslashreplace")).hexdigest()[:16]


def built_once(name: str, build: Callable[[Path], None], parent: Path | None = None) -> Path:
    """`parent` is the user's cache unless given."""
    folder = (parent or cache_root()) / name
    if folder.is_dir():
        return folder
    with locked(folder):
        if not folder.is_dir():
            partial = folder.with_name(f".{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                partial.mkdir()
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` against other processes. A failure to write becomes an InputError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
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
