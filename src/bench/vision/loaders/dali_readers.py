"""DALI's own readers for each format. They are called while a pipeline is being defined."""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, tfrecord

from bench.data.index import Integers, Split
from bench.workload.job import Job


def read(job: Job, split: Split, whole_epochs: bool) -> tuple[Any, Any]:
    """Stored images, and labels as numbers or, from a tar, as their digits."""
    layout, training = job.dataset.layout, job.is_training(split)
    # Mapped pages could not be evicted, or counted as they are read.
    options: dict[str, Any] = {"pad_last_batch": whole_epochs, "dont_use_mmap": True}
    reader = {"files": "file", "webdataset": "webdataset"}.get(layout.format, "tfrecord")
    if training:
        options |= _shuffling(getattr(fn.readers, reader).__doc__ or "", job.data_seed)
    if not layout.sharded:
        files, labels = list(split.files), split.labels.tolist()
        images, labels = fn.readers.file(
            file_root=job.source.root, files=files, labels=labels, **options
        )
        return images, labels
    if training:
        options |= {"random_shuffle": True, "initial_fill": job.config.loader.shuffle_buffer}
    return (_tars if reader == "webdataset" else _tfrecords)(job, split, options)


def _shuffling(manual: str, seed: int) -> dict[str, Any]:
    """Older releases cannot reorder shards, and reorder files alike in every run."""
    wanted = {"shuffle_after_epoch": True, "shuffle_after_epoch_seed": seed}
    return {key: value for key, value in wanted.items() if f"{key} :" in manual}


def _tfrecords(job: Job, split: Split, options: dict[str, Any]) -> tuple[Any, Any]:
    layout = job.dataset.layout
    paths, indexes = _indexed(job, split, lambda to, places: np.savetxt(to, places[:, :2], "%d"))
    features = {key: tfrecord.FixedLenFeature([1], tfrecord.int64, 0) for key in layout.number_keys}
    features[str(layout.image_key)] = tfrecord.FixedLenFeature((), tfrecord.string, "")
    found = fn.readers.tfrecord(path=paths, index_path=indexes, features=features, **options)
    images = found[layout.image_key]
    if layout.shape_keys:
        shape = fn.cat(*(found[key] for key in layout.shape_keys))
        images = fn.reshape(images, shape, layout="HWC")
    elif layout.shape:
        images = fn.reshape(images, shape=[*layout.shape[1:], layout.shape[0]], layout="HWC")
    return images, found[layout.label_key] if layout.label_key else _zeros()


def _tars(job: Job, split: Split, options: dict[str, Any]) -> tuple[Any, Any]:
    # An index says where each member lies, and may call it anything.
    endings = ["image", "label"] if job.dataset.layout.label_key else ["image"]
    line = " ".join(f"{ending} %d %d {ending}" for ending in endings)

    def write(to: str, places: Integers) -> None:
        np.savetxt(
            to, places[:, : 2 * len(endings)], line, header=f"v1.2 {len(places)}", comments=""
        )

    paths, indexes = _indexed(job, split, write)
    found = fn.readers.webdataset(paths=paths, index_paths=indexes, ext=endings, **options)
    return (found[0], fn.pad(found[1])) if len(endings) == 2 else (found, _zeros())


def _indexed(
    job: Job, split: Split, write: Callable[[str, Integers], None]
) -> tuple[list[str], list[str]]:
    """The paths of the shards that have records, and of the indexes that `write` made of them."""
    starts = np.searchsorted(split.records[:, 0], np.arange(len(split.files) + 1))
    paths, indexes = [], []
    for number, name in enumerate(split.files):
        places = split.records[starts[number] : starts[number + 1], 1:]
        if len(places):
            paths.append(job.source.path(name))
            indexes.append(str(job.scratch / f"{split.name}-{number}.idx"))
            write(indexes[-1], places)
    return paths, indexes


def _zeros() -> Any:
    return fn.constant(idata=[0], shape=[1])
