"""Whether a user's loader read its samples through the storage under test, while it was timed."""

import contextlib
from pathlib import Path

from bench.core.errors import CannotRunError
from bench.data.index import Split
from bench.data.sources.source import Source
from bench.data.sources.throttled import cannot_slow
from bench.host.file_watch import FileWatch
from bench.host.memory import MB
from bench.measure.meter import Totals
from bench.workload.job import Job

# Of the bytes that the window's samples take in the dataset. A loader may skip parts of a record,
# and the files that it came to may be smaller than most.
_LEAST_SHARE = 0.1
# A loader may cut many patches from each stored sample, and then reads less.
_MOST_PATCHES, _FEWEST_STORED_SAMPLES = 256, 4
# Of all that the trial's processes read.
_LEAST_SHARE_OF_READS = 0.5
# Each takes one of the user's inotify watches.
_MOST_FOLDERS = 25_000
# Of events. A long run has shown by then that it reads the files.
_MOST_KEPT_BYTES = 4 * MB
_OF_SCRIPT = (
    "The script read next to nothing from {data} while it was timed, so this is not the speed of "
    "that storage. It may have read its data beforehand, or keep a cache."
)


class StorageCheck:
    """Told of the timed loader's start and of each window's edges. It does nothing in between."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._reads: _LinkReads | _FileReads | None = None

    def begin(self) -> None:
        """Call it once the page cache has been set, since that opens every file."""
        job, config = self._job, self._job.config
        # A watch adds some microseconds to each read, so other trials go without.
        if not (job.tests_storage and config.loader.is_users and config.scenario.reads_storage):
            return
        if not job.dataset.layout.is_read_as_it_goes:
            return
        if job.source.bytes_served() is not None:
            self._reads = _LinkReads(job.source)
        elif job.source.is_folder:
            with contextlib.suppress(OSError):
                self._reads = _FileReads(job.source, job.timed_split)

    def window_opens(self) -> None:
        if self._reads:
            self._reads.take(in_window=False)

    def window_closed(self) -> None:
        if self._reads:
            self._reads.take(in_window=True)

    def report(self, totals: Totals) -> None:
        """Warn if the storage was bypassed, and else say how much of it was in RAM."""
        job = self._job
        if self._reads and (message := self._reads.why_bypassed(job, totals)):
            if job.source.why_partial:
                raise CannotRunError(cannot_slow(job.source.why_partial))
            job.report.warn("storage_bypassed", _OF_SCRIPT if job.config.runs_script else message)
        elif job.source.resident_fraction is not None and (self._reads or _did_read(job, totals)):
            job.report.metrics(resident_fraction=job.source.resident_fraction)
        # The kernel's count leaves out what is read through a memory map.
        if isinstance(self._reads, _LinkReads) and totals.bytes_read is not None:
            totals.bytes_read = max(totals.bytes_read, round(self._reads.in_window))


def _did_read(job: Job, totals: Totals) -> bool:
    """Without a watch, there is only the kernel's count of the bytes read from any file."""
    if not job.config.loader.is_users or totals.bytes_read is None:
        return True
    return _is_enough(totals.bytes_read, _distinct_bytes(job, totals), job, totals)


def _distinct_bytes(job: Job, totals: Totals) -> float:
    """What the window's samples take in the dataset, if those that came again count once."""
    return min(totals.samples * _sample_bytes(job), job.timed_split.bytes)


def _sample_bytes(job: Job) -> float:
    """The mean, or 1 if the samples have not been counted. A script may cut files as it likes."""
    split = job.timed_split
    return split.bytes / split.count if split.count and not job.config.runs_script else 1


def _is_enough(read: float, needed: float, job: Job, totals: Totals) -> bool:
    """Whether samples that take `needed` bytes can have been made from the `read` ones."""
    if read >= _LEAST_SHARE * needed:
        return True
    if job.config.measure.epochs:  # even patches then come from every file
        return False
    for_patches = max(needed / _MOST_PATCHES, _FEWEST_STORED_SAMPLES * _sample_bytes(job))
    return read >= for_patches and read >= _LEAST_SHARE_OF_READS * (totals.bytes_read or 0)


