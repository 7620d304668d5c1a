"""The files that a user's loader writes while it is given probes, which may be its own cache."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bench.workload.job import Job

# In the trial's artifacts, with a path on each line.
_LIST = "written-while-probing.txt"
_MOST_NAMED = 3


@contextmanager
def reporting_writes(job: Job) -> Iterator[None]:
    """An audit hook sees what Python writes, in this process and in forked workers."""
    if not job.config.loader.is_users:
        yield
        return
    log = job.scratch / "writes"
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    is_watching = True  # a hook cannot be removed

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if is_watching and (path := _written_by(event, arguments)):
            with suppress(OSError):
                os.write(descriptor, os.fsencode(Path(path).absolute()) + b"\0")

    sys.addaudithook(on_event)
    try:
        yield
    finally:
        is_watching = False
        os.close(descriptor)
        paths = {Path(os.fsdecode(path)) for path in log.read_bytes().split(b"\0") if path}
        if written := sorted(str(path) for path in paths if _is_left_behind(path, job)):
            job.artifacts.mkdir(exist_ok=True)
            (job.artifacts / _LIST).write_bytes(b"".join(os.fsencode(f"{p}\n") for p in written))
            job.report.warn("wrote_while_probing", describe_writes(written))


def listed_writes(artifacts: Path) -> list[str]:
    try:
        return list(map(os.fsdecode, (artifacts / _LIST).read_bytes().splitlines()))
    except OSError:
        return []


def describe_writes(paths: Sequence[str]) -> str:
    named = ", ".join(paths[:_MOST_NAMED])
    if len(paths) > _MOST_NAMED:
        named += f" and {len(paths) - _MOST_NAMED} more below {os.path.commonpath(paths)}"
    return (
        f"While it was given probe images, the loader wrote {named}. If that is a cache, it holds "
        "probes in place of your data: delete it, and skip it while context.probing is true."
    )


def _written_by(event: str, arguments: tuple[Any, ...]) -> str | None:
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        path = arguments[0]
    elif event == "os.rename":
        path = arguments[1]
    elif event == "sqlite3.connect":
        path = arguments[0]
    else:
        return None
    return os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else None


def _is_left_behind(path: Path, job: Job) -> bool:
    if "__pycache__" in path.parts or not path.is_file():
        return False
    folders = job.scratch, job.artifacts.absolute(), Path("/proc")
    return not any(map(path.is_relative_to, folders))
