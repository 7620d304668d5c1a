"""A whole Bencher file as the YAML of one experiment."""

import collections
import os
from dataclasses import dataclass
from pathlib import Path

from bench.bencher.reading import Section, merged
from bench.bencher.trials import (
    DEFAULT_BUCKET,
    NoCounterpartError,
    Settings,
    channel_of,
    dataset_settings,
    job_settings,
    source_settings,
    workload_settings,
)
from bench.core.errors import InputError, choices_hint
from bench.core.files import user_path
from bench.sweep.plan.experiment_file import as_experiment
from bench.sweep.plan.input.yaml_file import read_yaml
from bench.sweep.plan.schema import SETTINGS

_ORDERS = {"default": "sequential", "interleave": "interleave", "random": "random"}
_STAND_IN = (
    "bench's own models, loaders and datasets stand in for Bencher's scripts. They shuffle and "
    "crop at random, start from random weights, and time the epochs after a warm-up, so compare "
    "the figures with each other and not with Bencher's."
)
# Options that do not read such a key drop it, so it can be given once for all cells.
_DROPPED = {key for key, item in SETTINGS.items() if item.is_of_some_options}
_DROPPED -= {"dataset.shape"}


@dataclass(frozen=True)
class Target:
    """Where the experiment is to run, as far as the command line tells."""

    launcher: str = "sagemaker"
    # The keys that the command line sets.
    overridden: frozenset[str] = frozenset()


def convert(path: Path, target: Target) -> tuple[str, str]:
    """Return the experiment's name and its text."""
    file, notes = Section(read_yaml(path)[0], str(path)), [_STAND_IN]
    name, unused = file.text("name"), list[str]()
    cells = _cells(file, path, target, notes, unused)
    top = _sweep_settings(file, target, notes) | _shared(cells)
    if len({cell.get("data_source") for cell in cells}) > 1:
        top["sweep.compare"] = "data_source"
    description = " ".join(str(file.raw("description", "")).split())
    if unused := sorted({*unused, *file.keys(asked=False)}):
        notes.append(f"These keys have no effect: {', '.join(unused)}.")
    if description:
        notes.insert(0, f"{name}: {description}")
    # OmegaConf would take a ${ in the user's text for its own.
    top["sweep.notes"] = [line.replace("${", "$ {") for line in dict.fromkeys(notes)]
    if len(cells) > 1:
        top["sweep.cells"] = cells
    given = {key: value for key, value in top.items() if value is not None}
    # The long lists read best at the end.
    in_order = sorted(given.items(), key=lambda item: item[0].startswith("sweep."))
    return name, as_experiment(dict(in_order) | {"hydra/launcher": target.launcher})


def _sweep_settings(file: Section, target: Target, notes: list[str]) -> Settings:
    name, at_once = file.text("name"), max(1, file.number("parallelism", 1, 0))
    top = {
        "sweep.rounds": file.number("repeat", 1),
        "sweep.order": file.choice("order", _ORDERS, "default"),
        "tracking.experiment": name,
    }
    if file.flag("clean") and "tracking.experiment" in target.overridden:
        notes.append(f"clean has no effect, since the runs go to another experiment than {name}.")
    elif file.flag("clean"):
        top["tracking.clean"] = True
    if target.launcher != "local":
        top["sweep.parallelism"] = at_once
    elif at_once > 1 and "sweep.parallelism" not in target.overridden:
        notes.append("parallelism has no effect: on one machine, trials would disturb each other.")
    if target.launcher == "sagemaker":
        top |= {
            "sagemaker.role": file.text("role", None),
            "sagemaker.region": file.text("region", None),
            "sagemaker.bucket": file.text("bucket", DEFAULT_BUCKET),
            "sagemaker.prefix": f"{file.text('output_prefix', 'experiments').strip('/')}/{name}",
        }
    return top


