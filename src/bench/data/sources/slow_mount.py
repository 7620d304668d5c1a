"""The FUSE file system of `data_source=throttled`. Its task comes on standard input.

It shows a folder behind the emulated link, whatever library or process reads it. What is written
to it goes to a folder of the trial's own, so the user's files stay as they are.
"""

import collections
import contextlib
import ctypes
import errno
import json
import os
import queue
import shutil
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mfusepy

from bench.watcher.throttle import Link

_STAT_FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
# About what a request's way through the kernel and Python takes. It counts towards the waits.
_OVERHEAD_SECONDS = 0.0003


@dataclass
class _OpenFile:
    path: str
    descriptor: int
    is_writable: bool


class _Evictor:
    """The kernel would keep all that is read of a file for as long as it is open or mapped.

    So all but the latest `kept_bytes` are dropped again, as with a dataset far larger than RAM.
    """

    def __init__(self, mount: str, kept_bytes: int) -> None:
        self._mount, self._kept_bytes = mount, kept_bytes
        # Each read's file, offset and size. Dropping pages waits for reads, so a thread does it.
        self.reads: queue.SimpleQueue[tuple[_OpenFile, int, int]] = queue.SimpleQueue()

    def start(self) -> None:
        """Call it within a request. mfusepy does not wrap the call that drops a range of pages."""
        library = mfusepy._libfuse
        library.fuse_get_session.restype = ctypes.c_void_p
        session = library.fuse_get_session(
            ctypes.c_void_p(library.fuse_get_context().contents.fuse)
        )
        drop = library.fuse_lowlevel_notify_inval_inode
        drop.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64, ctypes.c_int64]
        threading.Thread(target=self._run, args=(drop, session), daemon=True).start()

    def _run(self, drop: Any, session: int) -> None:
        kept: collections.deque[tuple[_OpenFile, int, int]] = collections.deque()
        total = 0
        while True:
            kept.append(self.reads.get())
            total += kept[-1][2]
            while total > self._kept_bytes:
                file, offset, size = kept.popleft()
                total -= size
                if file.descriptor >= 0:  # or else its next open drops them
                    with contextlib.suppress(OSError):
                        drop(session, Path(self._mount + file.path).stat().st_ino, offset, size)


class SlowFiles(mfusepy.Operations):  # type: ignore[misc]
    use_ns = True

    def __init__(self, root: str, written: str, link: Link, evictor: _Evictor) -> None:
        self._root, self._written, self._link, self._evictor = root, written, link, evictor
        self._files: dict[int, _OpenFile] = {}
        self._has_opened = self._has_written = False

    def init(self, path: str) -> None:
        self._evictor.start()

    def _real(self, path: str) -> str:
        if self._has_written and os.path.lexists(self._written + path):
            return self._written + path
        return self._root + path

    def _own(self, path: str, keeps_content: bool = False) -> str:
        """Where the trial's own version of it is, or is to be."""
        own, self._has_written = Path(self._written + path), True
        own.parent.mkdir(parents=True, exist_ok=True)
        if keeps_content and not own.exists():
            shutil.copyfile(self._root + path, own)
        return str(own)

    def _only_own(self, path: str) -> str:
        if os.path.lexists(self._root + path):
            raise OSError(errno.EROFS, "the dataset's own files cannot be removed")
        return self._written + path

    def getattr(self, path: str, fh: int | None = None) -> dict[str, Any]:
        status = Path(self._real(path)).stat()
        times = dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), status.st_mtime_ns)
        return {name: getattr(status, name) for name in _STAT_FIELDS} | times

    def readdir(self, path: str, fh: int) -> list[Any]:
        names = {".", ".."}
        for folder in (Path(self._root + path), Path(self._written + path)):
            if folder.is_dir():
                names.update(os.listdir(folder))  # noqa: PTH208
        return sorted(names)

    def statfs(self, path: str) -> dict[str, int]:
        status = os.statvfs(self._written)
        names = ("f_bsize", "f_frsize", "f_blocks", "f_bfree", "f_bavail", "f_namemax")
        return {name: getattr(status, name) for name in names}

    def open(self, path: str, flags: int) -> int:
        time.sleep(max(0.0, self._link.latency - _OVERHEAD_SECONDS))
        if not self._has_opened:  # the trial must see that, even if the file is only mapped
            self._has_opened = True
            self._link.transmit(0)
        if flags & os.O_TRUNC:
            return self.create(path, 0o666)
        # It is copied only once it is written to: NumPy maps files for writing by default.
        return self._opened(path, os.open(self._real(path), os.O_RDONLY), False)

    def create(self, path: str, mode: int, flags: int = 0) -> int:
        descriptor = os.open(self._own(path), os.O_RDWR | os.O_CREAT | os.O_TRUNC, mode | 0o600)
        return self._opened(path, descriptor, True)

    def _opened(self, path: str, descriptor: int, is_writable: bool) -> int:
        self._files[descriptor] = _OpenFile(path, descriptor, is_writable)
        return descriptor

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        began = time.monotonic() - _OVERHEAD_SECONDS
        content = os.pread(fh, size, offset)
        self._link.transmit(len(content), began)
        if content:
            self._evictor.reads.put((self._files[fh], offset, len(content)))
        return content

    def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
        if not (file := self._files[fh]).is_writable:
            copy = os.open(self._own(path, keeps_content=True), os.O_RDWR)
            os.dup2(copy, fh)
            os.close(copy)
            file.is_writable = True
        return os.pwrite(fh, data, offset)

    def truncate(self, path: str, length: int, fh: int | None = None) -> int:
        os.truncate(self._own(path, keeps_content=True), length)
        return 0

    def release(self, path: str, fh: int) -> int:
        self._files.pop(fh).descriptor = -1
        os.close(fh)
        return 0

    def mkdir(self, path: str, mode: int) -> int:
        Path(self._own(path)).mkdir()
        return 0

    def rename(self, old: str, new: str) -> int:
        Path(self._only_own(old)).rename(self._own(new))
        return 0

    def unlink(self, path: str) -> int:
        Path(self._only_own(path)).unlink()
        return 0

    def rmdir(self, path: str) -> int:
        Path(self._only_own(path)).rmdir()
        return 0

    def chmod(self, path: str, mode: int) -> int:
        """Libraries set the modes and times of their caches, which do not outlast the trial."""
        return 0

    def utimens(self, path: str, times: tuple[int, int] | None = None) -> int:
        return 0


def _end_with_trial() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    task = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_trial, daemon=True).start()
    evictor = _Evictor(task["mount"], task["kept_bytes"])
    files = SlowFiles(task["root"], task["written"], Link(**task["link"]), evictor)
    options: dict[str, Any] = {"entry_timeout": 3600, "attr_timeout": 3600}
    # From 3.12 on, libfuse serves only ten requests at once unless it is told otherwise.
    if (mfusepy.fuse_version_major, mfusepy.fuse_version_minor) >= (3, 12):
        options |= {"max_threads": 2048, "max_idle_threads": 2048}
    mfusepy.FUSE(files, task["mount"], foreground=True, fsname="bench-throttled", **options)


if __name__ == "__main__":
    main()
