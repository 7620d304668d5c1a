"""Local files behind a latency for each open and one link of limited bandwidth. An emulation."""

import builtins
import contextlib
import fcntl
import io
import os
import struct
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from bench.core.errors import WorkloadError
from bench.data.sources.source import Request, Source, needs_storage_reads
from bench.data.storage import Storage
from bench.host.memory import MB

_CHUNK, _USERS_BUFFER = 1 << 18, 1 << 13
# A shorter sleep would take far longer than was asked for.
_LEAST_SLEEP_SECONDS = 0.002
# When the link is next free, and how many bytes it has been given.
_LINK = struct.Struct("dq")


class Throttled(Source):
    is_folder = cached = False

    def __init__(
        self, root: str, link: Path, latency: float, rate: float | None, sharded: bool = False
    ) -> None:
        super().__init__(root)
        # The file `link` holds the link's state, for all processes.
        self._link, self._latency, self._rate = link, latency, rate
        link.write_bytes(b"")
        self._sharded = sharded
        self._prefixes: tuple[str, ...] = (f"{root}/", f"{os.path.realpath(root)}/")
        self._hooked = False
        self._replaced: list[tuple[Any, str, Any]] = []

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
            free, total = _LINK.unpack(link.read(_LINK.size) or bytes(_LINK.size))
            done = max(free, time.monotonic()) + self.seconds_for(size)
            os.pwrite(link.fileno(), _LINK.pack(done, total + size), 0)
        time.sleep(max(0.0, done - time.monotonic()))

    def seconds_for(self, size: int) -> float:
        return size / self._rate if self._rate else 0.0

    def bytes_served(self) -> float:
        """Without those that are still queued."""
        free, total = _LINK.unpack(self._link.read_bytes() or bytes(_LINK.size))
        return float(total - max(0.0, free - time.monotonic()) * (self._rate or 0))

    def for_user_code(self) -> None:
        """An audit hook sees every open, also in forked workers, and charges for the whole file.

        That would put a shard's whole cost before its first sample, and perhaps before the window.
        So `open` is replaced too, by one that charges for a shard or a large file as it is read.
        """
        if self._hooked:  # a hook cannot be removed, and a second would charge twice
            return
        self._hooked = True
        real_open = io.open

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            is_charged = event == "open" and not isinstance(arguments[0], _MeteredName)
            if is_charged and (size := self._size_of(arguments[0])) is not None:
                time.sleep(self._latency)
                self.transmit(size)

        def metered_open(
            file: Any, mode: str = "r", buffering: int = -1, *more: Any, **named: Any
        ) -> Any:
            size = self._size_of(file) if mode == "rb" and not any(named.values()) else None
            if size is None or not (self._sharded or size > _CHUNK):
                return real_open(file, mode, buffering, *more, **named)
            time.sleep(self._latency)
            self.transmit(0)
            raw = _UsersFile(self, file, size)
            return io.BufferedReader(raw, max(buffering, _USERS_BUFFER)) if buffering else raw

        sys.addaudithook(on_event)
        self._replace(builtins, "open", metered_open)
        self._replace(io, "open", metered_open)
        # tarfile keeps a reference of its own, and opens a stream without it.
        self._replace(tarfile, "bltn_open", metered_open)
        self._replace(tarfile, "_LowLevelFile", lambda name, mode: metered_open(name, f"{mode}b"))

    def _replace(self, module: Any, name: str, function: Callable[..., Any]) -> None:
        self._replaced.append((module, name, getattr(module, name, None)))
        setattr(module, name, function)

    def close(self) -> None:
        for replaced in self._replaced:
            setattr(*replaced)
        self._prefixes = ()

    def _size_of(self, file: Any) -> int | None:
        """None unless it names a file below the root."""
        if not isinstance(file, (str, bytes, os.PathLike)):
            return None
        path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100
        if path.startswith(self._prefixes) and Path(path).is_file():
            return Path(path).stat().st_size
        return None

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


class _MeteredName(str):
    """Tells the audit hook that the file will be charged for as it is read."""


class _UsersFile(io.FileIO):
    """Small reads are charged for several at a time."""

    def __init__(self, source: Throttled, file: Any, size: int) -> None:
        self._source, self._unread, self._owed = source, size, 0
        self._is_paid = False
        super().__init__(_MeteredName(os.fsdecode(file)))
        self.name = os.fspath(file)

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self._charge(count)
        return count

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        self._charge(len(content))
        return content

    def readall(self) -> bytes:
        return self.read()

    def fileno(self) -> int:
        """What is read through the descriptor cannot be seen, so the rest is paid for now."""
        self._charge(max(0, self._unread))
        self._is_paid = True
        return super().fileno()

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):  # the file may outlive the trial's link
            self._pay()

    def _charge(self, size: int) -> None:
        if self._is_paid:
            return
        self._unread -= size
        self._owed += size
        seconds = self._source.seconds_for(self._owed)
        if seconds >= _LEAST_SLEEP_SECONDS or self._owed >= _CHUNK or not seconds:
            self._pay()

    def _pay(self) -> None:
        owed, self._owed = self._owed, 0
        if owed:
            self._source.transmit(owed)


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
