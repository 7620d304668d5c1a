"""What the user's cache holds, and removing from it while sweeps run.

Only names that bench makes are looked at, since BENCH_CACHE may be a folder with other files.
"""

import contextlib
import fcntl
import functools
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from bench.core.errors import InputError
from bench.core.files import S3
from bench.data.cache import Origin, lock_file, partial_folder, usage_file
from bench.data.listing import list_files
from bench.data.storage import open_storage
from bench.data.work import Say
from bench.host.folders import cache_root

_HASH = "[0-9a-f]{16}"
# By kind: the folder within the cache, and the names of its entries there.
_KINDS = {
    "converted dataset": ("converted", rf".+-{_HASH}"),
    "public dataset": ("datasets", rf".+-{_HASH}"),
    "generated dataset": (
        "",
        rf"sample-v\d+-\d+-\d+-\d+|sample-text-v\d+-\d+-\d+|synthetic-{_HASH}",
    ),
    "download": ("downloads", "[0-9a-f]{32}"),
    "environment": ("", f"env-{_HASH}"),
    "checkout": ("", f"checkout-{_HASH}"),
    "stored code": ("", f"code-{_HASH}"),
    "fetched sweep": ("fetched/sweeps", _HASH),
    "index": ("indexes", rf"{_HASH}\.json"),
    "check": ("checks", r"[0-9a-f]+\.json"),
}

State = Literal["in use", "outdated", "unfinished", "source missing", "current"]


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: str
    bytes: int
    last_used: float
    state: State
    # What it was made from, where that is known.
    source: str | None

    @property
    def name(self) -> str:
        return self.path.relative_to(cache_root()).as_posix()

    @property
    def is_useless(self) -> bool:
        """Whether no sweep can ever use it again."""
        return self.state in ("outdated", "unfinished")


def entries(needed: Collection[Path], say: Say) -> list[Entry]:
    """The largest first. One that holds any of the `needed` paths counts as in use."""
    found = list(_paths())
    origins = {path: _origin(path) for path, _ in found}
    oldest_first = filter(None, (origins[path] for path in sorted(origins, key=_last_used)))
    latest_stamps = {origin.source: origin.stamp for origin in oldest_first if origin.stamp}

    @functools.cache
    def stamp_of(source: str) -> str | None:
        """S3 is not listed for this, so a dataset there is as the last sweep found it."""
        return latest_stamps[source] if source.startswith(S3) else _stamp_now(source, say)

    listed = []
    for path, kind in found:
        origin = origins[path]
        is_needed = any(other.is_relative_to(path) for other in needed)
        state = "in use" if is_needed or _is_in_use(path) else _state(path, origin, stamp_of)
        size = sum(map(_bytes_in, _parts(path)))
        listed.append(Entry(path, kind, size, _last_used(path), state, origin and origin.source))
    return sorted(listed, key=lambda entry: -entry.bytes)


def remove(entry: Entry) -> bool:
    """Return False if a process has begun to use it since it was listed."""
    path = entry.path
    try:
        with _exclusive(path):
            # Under its name it is either whole or gone, even if this is cut short.
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(partial_folder(path), ignore_errors=True)
                path.rename(partial_folder(path))
            for part in _parts(path):
                if part.is_dir() and not part.is_symlink():
                    shutil.rmtree(part)
                else:
                    part.unlink()
            lock_file(path).unlink(missing_ok=True)
            usage_file(path).unlink(missing_ok=True)
    except (BlockingIOError, Timeout):
        return False
    except OSError as error:
        raise InputError(
            f"Cannot remove {path} ({error.strerror}). Check who owns it, or remove it by hand."
        ) from None
    return True


def _paths() -> Iterator[tuple[Path, str]]:
    for kind, (folder, pattern) in _KINDS.items():
        parent = cache_root() / folder
        names = (_whole_name(path.name) for path in parent.glob("*"))
        for name in sorted({name for name in names if re.fullmatch(pattern, name)}):
            if _parts(parent / name):
                yield parent / name, kind


def _whole_name(name: str) -> str:
    """The name that a half-built folder, or half of a download, will have."""
    if name.startswith(".") and not name.endswith(".partial"):
        return ""
    return name.removeprefix(".").removesuffix(".partial").removesuffix(".part")


def _parts(path: Path) -> list[Path]:
    parts = [path, partial_folder(path), path.with_name(f"{path.name}.part")]
    if path.suffix == ".json":
        parts.append(path.with_suffix(".npz"))
    return [part for part in parts if os.path.lexists(part)]


def _state(path: Path, origin: Origin | None, stamp_of: Callable[[str], str | None]) -> State:
    if not path.exists() and partial_folder(path).exists():
        return "unfinished"
    if origin is None:
        return "current"
    if origin.stamp is None:
        is_there = origin.source.startswith(S3) or os.access(origin.source, os.F_OK)
        return "current" if is_there else "outdated"
    stamp = stamp_of(origin.source)
    # The user's own files may only be unmounted. If they are gone, this may be the last copy.
    if stamp is None and not Path(origin.source).is_relative_to(cache_root()):
        return "source missing"
    return "current" if stamp == origin.stamp else "outdated"


def _stamp_now(source: str, say: Say) -> str | None:
    """None if it cannot be read, or is empty, as a mount point is without its disk."""
    try:
        listing = list_files(open_storage(source, None), None, say)
    except (InputError, OSError):
        return None
    return listing.stamp if listing.data_files().any() else None


def _origin(path: Path) -> Origin | None:
    try:
        return Origin(*json.loads(usage_file(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _last_used(path: Path) -> float:
    for candidate in (usage_file(path), *_parts(path)):
        with contextlib.suppress(OSError):
            return candidate.lstat().st_mtime
    return 0.0


def _bytes_in(path: Path) -> int:
    """Files may come and go meanwhile."""
    files = [str(path)]
    if path.is_dir() and not path.is_symlink():
        files = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in files:
        with contextlib.suppress(OSError):
            total += os.lstat(file).st_size
    return total


def _is_in_use(path: Path) -> bool:
    try:
        with usage_file(path).open("r+b") as usage:
            fcntl.flock(usage, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    """Raises if it is in use. An earlier release takes only the lock for building."""
    with usage_file(path).open("ab") as usage:
        fcntl.flock(usage, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with FileLock(lock_file(path), timeout=0):
            yield
