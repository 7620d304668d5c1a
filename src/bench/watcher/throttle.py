"""Emulated slow storage for the files that the user's code opens in Python."""

from __future__ import annotations

import _io
import builtins
import contextlib
import fcntl
import io
import os
import struct
import sys
import tarfile
import time
from collections.abc import Callable
from typing import Any

CHUNK, _USERS_BUFFER = 1 << 18, 1 << 13
# A shorter sleep would take far longer than was asked for.
_LEAST_SLEEP_SECONDS = 0.002
# When the link is next free, and how many bytes it has been given.
_STATE = struct.Struct("dq")
# Not `io.FileIO`, through which the guard of a script's files would give each write a copy.
_FileIO = _io.FileIO


class Link:
    """A latency, and a limited bandwidth. Its state is in `file`, for all processes."""

    def __init__(self, file: str, latency: float, rate: float | None) -> None:
        self.file, self.latency, self.rate = file, latency, rate

    def transmit(self, size: int, asked: float | None = None) -> None:
        """Wait as long as the link takes for these bytes, behind those that are queued already.

        `asked` is the monotonic time at which they were asked for, if not now.
        """
        with _FileIO(self.file, "r+") as link:
            fcntl.flock(link, fcntl.LOCK_EX)
            free, total = _STATE.unpack(link.read(_STATE.size) or bytes(_STATE.size))
            done = max(free, asked or time.monotonic()) + self.seconds_for(size)
            os.pwrite(link.fileno(), _STATE.pack(done, total + size), 0)
        time.sleep(max(0.0, done - time.monotonic()))

    def seconds_for(self, size: int) -> float:
        return size / self.rate if self.rate else 0.0

    def bytes_served(self) -> float:
        """Without those that are still queued."""
        with _FileIO(self.file) as link:
            free, total = _STATE.unpack(link.read(_STATE.size) or bytes(_STATE.size))
        return float(total - max(0.0, free - time.monotonic()) * (self.rate or 0))


class Throttle:
    def __init__(self, root: str, link: Link, sharded: bool) -> None:
        self._link, self._sharded = link, sharded
        self._prefixes: tuple[str, ...] = (f"{root}/", f"{os.path.realpath(root)}/")
        self._hooked = False
        self._replaced: list[tuple[Any, str, Any]] = []

    def install(self) -> None:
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
                time.sleep(self._link.latency)
                self._link.transmit(size)

        def metered_open(
            file: Any, mode: str = "r", buffering: int = -1, *more: Any, **named: Any
        ) -> Any:
            size = self._size_of(file) if mode == "rb" and not any(named.values()) else None
            if size is None or not (self._sharded or size > CHUNK):
                return real_open(file, mode, buffering, *more, **named)
            time.sleep(self._link.latency)
            self._link.transmit(0)
            raw = _UsersFile(self._link, file, size)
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

    def remove(self) -> None:
        for replaced in self._replaced:
            setattr(*replaced)
        self._prefixes = ()

    def _size_of(self, file: Any) -> int | None:
        """None unless it names a file below the root."""
        if not isinstance(file, (str, bytes, os.PathLike)):
            return None
        path = os.path.abspath(os.fsdecode(file))
        if path.startswith(self._prefixes) and os.path.isfile(path):
            return os.path.getsize(path)
        return None


class _MeteredName(str):
    """Tells the audit hook that the file will be charged for as it is read."""


class _UsersFile(io.FileIO):
    """Small reads are charged for several at a time."""

    def __init__(self, link: Link, file: Any, size: int) -> None:
        self._link, self._unread, self._owed = link, size, 0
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
        seconds = self._link.seconds_for(self._owed)
        if seconds >= _LEAST_SLEEP_SECONDS or self._owed >= CHUNK or not seconds:
            self._pay()

    def _pay(self) -> None:
        owed, self._owed = self._owed, 0
        if owed:
            self._link.transmit(owed)
