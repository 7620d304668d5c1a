"""Local files behind a latency for each open and one link of limited bandwidth. An emulation."""

import contextlib
import io
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from bench.core.code import is_installed
from bench.core.errors import CannotRunError, WorkloadError
from bench.data.sources.source import Request, Source, needs_storage_reads
from bench.data.storage import Storage
from bench.host.disks import await_mount, unmount, why_no_fuse
from bench.host.memory import MB
from bench.watcher.throttle import CHUNK, Link, Throttle

# What stays in RAM of the files that are open on the mount: a share of the dataset, within bounds.
_KEPT_SHARE, _LEAST_KEPT, _MOST_KEPT = 1 / 16, 1 << 19, 1 << 26
# The fastest storage that the mount emulates closely.
_LEAST_SECONDS_A_FILE, _MOST_RATE = 0.002, 400 * MB


class Throttled(Source):
    """It slows its own reads, and those that the user's code makes through Python's `open`."""

    is_folder = cached = False

    def __init__(self, root: str, link: Link, sharded: bool = False) -> None:
        super().__init__(root)
        Path(link.file).write_bytes(b"")
        self._link, self._sharded = link, sharded
        self._throttle = Throttle(root, link, sharded)

    def open(self, name: str, buffer: int = CHUNK) -> BinaryIO:
        time.sleep(self._link.latency)
        return io.BufferedReader(_Metered(self._link, self.path(name)), CHUNK)

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        time.sleep(self._link.latency)
        content = Storage(self.root).read(name, start, end)
        self._link.transmit(len(content))
        return content

    def bytes_served(self) -> float:
        return self._link.bytes_served()

    def for_user_code(self) -> None:
        self._throttle.install()

    def for_script(self) -> dict[str, Any]:
        return {"root": self.origin, "link": vars(self._link), "sharded": self._sharded}

    def close(self) -> None:
        self._throttle.remove()

    def check_user_code(self) -> None:
        if Path(self._link.file).stat().st_size:
            return
        if self.why_partial:
            raise CannotRunError(cannot_slow(self.why_partial))
        raise WorkloadError(
            "data_source=throttled saw no file being opened, so it would slow nothing. Have a "
            "loader read the files below context.root, and a script those below {data}."
        )


class Mounted(Throttled):
    """A mount slows every reader. Python's reads of the real folder are still slowed too."""

    is_folder = True

    def __init__(self, root: str, link: Link, sharded: bool, point: Path, server: int) -> None:
        super().__init__(root, link, sharded)
        self._origin, self.root, self.helpers = root, str(point), (server,)

    @property
    def origin(self) -> str:
        return self._origin

    def open(self, name: str, buffer: int = CHUNK) -> BinaryIO:
        return Storage(self.root).open(name, buffer)

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        return Storage(self.root).read(name, start, end)


def cannot_slow(why: str) -> str:
    return (
        "data_source=throttled did not slow this loader's reads. Without a FUSE mount it reaches "
        "only the files that Python opens, and not memory maps, C libraries or spawned workers. "
        f"There is no mount, since {why}"
    )


def why_no_mount() -> str | None:
    if not is_installed("mfusepy"):
        return why_no_fuse() or "this Python lacks mfusepy. Get it with: pip install mfusepy."
    return why_no_fuse()


class _Metered(io.FileIO):
    def __init__(self, link: Link, path: str) -> None:
        super().__init__(path)
        self._link = link

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self._link.transmit(count)
        return count

    def readall(self) -> bytes:
        content = super().readall()
        self._link.transmit(len(content))
        return content


@contextlib.contextmanager
def throttled(request: Request) -> Iterator[Source]:
    needs_storage_reads(request.config, request.dataset.layout.format)
    config = request.config
    rate = config.mb_per_sec * MB if config.mb_per_sec else None
    link = Link(str(request.scratch / "link"), (config.latency_ms or 0) / 1000, rate)
    root, sharded = request.dataset.root, request.dataset.layout.sharded
    source = Throttled(root, link, sharded)
    with contextlib.ExitStack() as stack:
        if request.is_opened_directly:
            source.why_partial = why_no_mount()
        if request.is_opened_directly and not source.why_partial:
            point = request.scratch / "mount"
            stack.callback(unmount, point)
            server = _start_server(request, link, point)
            if await_mount(server, point):
                source = Mounted(root, link, sharded, point, server.pid)
                _warn_if_too_fast(request, link)
            else:
                server.kill()
                source.why_partial = "mounting failed. The trial's log says why."
        stack.callback(source.close)
        request.report.params({"data_source.slows": "mount" if source.is_folder else "python"})
        yield source


def _warn_if_too_fast(request: Request, link: Link) -> None:
    split = request.splits[0]
    for_each_file = link.latency + link.seconds_for(split.bytes // len(split.files))
    if for_each_file < _LEAST_SECONDS_A_FILE or (link.rate or 0) > _MOST_RATE:
        request.report.warn(
            "mount_overhead",
            "The mount that emulates the storage adds about 0.5 ms to each file and serves at most "
            f"about {_MOST_RATE / MB:.0f} MB/s, so it may be slower than what was asked for. For "
            "such fast storage, measure the real one with data_source=local.",
        )


def _start_server(request: Request, link: Link, point: Path) -> "subprocess.Popen[bytes]":
    """It ends with this process, or once the mount is gone and nothing is mapped from it."""
    written = request.scratch / "written"
    for folder in (point, written):
        folder.mkdir()
    kept = min(max(_KEPT_SHARE * request.splits[0].bytes, _LEAST_KEPT), _MOST_KEPT)
    task = {
        "root": request.dataset.root,
        "mount": str(point),
        "written": str(written),
        "link": vars(link),
        "kept_bytes": int(kept),
    }
    command = [sys.executable, "-m", "bench.data.sources.slow_mount"]
    environment = os.environ | {"FUSE_LIBRARY_NAME": "fuse3"}
    server = subprocess.Popen(command, stdin=subprocess.PIPE, cwd=written, env=environment)
    assert server.stdin
    server.stdin.write(json.dumps(task).encode() + b"\n")
    server.stdin.flush()
    threading.Thread(target=server.wait, daemon=True).start()
    return server
