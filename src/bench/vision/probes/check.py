"""Runs a loader on the probes, as a black box, and lists how its work differs from the recipe."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.core.events import CheckResult
from bench.data.index import DatasetIndex
from bench.vision.probes import differences
from bench.vision.probes.differences import Difference
from bench.vision.probes.images import BATCH, COUNT, Probes, write_probes
from bench.vision.probes.order import check_order, on_probes
from bench.vision.probes.profile import evaluation_profile, profile_of
from bench.vision.probes.readback import (
    GRID,
    Convention,
    Outputs,
    collect,
    fit_draws,
    read_colours,
    recipe_convention,
)
from bench.vision.recipe import Recipe, recipe_for
from bench.workload.custom_loader import NoSuchSplitError
from bench.workload.job import Job, OpenLoader

EPOCHS = 6
_SIZES = range(GRID + 2, 2049)
_MOST_BLANK = 0.1


def why_unchecked(config: TrialConfig, dataset: DatasetIndex | None = None) -> str | None:
    if config.loader.option.unchecked:
        return config.loader.option.unchecked
    if config.dataset.option.is_text:
        return "it reads text, and the probes are images"
    if config.dataset.is_absent:
        return "it brings its own data, so it cannot be given probe images"
    if config.dataset.channels != 3:
        return "probe images need three channels, and the recipe is for grey ones"
    if config.image_size not in _SIZES:
        return f"probe images need an image_size of {_SIZES[0]} to {_SIZES[-1]}"
    if dataset and config.loader.is_opaque:
        layout = dataset.layout
        if not layout.has_known_samples:
            return "its dataset is not read as images, so it cannot be given probe images"
        if dataset.label_source or dataset.text_labels:
            return "the dataset's labels are stored in another way than the probes' would be"
        image_key, label_key = layout.codec.written_keys
        if layout.image_key != image_key or layout.label_key not in (label_key, None):
            return "the dataset's records have other keys than the probes' would"
    return None


def check_loader(job: Job, loader: OpenLoader) -> CheckResult:
    """Raises CannotRunError where probing does not apply."""
    if reason := why_unchecked(job.config, job.dataset):
        raise CannotRunError(reason)
    asked, real = job.config, job.dataset
    recipe = Recipe.of(asked, training=True)
    probes = write_probes(job.scratch / "probes", job.dataset, recipe)
    config = dataclasses.replace(asked, batch_size=BATCH, task=asked.task.replace("infer", "train"))
    job = on_probes(job, config, probes.index)
    with loader(job, job.timed_split, EPOCHS) as batches:
        most = EPOCHS * COUNT * max(2, min(job.workers, 16))
        seen = collect(batches, most, job.report.tick, GRID)
    if not seen.images:
        raise CannotRunError("it gave no sample of the probes")
    images, has_own_transform = np.array(seen.images), bool(asked.transform.factory)
    reading, unreadable = None, None
    try:
        reading = None if has_own_transform else read_colours(images, recipe)
    except CannotRunError as error:
        unreadable = error
    convention = reading.convention if reading else None
    shows_order = convention is not None and job.peers.size == 1
    found = [] if has_own_transform else list(_compare_form(seen, asked))
    left_out, order = [], None
    if not shows_order or (real.splits["train"].count or 0) > COUNT:
        try:
            order = check_order(job, loader, real, asked)
        except CannotRunError as error:
            if unreadable:
                raise unreadable from None
            what = "how far it shuffles" if shows_order else "its samples, labels and order"
            left_out.append(f"{what}, since {error}")
    if reading and convention:
        found += differences.compare_colours(convention, images)
        pixels, trains = convention.pixels(images), asked.task != "infer"
        if shows_order:
            found += _compare_samples(job, seen, reading.numbers, trains)
        found += _compare_content(job, probes, seen, pixels, reading.numbers, trains)
    elif reading:
        message = (
            "Its colours are not the probes', under the recipe's normalisation or any common one. "
            f"They run from {images.min():.3g} to {images.max():.3g}."
        )
        found.append(Difference("normalisation", message))
    elif unreadable:
        message = "It changes the pixels more than the recipe does, as RandAugment or mixup would."
        found.append(Difference("augmentation", message))
    if order:
        # Some faults show only in a larger dataset. The pixels have shown the others already.
        known = {each.code for each in found} | ({"labels"} if shows_order else set())
        found += [each for each in order.differences if each.code not in known]
    profile, pixel_error = profile_of(seen), None
    try:
        evaluated = _evaluated(job, loader, probes)
        profile["evaluation"] = evaluation_profile(evaluated)
        if not has_own_transform:
            pixel_error, in_evaluation = _check_evaluation(job, evaluated, probes, convention)
            found += in_evaluation
    except NoSuchSplitError:
        left_out.append("the evaluation path, since the factory returned None for val")
    except Exception as failure:
        if not job.config.loader.is_opaque:
            raise
        left_out.append(
            f"the evaluation path, where it failed ({type(failure).__name__}: {failure})"
        )
    listed = list(map(dataclasses.asdict, found))
    shuffle = order.shuffle if order else None
    return CheckResult(not found, listed, left_out, len(images), pixel_error, profile, shuffle)


def _compare_form(seen: Outputs, asked: TrialConfig) -> Iterator[Difference]:
    yield from _compare_sides(seen, asked.image_size, "Its")
    # A hard-coded batch size is no difference if it equals the trial's.
    if (size := max(seen.batch_sizes)) not in (BATCH, min(asked.batch_size, COUNT)):
        message = f"Its batches have {size} samples when context.batch_size is {BATCH}."
        yield Difference("shape", message, size, BATCH)
    if seen.types != {"float32"}:
        yield Difference("type", f"Its images are {' or '.join(sorted(seen.types))}, not float32.")


def _compare_sides(seen: Outputs, size: int, whose: str) -> Iterator[Difference]:
    for rows, columns in sorted(seen.sides - {(size, size)})[:1]:
        message = f"{whose} images are {columns}×{rows}, not {size}×{size}."
        yield Difference("shape", message, columns, size)


def _compare_samples(
    job: Job, seen: Outputs, numbers: np.ndarray, trains: bool
) -> Iterator[Difference]:
    epochs = differences.epochs_of(len(numbers), EPOCHS, seen.was_cut)
    yield from differences.compare_counts(numbers, epochs, job.workers)
    if trains:
        yield from differences.compare_order(numbers, epochs)


def _compare_content(
    job: Job, probes: Probes, seen: Outputs, pixels: np.ndarray, numbers: np.ndarray, trains: bool
) -> Iterator[Difference]:
    if probes.labels:
        yield from differences.compare_labels(numbers, np.array(seen.labels), probes.labels)
    if not trains:
        return
    epochs = differences.epochs_of(len(numbers), EPOCHS, seen.was_cut)
    recipe = recipe_for(job, job.timed_split)
    size = (probes.width, probes.height)
    draws, outside = fit_draws(pixels, seen.places, numbers, size)
    if (blank := float(np.isnan(draws.width).mean())) > _MOST_BLANK:
        message = f"{blank:.0%} of its samples show too little of the image to be read."
        yield Difference("blank", message, blank, 0)
    if blank < 1:
        batch = max(seen.batch_sizes)
        repeats, fresh = differences.compare_freshness(draws, numbers, epochs, batch, recipe, size)
        yield from differences.compare_draws(draws, recipe, size, fresh)
        yield from differences.compare_fill(outside)
        yield from repeats


def _evaluated(job: Job, loader: OpenLoader, probes: Probes) -> Outputs:
    with loader(job, probes.index.splits["val"], 1) as batches:
        return collect(batches, BATCH, job.report.tick, None)


def _check_evaluation(
    job: Job, seen: Outputs, probes: Probes, convention: Convention | None
) -> tuple[float | None, list[Difference]]:
    recipe = recipe_for(job, probes.index.splits["val"])
    if misshapen := list(_compare_sides(seen, recipe.size, "In evaluation, its")):
        return None, misshapen
    if convention is None:
        return None, []
    # A wrong convention has been named already, and may or may not hold here too.
    images = np.array(seen.images)
    error, roughness = min(
        differences.evaluation_error(each.pixels(images), probes.held_out, recipe)
        for each in {convention, recipe_convention(recipe)}
    )
    return error, list(differences.compare_evaluation(error, roughness))