def _may_have_been_queued(job: Job, totals: Totals) -> bool:
    """Whether the window is so short that an ordinary loader has prefetched most of it."""
    return not job.config.measure.epochs and totals.steps <= 2 * job.queue_depth


def _megabytes(count: float) -> str:
    return f"{count / MB:.0f} MB" if count >= 10 * MB else f"{count / MB:.2g} MB"


class _LinkReads:
    """An emulated source counts what it serves."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._at_begin = self._latest = source.bytes_served() or 0.0
        self.in_window = 0.0

    def take(self, in_window: bool) -> None:
        served = self._source.bytes_served() or 0.0
        if in_window:
            self.in_window += served - self._latest
        self._latest = served

    def why_bypassed(self, job: Job, totals: Totals) -> str | None:
        served = self.in_window
        if _may_have_been_queued(job, totals):
            served = self._latest - self._at_begin
        stored = totals.samples * _sample_bytes(job)
        # A loader may keep the first epoch in RAM, if the window has paid for that.
        needed = _distinct_bytes(job, totals) if job.config.measure.epochs else stored
        # The kernel also counts what a C library reads.
        read = min(stored, totals.bytes_read or 0)
        if _is_enough(served, needed, job, totals) and served >= _LEAST_SHARE_OF_READS * read:
            return None
        return (
            f"The window's samples take {_megabytes(stored)} in the dataset, but only "
            f"{_megabytes(served)} went through data_source={job.config.data_source.name}, so "
            "this is not the speed of that storage. The loader reads other files, such as a cache "
            "of its own, or has read them beforehand. Have it read the files below context.root "
            "as they are needed."
        )


class _FileReads:
    """For real storage, the kernel says which of the dataset's files were used."""

    def __init__(self, source: Source, split: Split) -> None:
        """Raises OSError where it would not."""
        folders = {name[: name.rfind("/") + 1] for name in split.files}
        if not 0 < len(folders) <= _MOST_FOLDERS:
            raise OSError("too many folders to watch")
        folders.add(f"{split.folder}/".lstrip("/"))
        self._watch = FileWatch(source.root, folders)
        self._events: list[tuple[bytes, bool]] = []
        self._kept_bytes = 0
        self._mapped: set[str] = set()
        # A link to a file elsewhere raises no event, and nor do some file systems.
        tried = {split.files[step * (len(split.files) - 1) // 4] for step in range(5)}
        try:
            for name in tried:
                source.open(name, buffer=0).close()
            if not tried <= self._watch.files_in(self._watch.take())[0]:
                raise OSError("the files cannot be watched")
        except OSError:
            self._watch.close()
            raise

    def take(self, in_window: bool) -> None:
        if self._kept_bytes > _MOST_KEPT_BYTES:
            return
        events = self._watch.take()
        self._events.append((events, in_window))
        self._kept_bytes += len(events)
        if in_window and len(self._events) == 2:  # one look will do for all windows
            self._mapped = self._watch.mapped_files()

    def why_bypassed(self, job: Job, totals: Totals) -> str | None:
        self._watch.close()
        if self._kept_bytes > _MOST_KEPT_BYTES:
            return None
        split, names = job.timed_split, set(self._mapped)
        for events, in_window in self._events:
            if in_window or _may_have_been_queued(job, totals):
                found, is_complete = self._watch.files_in(events)
                if not is_complete:  # thousands of reads below the root, and more that are unknown
                    return None
                names |= found
        used = [number for number, name in enumerate(split.files) if name in names]
        read = int(split.sizes[used].sum())
        if not job.source.cached:  # then any file of the mount is as cold as the dataset's own
            paths = (Path(job.source.path(name)) for name in names.difference(split.files))
            read += sum(path.stat().st_size for path in paths if path.is_file())
        if _is_enough(read, _distinct_bytes(job, totals), job, totals):
            return None
        return (
            f"The loader gave {totals.samples} samples in the window, but read only {len(used)} "
            f"of the dataset's {len(split.files)} files, so this is not the speed of their "
            "storage. It reads other files, such as a cache of its own, or has read them "
            "beforehand. Have it read the files below context.root as they are needed."
        )
