"""Folders that are built once for each user, and never seen half-built."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from bench.contract.errors import InputError


def cache_root() -> Path:
    if chosen := os.environ.get("BENCH_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bench"


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    folder = cache_root() / name
    if folder.is_dir():
        return folder
    partial = folder.with_name(f"{name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{name}.lock")):
            if not folder.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache at {folder.parent} ({error.strerror}). "
            "Set BENCH_CACHE to a folder with room that you can write to."
        ) from None
    return folder
