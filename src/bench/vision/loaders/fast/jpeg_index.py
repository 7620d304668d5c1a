"""The index with which the kernel decodes only the crop of a JPEG that it has read before.

The kernel writes each image's index into one temporary file. Memory holds only their places.
"""

import array
import os
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bench.data.formats.codec import Sample
from bench.host.memory import MB
from bench.vision.loaders.fast.kernel.binding import NO_INDEX, IndexFile, Outcome

_EPOCHS = {Outcome.INDEXED: "first_epoch", Outcome.FROM_INDEX: "later_epoch"}


class JpegIndex:
    """Of one split. A sample is given by its number, or as it was read from a shard."""

    def __init__(self, folder: Path | None) -> None:
        self._temporary = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.file = IndexFile(self._temporary.fileno())
        # After a fork, both processes would write to the same places of the file.
        self.process = os.getpid()
        # By a shard's name and then the record's number. Image files count as one shard.
        self._places: dict[str, array.array[int]] = defaultdict(lambda: array.array("q"))
        self._lock = threading.Lock()
        self._images: Counter[int] = Counter()
        self._seconds: dict[int, float] = defaultdict(float)

    def __del__(self) -> None:
        if hasattr(self, "_temporary"):
            self._temporary.close()

    def find(self, which: int | Sample) -> int:
        shard, number = _key(which)
        places = self._places.get(shard, ())
        return places[number] if number < len(places) else NO_INDEX

    def record(self, results: Iterable[tuple[int | Sample, Any]], is_timed: bool) -> None:
        """Take what the kernel said of each sample."""
        with self._lock:
            for which, result in results:
                shard, number = _key(which)
                places = self._places[shard]
                if number >= len(places):
                    places.extend(array.array("q", [NO_INDEX]) * (number + 1 - len(places)))
                places[number] = result.index_at
                if is_timed:
                    self._images[result.outcome] += 1
                    self._seconds[result.outcome] += result.seconds

    @property
    def failed_to_write(self) -> bool:
        return self._images[Outcome.DECODED] > 0

    def metrics(self) -> dict[str, float]:
        values = {
            f"{epoch}_image_ms": 1000 * self._seconds[outcome] / self._images[outcome]
            for outcome, epoch in _EPOCHS.items()
            if self._images[outcome]
        }
        return values | {"jpeg_index_mb": self.file.end / MB}


def _key(which: int | Sample) -> tuple[str, int]:
    return (which.file, which.record or 0) if isinstance(which, Sample) else ("", which)
