"""Copies of a dataset's files, many at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bench.core.errors import InputError, WorkloadError
from bench.data.index import Split
from bench.data.storage import Storage
from bench.data.work import ahead

# Large files are fetched in parts, side by side.
_PART_BYTES = 16 << 20


def files_of(splits: Iterable[Split]) -> Iterator[tuple[str, int]]:
    for split in splits:
        yield from zip(split.files, map(int, split.sizes), strict=True)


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
