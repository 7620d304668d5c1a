"""Local files behind a latency for each open and one link of limited bandwidth. An emulation."""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from bench.core.errors import WorkloadError
from bench.data.sources.source import Request, Source, needs_storage_reads
from bench.data.storage import Storage
from bench.host.memory import MB
from bench.watcher.throttle import CHUNK, Link, Throttle


class Throttled(Source):
    is_folder = cached = False

    def __init__(
        self, root: str, link: Path, latency: float, rate: float | None, sharded: bool = False
    ) -> None:
        super().__init__(root)
        link.write_bytes(b"")
        self._link, self._sharded = Link(str(link), latency, rate), sharded
        self._throttle = Throttle(root, self._link, sharded)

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
        return {"root": self.root, "link": vars(self._link), "sharded": self._sharded}

    def close(self) -> None:
        self._throttle.remove()

    def check_user_code(self) -> None:
        if not Path(self._link.file).stat().st_size:
            raise WorkloadError(
                "data_source=throttled saw no file being opened, so it would slow nothing. It "
                "reaches a loader that opens the files under context.root in Python, in this "
                "process or a forked one. From Python 3.14 on, a DataLoader forks only if you give "
                "it multiprocessing_context='fork'. For other loaders use data_source=fastfile."
            )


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
    latency = (config.latency_ms or 0) / 1000
    link, sharded = request.scratch / "link", request.dataset.layout.sharded
    with contextlib.closing(
        Throttled(request.dataset.root, link, latency, rate, sharded)
    ) as source:
        yield source
