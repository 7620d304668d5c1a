"""Shards are streamed from S3 in order, through one FIFO for each pass over a split."""

import collections
import contextlib
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.formats import FORMATS
from bench.core.groups import DataSourceConfig
from bench.data.index import files_of
from bench.data.sources.source import Request, Source, warn_of_drops
from bench.data.storage import Streams

NO_FILES = (
    "data_source=pipe has no files for loader.factory to open. Use a built-in loader, or "
    "data_source=fastfile."
)


def check_streamable(config: DataSourceConfig, format: str) -> None:
    if format not in FORMATS or not FORMATS[format].sharded:
        raise CannotRunError(
            f"data_source={config.name} streams shards, and the format is {format}. "
            "Use dataset.format=tfrecord or dataset.format=webdataset."
        )


class Pipes(Source):
    """`SPLIT_0`, `SPLIT_1`, … in a folder, as in SageMaker's Pipe mode."""

    is_folder = cached = False
    sequential = True

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._passes: collections.Counter[str] = collections.Counter()

    def for_user_code(self) -> None:
        raise CannotRunError(NO_FILES)

    def streams(self, split: str, shards: Iterable[tuple[str, int]]) -> Streams:
        """The FIFO runs them together, and their sizes tell them apart."""
        fifo = f"{split}_{self._passes[split]}"
        self._passes[split] += 1
        # SageMaker makes the next only once the last has closed.
        while not Path(self.path(fifo)).exists():
            time.sleep(0.005)
        with self.open(fifo, buffer=0) as pipe:
            for name, size in shards:
                part = _Slice(pipe, size, name, Path(self.path("error")))
                shard = io.BufferedReader(part, 1 << 20)
                yield shard
                while shard.read(1 << 20):
                    pass


class _Slice(io.RawIOBase):
    def __init__(self, pipe: BinaryIO, size: int, name: str, error: Path) -> None:
        self._pipe: Any = pipe
        self._left, self._name, self._error = size, name, error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._pipe.readinto(memoryview(buffer)[: self._left]) if self._left else 0
        if self._left and not count:
            cause = "Its feeder has stopped."
            if self._error.exists():
                cause = self._error.read_text("utf-8")
            raise WorkloadError(f"The pipe closed in the middle of {self._name}. {cause}")
        self._left -= count
        return count


@contextlib.contextmanager
def piped(request: Request) -> Iterator[Source]:
    check_streamable(request.config, request.dataset.layout.format)
    folder = request.scratch / "pipes"
    folder.mkdir()
    task = {
        "uri": request.dataset.root,
        "endpoint": request.config.endpoint,
        "folder": str(folder),
        "splits": {split.name: list(files_of([split])) for split in request.splits},
    }
    for split in request.splits:
        os.mkfifo(folder / f"{split.name}_0")
    # Its own process, so that it never holds the trial's GIL.
    command = [sys.executable, "-m", "bench.data.sources.pipe_writer"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder
    ) as writer:
        assert writer.stdin and writer.stdout
        try:
            writer.stdin.write(json.dumps(task).encode() + b"\n")
            writer.stdin.flush()
            if not writer.stdout.readline():
                raise WorkloadError("The pipe's feeder did not start. The trial's log says why.")
            source = Pipes(str(folder))
            source.helpers = (writer.pid,)
            yield source
            if (folder / "dropped").exists():
                warn_of_drops(request.report)
        finally:
            writer.kill()


@contextlib.contextmanager
def pipe_channel(request: Request) -> Iterator[Source]:
    """In a SageMaker job, which makes the FIFOs itself."""
    yield Pipes(request.dataset.root)
