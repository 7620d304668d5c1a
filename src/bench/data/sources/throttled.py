"""Local files behind a latency for each open and one link of limited bandwidth. An emulation."""

import contextlib
import fcntl
import io
import os
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from bench.core.errors import WorkloadError
from bench.data.sources.source import Request, Source, needs_storage_reads
from bench.data.storage import Storage
from bench.host.memory import MB

_CHUNK = 1 << 18


class Throttled(Source):
    is_folder = cached = False

    def __init__(self, root: str, link: Path, latency: float, rate: float | None) -> None:
        super().__init__(root)
        # The file `link` holds the time at which the link is next free, for all processes.
        self._link, self._latency, self._rate = link, latency, rate
        link.write_bytes(b"")
        self._hooked = False

    def open(self, name: str, buffer: int = _CHUNK) -> BinaryIO:
        time.sleep(self._latency)
        return io.BufferedReader(_Metered(self, self.path(name)), _CHUNK)

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        time.sleep(self._latency)
        content = Storage(self.root).read(name, start, end)
        self.transmit(len(content))
        return content

    def transmit(self, size: int) -> None:
        """Wait as long as the link takes for these bytes, behind those that are queued already."""
        with self._link.open("r+b", buffering=0) as link:
            fcntl.flock(link, fcntl.LOCK_EX)
            (free,) = struct.unpack("d", link.read(8) or bytes(8))
            done = max(free, time.monotonic()) + (size / self._rate if self._rate else 0)
            os.pwrite(link.fileno(), struct.pack("d", done), 0)
        time.sleep(max(0.0, done - time.monotonic()))

    def for_user_code(self) -> None:
        """An audit hook sees every open, also in forked workers, and charges for the whole file."""
        root = f"{self.root}/"

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and not isinstance(arguments[0], int):
                path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
                if path.startswith(root) and Path(path).is_file():
                    time.sleep(self._latency)
                    self.transmit(Path(path).stat().st_size)

        if not self._hooked:  # a hook cannot be removed, and a second would charge twice
            self._hooked = True
            sys.addaudithook(on_event)

    def check_user_code(self) -> None:
        if not self._link.stat().st_size:
            raise WorkloadError(
                "data_source=throttled saw no file being opened, so it would slow nothing. It "
                "reaches a loader that opens the files under context.root in Python, in this "
                "process or a forked one. For other loaders use data_source=fastfile."
            )


class _Metered(io.FileIO):
    def __init__(self, source: Throttled, path: str) -> None:
        super().__init__(path)
        self._source = source

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self._source.transmit(count)
        return count

    def readall(self) -> bytes:
        content = super().readall()
        self._source.transmit(len(content))
        return content


@contextlib.contextmanager
def throttled(request: Request) -> Iterator[Source]:
    needs_storage_reads(request.config, request.dataset.layout.format)
    config = request.config
    rate = config.mb_per_sec * MB if config.mb_per_sec else None
    latency = (config.latency_ms or 0) / 1000
    yield Throttled(request.dataset.root, request.scratch / "link", latency, rate)
