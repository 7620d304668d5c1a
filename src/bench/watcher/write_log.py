"""The log of what a trial's processes have done to files, which they all share.

A record is a kind, a path and a value. The file starts with the length of its complete records,
which every process maps into memory, so that checking for news costs no system call.
"""

from __future__ import annotations

import _thread
import fcntl
import mmap
import os
import posix
from contextlib import suppress

_HEADER = 8


class WriteLog:
    """`with log:` excludes other threads and processes, and brings the fields up to date."""

    def __init__(self, folder: str) -> None:
        self.path = f"{folder}/log"
        # What was made in place, and whether `tempfile` made it. All below a new folder is new too.
        self.created: dict[str, bool] = {}
        # The file that stands in for a path, or None if the path is hidden.
        self.replaced: dict[str, str | None] = {}
        self.folders_with_replaced: set[str] = set()
        # A path can be affected only if it ends in one of `names` or contains one of `inner_names`.
        self.names: set[str] = set()
        self.inner_names: set[str] = set()
        self.linked_inodes: set[str] = set()
        self.folder_mtimes: dict[str, int] = {}
        self.unguarded_libraries: set[str] = set()
        self.position = 0
        self._reset_lock()
        os.register_at_fork(after_in_child=self._reset_lock)

        descriptor = self._open_locked()
        try:
            if posix.fstat(descriptor).st_size < _HEADER:
                posix.write(descriptor, bytes(_HEADER))
            self.length = memoryview(mmap.mmap(descriptor, _HEADER)).cast("Q")
        finally:
            _unlock(descriptor)

    def _reset_lock(self) -> None:
        # Re-entrant, since a signal handler or a finalizer may write while the lock is held.
        self._thread_lock = _thread.RLock()
        self._descriptors: list[int] = []

    def _open_locked(self) -> int:
        descriptor = posix.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            _unlock(descriptor)
            raise
        return descriptor

    def __enter__(self) -> None:
        self._thread_lock.acquire()
        try:
            if self._descriptors:
                self._descriptors.append(self._descriptors[0])
            else:
                self._descriptors.append(self._open_locked())
        except BaseException:
            self._thread_lock.release()
            raise
        try:
            self.catch_up()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        try:
            descriptor = self._descriptors.pop()
            if not self._descriptors:
                _unlock(descriptor)
        finally:
            self._thread_lock.release()

    def catch_up(self) -> None:
        with self._thread_lock:
            start, end = self.position, self.length[0]
            if end == start:
                return
            descriptor = posix.open(self.path, os.O_RDONLY)
            try:
                data = posix.pread(descriptor, end - start, _HEADER + start)
            finally:
                posix.close(descriptor)
            fields = os.fsdecode(data).split("\0")
            for index in range(0, len(fields) - 3, 3):
                self._apply(*fields[index : index + 3])
            self.position = end

    def append(self, kind: str, path: str, value: str = "") -> None:
        """The caller holds the lock."""
        record = os.fsencode(f"{kind}\0{path}\0{value}\0")
        end = self.length[0]
        while record:
            written = posix.pwrite(self._descriptors[0], record, _HEADER + end)
            record = record[written:]
            end += written
        self.length[0] = end
        self.catch_up()

    def _apply(self, kind: str, path: str, value: str) -> None:
        folder, name = os.path.split(path)
        if kind == "created":
            self.created[path] = value == "temporary"
        elif kind == "replaced":
            self.replaced[path] = value or None
            self.folders_with_replaced.add(folder)
            self.names.add(name)
        elif kind == "restored":
            self.replaced.pop(path, None)
        elif kind == "symlink":
            self.names.add(name)
        elif kind == "inner":
            self.inner_names.add(name)
        elif kind == "linked":
            self.linked_inodes.add(value)
        elif kind == "unguarded":
            self.unguarded_libraries.add(value)
        elif kind == "mtime":
            self.folder_mtimes[path] = int(value)

    def is_created(self, path: str) -> bool:
        while path:
            if path in self.created:
                return True
            path = path.rpartition("/")[0]
        return False


def _unlock(descriptor: int) -> None:
    # Closing is not enough: a forked child or a memory map may hold a duplicate.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    posix.close(descriptor)
