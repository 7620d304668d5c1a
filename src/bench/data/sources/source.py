"""What a data source is given in the trial's process, and what it gives back."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.core.errors import CannotRunError
from bench.core.events import Reporting
from bench.core.formats import format_named
from bench.core.groups import DataSourceConfig
from bench.data.index import DatasetIndex, Split
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host import page_cache

_MOST_PROBED = 1000


@dataclass(frozen=True)
class Request:
    config: DataSourceConfig
    dataset: DatasetIndex
    # Those that the trial will read.
    splits: list[Split]
    # Empty. It is cleared, mounts and all, however the trial ends.
    scratch: Path
    report: Reporting
    # Whether the loader will open the files in its own way, and not through the source.
    is_opened_directly: bool = False


def needs_storage_reads(config: DataSourceConfig, format: str) -> None:
    if format_named(format).in_memory:
        raise CannotRunError(
            f"data_source={config.name} would not be read in the window, since the dataset is "
            "held in memory. Add dataset.format=files, tfrecord or webdataset."
        )


def warn_of_drops(report: Reporting) -> None:
    report.warn(
        "connections_dropped",
        "Connections to S3 dropped, and the times include waiting to take them up again. Nothing "
        "was lost, but a sound network would be faster.",
    )


class Source(Storage):
    """Files in a folder, behind the page cache."""

    # Whether a split can only be read whole, in order, by one reader.
    sequential = False
    # Whether a file that has been read is read again from RAM.
    cached = True
    # Processes that serve the files, whose own reads are not the trial's.
    helpers: tuple[int, ...] = ()
    # The share of the timed split that was in RAM as its loader started, if that is known.
    resident_fraction: float | None = None
    # If it is emulated, and can slow only what Python opens: why it cannot slow more.
    why_partial: str | None = None

    @property
    def origin(self) -> str:
        """The folder whose files it shows, all of them. That is its root, unless it is a mount."""
        return self.root

    def bytes_served(self) -> float | None:
        """A running total, if it keeps one."""
        return None

    def for_user_code(self) -> None:
        """Get ready for a loader that will open the folder's files in its own way."""

    def for_script(self) -> dict[str, Any] | None:
        """What a script's watcher needs to slow the reads, if this source is emulated."""
        return None

    def check_user_code(self) -> None:
        """Raise if that loader has so far opened none of this source's files."""

    def set_cache(self, split: Split, state: str | None, report: Reporting) -> float | None:
        """Make the split cold or warm, and return the share of it that then is in RAM."""
        if not self.cached:
            return None
        if state == "cold":
            page_cache.flush(self.root)
        if state:
            change = page_cache.evict if state == "cold" else page_cache.preload
            paths = map(self.path, split.files)
            tasks = (list(itertools.islice(paths, len(s))) for s in spans(len(split.files), 64))
            for _ in ahead(lambda task: list(map(change, task)), tasks, 4):
                report.tick()
        count = len(split.files)
        probed = np.linspace(0, count - 1, min(count, _MOST_PROBED), dtype=int)
        return page_cache.resident_fraction(self.path(split.files[n]) for n in probed)
