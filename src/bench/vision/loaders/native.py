"""When a library may read and decode a dataset by itself, and what is done when it may not."""

import time
from collections.abc import Callable, Generator
from contextlib import closing

from bench.data.index import Layout, Split
from bench.data.reading import Reader
from bench.data.storage import Storage, open_storage
from bench.vision.images import Stored, encode, kind_of, open_image, pixels_of, uses_16_bits
from bench.workload.batches import Pair
from bench.workload.job import Job

_SEARCH_SECONDS = 60


def _combinations(base: str, *traits: str) -> frozenset[str]:
    kinds = {base}
    for trait in traits:
        kinds |= {kind + trait for kind in kinds}
    return frozenset(kinds)


UPRIGHT = _combinations("jpeg", "+cmyk") | _combinations(
    "png", "+palette", "+alpha", "+16bit", "+alpha"
)
ROTATED = frozenset(f"{kind}+rotated" for kind in UPRIGHT)


def no_reader(library: str, layout: Layout) -> str:
    return f"{library} has no reader for {layout.option.suffix.lstrip('.')} files"


def _gets_right(job: Job, decodes: frozenset[str]) -> frozenset[str]:
    if uses_16_bits(job.dataset.ranges):
        return decodes
    return frozenset(kind for kind in decodes if "+16bit" not in kind)


def why_not_its_labels(job: Job, split: Split) -> str | None:
    """The libraries' readers of TFRecords take a label only as a whole number."""
    has_text = job.dataset.text_labels and job.dataset.has_labels(split)
    return "the records' labels are text" if has_text else None


def reads_natively(job: Job, decodes: frozenset[str], skip_reason: str | None = None) -> bool:
    """Decide, and record the decision. `skip_reason` is the library's own reason not to."""
    dataset, decodes = job.dataset, _gets_right(job, decodes)
    if job.dataset.layout.option.decoded:
        decodes = frozenset({"raw" if job.config.dataset.channels == 3 else "raw+grey"})
    if not job.source.is_folder:
        skip_reason = f"data_source={job.config.data_source.name} has no plain files to open"
    elif dataset.kinds is None:
        skip_reason = "the dataset has not been surveyed, which dataset.survey=true would do"
    elif odd := sorted(dataset.kinds.keys() - decodes):
        count = sum(dataset.kinds[kind] for kind in odd)
        skip_reason = f"{count} images are of kinds that it would not get right: {', '.join(odd)}"
    job.report.params({"loader.reader": "python" if skip_reason else "native"})
    if skip_reason:
        job.report.warn(
            "python_reader",
            f"loader={job.config.loader.name} is fed by bench's reader in Python, since "
            f"{skip_reason}. Its library's own reader may be faster or slower.",
        )
    return skip_reason is None


def converter(job: Job, decodes: frozenset[str]) -> Callable[[Stored], Stored] | None:
    """What turns any stored image into one that the library gets right, if some need it."""
    channels, decodes = job.config.dataset.channels, _gets_right(job, decodes)
    if job.dataset.layout.option.decoded:
        return lambda stored: pixels_of(stored, channels)

    def plain(stored: Stored) -> Stored:
        if isinstance(stored, bytes) and kind_of(stored) in decodes:
            return stored
        return encode(
            pixels_of(stored, channels, job.dataset.ranges), channels, "PNG", compress_level=0
        )

    return None if job.dataset.only_has(decodes) else plain


def naming_damage(
    job: Job, split: Split, batches: Generator[Pair, None, None], error: type[Exception]
) -> Generator[Pair, None, None]:
    """A library's decoder may not know which file it failed on, so look for that file."""
    try:
        yield from batches
    except error:
        storage: Storage = job.source
        if job.source.sequential:  # the loader still holds its one stream
            if job.config.machine.is_rented:
                raise
            storage = open_storage(job.dataset.root, job.config.data_source.endpoint)
        reader = Reader(job.dataset, split, storage)
        deadline = time.monotonic() + _SEARCH_SECONDS
        with closing(reader.everything()) as samples:
            for sample in samples:
                with reader.naming(sample):
                    open_image(sample.content)
                job.report.tick()
                if time.monotonic() > deadline:
                    break
        raise
