"""Which files are opened, read or mapped, whatever library or process does it. Linux only."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

from bench.host.disks import process_tree
from bench.host.system import is_linux

_IN_ACCESS, _IN_OPEN, _IN_Q_OVERFLOW = 0x1, 0x20, 0x4000
_EVENT = struct.Struct("iIII")
# More than the kernel queues by default, so that one read empties the queue.
_QUEUE_BYTES = 8 << 20


class FileWatch:
    """An inotify watch. The kernel queues the events, and nothing runs until they are taken."""

    def __init__(self, root: str, folders: Collection[str]) -> None:
        """`folders` count from `root`, and each is empty or ends in a slash. May raise OSError."""
        if not is_linux():
            raise OSError("inotify needs Linux")
        libc = ctypes.CDLL(None, use_errno=True)
        self._root = root
        self._descriptor = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        # Links can give one folder several names.
        self._folders: dict[int, list[str]] = {}
        try:
            for folder in folders:
                path = os.fsencode(f"{root}/{folder}")
                watch = libc.inotify_add_watch(self._descriptor, path, _IN_OPEN | _IN_ACCESS)
                self._folders.setdefault(_checked(watch), []).append(folder)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._descriptor)

    def take(self) -> bytes:
        """The events since the last call, as `files_in` reads them."""
        try:
            return os.read(self._descriptor, _QUEUE_BYTES)
        except BlockingIOError:
            return b""

    def files_in(self, events: bytes) -> tuple[set[str], bool]:
        """Their names, counted from the root, and whether the queue had room for all."""
        names: set[str] = set()
        offset, is_complete = 0, True
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            names.update(folder + name for folder in self._folders.get(watch, ()))
            if mask & _IN_Q_OVERFLOW:
                is_complete = False
        return names, is_complete

    def mapped_files(self) -> set[str]:
        """Those that this process or its children have mapped. Reading them raises no event."""
        by_real_path: dict[str, list[str]] = {}
        for folders in self._folders.values():
            by_real_path[os.path.realpath(f"{self._root}/{folders[0]}")] = folders
        found = map(os.path.split, set(_mapped_paths()))
        return {folder + name for real, name in found for folder in by_real_path.get(real, ())}


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _mapped_paths() -> Iterator[str]:
    for pid in process_tree(os.getpid()):
        with contextlib.suppress(OSError):
            for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
                yield os.fsdecode(line.split(maxsplit=5)[-1])
