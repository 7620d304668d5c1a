"""The datasets of a sweep's cells, each prepared and put in place once."""

from collections.abc import Iterator

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.data.index import DatasetIndex
from bench.data.prepare import Preparer
from bench.data.scan import all_files
from bench.data.storage import open_storage
from bench.data.work import Say
from bench.workload.job import makes_labels_up


class Datasets:
    def __init__(self, say: Say) -> None:
        self._say, self._preparer = say, Preparer(say)
        self._numbers: dict[str, int] = {}
        self.indexes: list[DatasetIndex] = []
        self.notes: list[str] = []

    def number_of(self, config: TrialConfig, staged: bool = True) -> int:
        """Where in `indexes` the cell's dataset is."""
        source = config.data_source
        stage = source.option.stage if staged else None
        own_folder = config.runs_script and not config.dataset.is_reshaped and config.dataset.path
        key = repr((config.dataset, stage, source.uri, source.endpoint, source.path, own_folder))
        if key not in self._numbers:
            if own_folder:  # a script knows its own files, whatever they are
                index = all_files(open_storage(own_folder, source.endpoint), self._say)
            else:
                index = self._preparer.prepare(config.dataset, source.endpoint)
                self.notes += [note for note in _notes(index) if note not in self.notes]
            self._numbers[key] = len(self.indexes)
            self.indexes.append(load_function(stage)(index, source, self._say) if stage else index)
        _check_classes(config, self.indexes[self._numbers[key]])
        _check_held_out(config, self.indexes[self._numbers[key]])
        return self._numbers[key]

    def index_of(self, config: TrialConfig) -> DatasetIndex:
        return self.indexes[self.number_of(config)]


def _notes(index: DatasetIndex) -> Iterator[str]:
    if index.ignored:
        yield f"Files that are no part of the dataset are ignored: {describe_ignored(index)}."
    if index.left_out:
        yield (
            f"Damage is left out for every loader: {index.left_out} images, records or ends of "
            "shards. `python -m bench data inspect --decode` lists them."
        )
    if index.unlabelled and index.bytes:
        yield "The dataset has no labels, so a model gets stand-ins, and no loss or accuracy."


def describe_ignored(index: DatasetIndex) -> str:
    more = ", …" if index.ignored > len(index.ignored_names) else ""
    return f"{index.ignored} ({', '.join(index.ignored_names)}{more})"


def _check_classes(config: TrialConfig, index: DatasetIndex) -> None:
    outputs = config.model.num_classes
    if not config.builds_model:
        return
    if index.classes is None and not outputs:
        raise InputError(
            f"{index.root} is too large to be read for its classes unasked. "
            "Give model.num_classes=N, or dataset.survey=true."
        )
    if outputs and outputs < len(index.classes or ()) and not config.loader.is_opaque:
        raise InputError(
            f"model.num_classes={outputs} is fewer than the dataset's {len(index.classes or ())} "
            "classes. Raise it, or leave it out."
        )


def _check_held_out(config: TrialConfig, index: DatasetIndex) -> None:
    if not config.must_evaluate:
        return
    if index.held_out is None:
        raise InputError(
            f"{index.root} has no val or test split to evaluate on. Add dataset.val_fraction=0.1."
        )
    if makes_labels_up(config, index):
        raise InputError(f"{index.root} has no labels to evaluate with. Leave out eval.*.")
