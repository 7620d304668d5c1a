"""Weights to start from, and which of them fit."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from bench.core.errors import WorkloadError
from bench.workload.checkpoint_io import CheckpointIO, Stored, UnreadableFileError
from bench.workload.job import Job

_MOST_NAMED = 8


def load_pretrained(job: Job, checkpoint_io: CheckpointIO) -> Stored | None:
    """Set the weights that fit. Return the file's content if the run is to go on from it."""
    settings = job.config.weights
    stored = _read(job, checkpoint_io)
    shapes = checkpoint_io.shapes()
    if not shapes or (
        job.config.framework.option.defers_shapes and any(0 in s for s in shapes.values())
    ):
        raise WorkloadError(
            "The model's weights have no shapes yet, so none can be loaded. Have model.factory "
            "call it once on an input."
        )
    found = {name: tuple(values.shape) for name, values in stored.weights.items()}
    fitting = {name: stored.weights[name] for name in found if found[name] == shapes.get(name)}
    reshaped = [
        f"{name} ({_size(found[name])} there, {_size(shape)} here)"
        for name, shape in shapes.items()
        if name in found and name not in fitting
    ]
    # Older PyTorch did not store this count, and it has no effect.
    lacking = [n for n in shapes if n not in found and not n.endswith("num_batches_tracked")]
    kinds = {
        "Of another shape": reshaped,
        "Not in the file": lacking,
        "Not in the model": [name for name in found if name not in shapes],
    }
    misfits = " ".join(f"{kind}: {_some(names)}." for kind, names in kinds.items() if names)
    summary = f"{len(fitting)} of the model's {len(shapes)} tensors came from {settings.source}."
    if not fitting or (misfits and (settings.strict or not settings.reset_epoch)):
        remedy = "Check the model and the file."
        if fitting:
            remedy = "To load the rest, use weights.strict=false and weights.reset_epoch=true."
        raise WorkloadError(f"{summary.replace('came', 'could come')} {misfits} {remedy}")
    checkpoint_io.set_weights(fitting)
    job.report.metrics(tensors_loaded=len(fitting), tensors_unfit=sum(map(len, kinds.values())))
    if misfits:
        job.report.warn("weights_unfit", f"{summary} {misfits}")
    if not settings.reset_epoch and stored.epoch is None:
        raise WorkloadError(f"{settings.source} has no epoch. Use weights.reset_epoch=true.")
    return None if settings.reset_epoch else stored


def _read(job: Job, checkpoint_io: CheckpointIO) -> Stored:
    path = job.config.weights.path
    if path is None:
        from bench.vision.models.torchvision import download_weights

        return Stored(download_weights(job.config))
    try:
        with Path(path).open("rb") as file:
            digest = hashlib.sha256()
            while chunk := file.read(1 << 20):
                digest.update(chunk)
            job.report.params({"weights.sha256": digest.hexdigest()})
            file.seek(0)
            return checkpoint_io.read(file)
    except OSError as error:
        raise WorkloadError(f"Cannot read {path} ({error.strerror}). Restore it.") from None
    except UnreadableFileError as error:
        raise WorkloadError(f"{path} {error}. Save the model's tensors alone.") from None


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "one number"


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(list(names)[:_MOST_NAMED]) + more
