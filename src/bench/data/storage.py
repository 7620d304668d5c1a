"""A tree of files, on this machine or in S3, and copying from one."""

import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bench.core.errors import InputError, WorkloadError
from bench.core.files import S3
from bench.data.work import ahead

Streams = Generator[BinaryIO, None, None]

# Folders that operating systems and NAS boxes leave behind, some with thumbnails in them.
_LITTER = {"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"}
_LITTER |= {"lost+found", "__pycache__"}
# Large files are fetched in parts, side by side.
_PART_BYTES = 16 << 20


class Entry(NamedTuple):
    name: str
    # 0 for a link that leads nowhere.
    size: int
    # Changes when the content does.
    version: object
    litter: bool = False
    # Where it leads, if it is a link that leads nowhere.
    broken_link: str | None = None


def is_litter(component: str) -> bool:
    return component.startswith(".") or component in _LITTER


class Storage:
    """A folder, or a single file in one."""

    # Whether any library may open `path(name)` by itself, and get what `open` would give.
    is_folder = True

    def __init__(self, root: str, only: str | None = None) -> None:
        self.root, self._only = root, only

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def open(self, name: str, buffer: int = 1 << 20) -> BinaryIO:
        return open(self.path(name), "rb", buffering=buffer)  # noqa: PTH123

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        with self.open(name, buffer=0) as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else end - start)

    def streams(self, split: str, shards: Iterable[tuple[str, int]]) -> Streams:
        """Each of these names and sizes in turn, open until the next is asked for."""
        for name, _ in shards:
            with self.open(name) as stream:
                yield stream

    def entries(self) -> Iterator[Entry]:
        """Every file, in the order in which S3 would list them. Links are followed."""
        if self._only:
            return iter([self._entry(self._only)])
        return self._walk("", ())

    def _walk(self, prefix: str, above: tuple[tuple[int, int], ...]) -> Iterator[Entry]:
        folder = self.path(prefix)
        try:
            status = os.stat(folder)  # noqa: PTH116
            if (status.st_dev, status.st_ino) in above:  # a link back up the tree
                return
            with os.scandir(folder) as found:
                names = sorted(map(_listed_name, found))
        except OSError as error:
            raise InputError(f"Cannot list {folder} ({error.strerror}). Mend or move it.") from None
        for name in names:
            if is_litter(name.rstrip("/")):
                yield Entry(prefix + name, 0, None, litter=True)
            elif name.endswith("/"):
                yield from self._walk(prefix + name, (*above, (status.st_dev, status.st_ino)))
            else:
                yield self._entry(prefix + name)

    def link_target(self, name: str) -> str | None:
        try:
            return os.readlink(self.path(name))  # noqa: PTH115
        except OSError:
            return None

    def _entry(self, name: str) -> Entry:
        try:
            status = os.stat(self.path(name))  # noqa: PTH116
        except OSError:
            return Entry(name, 0, None, broken_link=self.link_target(name))
        # Opening a FIFO would never return.
        return Entry(name, status.st_size, status.st_mtime_ns, not stat.S_ISREG(status.st_mode))


def _listed_name(entry: os.DirEntry[str]) -> str:
    """A folder's name ends in a slash, so that it sorts as in S3."""
    try:
        return f"{entry.name}/" if entry.is_dir() else entry.name
    except OSError:  # a loop of links
        return entry.name


def open_storage(root: str, endpoint: str | None = None) -> Storage:
    if root.startswith(S3):
        from bench.data.s3 import S3Storage

        return S3Storage(root, endpoint)
    if os.path.isfile(root):  # noqa: PTH113
        return Storage(*os.path.split(root))
    return Storage(root)


def fetch(
    source: Storage,
    files: Iterable[tuple[str, int]],
    target: Path,
    threads: int,
    progress: Callable[[int], None],
) -> None:
    def parts() -> Iterator[tuple[str, int, int, int]]:
        made = None
        for name, size in files:
            if ".." in name.split("/"):
                raise InputError(f"{source.path(name)} would land outside {target}. Rename it.")
            if (folder := (target / name).parent) != made:
                folder.mkdir(parents=True, exist_ok=True)
                made = folder
            for start in range(0, size or 1, _PART_BYTES):
                yield name, size, start, min(size, start + _PART_BYTES)

    def copy(part: tuple[str, int, int, int]) -> int:
        name, size, start, end = part
        content = source.read(name) if size <= _PART_BYTES else source.read(name, start, end)
        if len(content) != end - start:
            raise WorkloadError(f"{source.path(name)} has changed size. Start a new sweep.")
        with os.fdopen(os.open(target / name, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(start)
            return file.write(content)

    for size in ahead(copy, parts(), threads):
        progress(size)
