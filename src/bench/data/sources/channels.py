"""Sources that SageMaker has opened before the trial starts. The dataset's root leads to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.data.sources.local import note_file_system
from bench.data.sources.pipe import Pipes
from bench.data.sources.source import Request, Source

_PROBED = 20


@contextmanager
def streamed(request: Request) -> Iterator[Source]:
    source = Source(request.dataset.root)
    # What the mount keeps is SageMaker's affair, and probing it would read ahead of the trial.
    source.cached = False
    yield source


@contextmanager
def piped(request: Request) -> Iterator[Source]:
    yield Pipes(request.dataset.root)


@contextmanager
def linked(request: Request) -> Iterator[Source]:
    """A file system that should mirror the bucket. Nothing is read, so that it stays as cold."""
    source, config = Source(request.dataset.root), request.config
    for split in request.splits:
        last = len(split.files) - 1
        for number in sorted({last * step // _PROBED for step in range(_PROBED + 1)}):
            path = Path(source.path(split.files[number]))
            if not path.is_file() or path.stat().st_size != split.sizes[number]:
                raise WorkloadError(
                    f"{config.file_system_id} lacks the dataset's {split.files[number]}. "
                    f"data_source.directory={config.directory} must mirror the root of the bucket "
                    "that holds the dataset: link FSx to it, or copy the dataset to EFS."
                )
    note_file_system(source.path(request.splits[0].folder), request.report)
    yield source