def _cells(
    file: Section, path: Path, target: Target, notes: list[str], unused: list[str]
) -> list[Settings]:
    datasets, cells = _datasets(file, path), {}
    listed = file.raw("trials")
    if not isinstance(listed, (list, dict)) or not listed:
        raise file.error("trials", "must be a list of trials, or trials by name.")
    left_out: dict[str, list[str]] = collections.defaultdict(list)
    base = Section(file.raw("base_trial", None), str(path), "base_trial.").content
    unasked, asked = set[str](), set[str]()
    by_name = listed if isinstance(listed, dict) else dict(enumerate(listed, 1))
    for name, own in by_name.items():
        place = f"{path}, trial {name}"
        trial = Section(merged(base, Section(own, place).content), place)
        try:
            cells[str(name)] = _cell(trial, datasets, file.section("fsx"), target, notes)
        except NoCounterpartError as error:
            left_out[str(error)].append(str(name))
            continue
        unasked.update(trial.keys(asked=False))
        asked.update(trial.keys(asked=True))
    notes += [
        f"Left out, since {why}: trial {', '.join(names)}." for why, names in left_out.items()
    ]
    if not cells:
        raise InputError(f"{path} has no trial that bench can run. {' '.join(notes[1:])}")
    unused += unasked - asked
    unused += [f"{key} (in some trials)" for key in unasked & asked]
    # A file of datasets serves many experiments, so whole ones go unused as a matter of course.
    idle = {f"datasets.{name}" for name in datasets.content}
    unused += set(datasets.keys(asked=False)) - idle
    repeated = len({repr(cell) for cell in cells.values()}) < len(cells)
    if isinstance(listed, dict) or repeated:
        return [
            {"label": Section({"name": n}, str(path)).text("name", n)} | c for n, c in cells.items()
        ]
    return list(cells.values())


def _datasets(file: Section, path: Path) -> Section:
    given = file.raw("datasets")
    if not isinstance(given, str):
        return Section(given, str(path), "datasets.")
    # Bencher counts from the current folder, which is the one above its experiments.
    named, folder = user_path(given), path.absolute().parent
    places = [base / named for base in (Path.cwd(), folder, folder.parent)]
    found = next(filter(os.path.isfile, places), None)
    if found is None:
        raise file.error("datasets", f"names {given}, which is neither here nor beside the file.")
    return Section(read_yaml(found)[0], str(found), "datasets.")


def _cell(
    trial: Section, datasets: Section, fsx: Section, target: Target, notes: list[str]
) -> Settings:
    channel = channel_of(trial)
    if (name := channel.text("dataset")) not in datasets.content:
        raise channel.error(
            "dataset", f"is {name}, which is not defined. {choices_hint(name, datasets.content)}"
        )
    cell = dataset_settings(name, datasets.section(name))
    cell |= source_settings(trial, fsx) | workload_settings(trial)
    if target.overridden & {"measure.steps", "measure.seconds"}:
        del cell["measure.epochs"]  # it would win over them
    if target.launcher == "sagemaker":
        return cell | job_settings(trial, cell["framework"], notes)
    return _without_aws(cell, target, notes)


def _without_aws(cell: Settings, target: Target, notes: list[str]) -> Settings:
    """Only SageMaker's launcher knows the account that the default bucket is named after."""
    if DEFAULT_BUCKET in cell.get("dataset.path", "") and "dataset.path" not in target.overridden:
        raise NoCounterpartError("an s3prefix dataset needs its bucket named outside SageMaker")
    if DEFAULT_BUCKET not in cell.get("data_source.uri", ""):
        return cell
    del cell["data_source.uri"]
    if cell["data_source"] == "fsx" or target.overridden & {"data_source", "data_source.uri"}:
        return cell
    remedy = "add data_source.uri=s3://BUCKET/PREFIX"
    if cell["data_source"] != "file":
        raise NoCounterpartError(f"ffm and pipe stream from S3 ({remedy})")
    notes.append(f"input_mode file reads local files, with no download; for one, {remedy}.")
    return cell | {"data_source": "local"}


def _shared(cells: list[Settings]) -> Settings:
    """Take out of the cells what they agree on, so that their names say only how they differ."""
    shared = {}
    dropped = (
        _DROPPED if any("dataset.path" in c for c in cells) else {*_DROPPED, "dataset.shard_size"}
    )
    for key in dict.fromkeys(key for cell in cells for key in cell):
        values = [cell[key] for cell in cells if key in cell]
        if values.count(values[0]) == len(values) and (len(values) == len(cells) or key in dropped):
            shared[key] = values[0]
            for cell in cells:
                cell.pop(key, None)
    return shared
