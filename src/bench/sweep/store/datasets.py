"""The datasets of a sweep's cells, each prepared and put in place once."""

from collections.abc import Iterator

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError, InputError, WorkloadError
from bench.core.files import S3
from bench.core.formats import ANY_FORMAT, format_named
from bench.core.options import Loader
from bench.data.formats.codec import NoSamplesError
from bench.data.index import DatasetIndex
from bench.data.prepare import Preparer
from bench.data.splits import some_of
from bench.data.work import Say
from bench.host.memory import MB
from bench.workload.job import evaluable_splits, makes_labels_up, splits_read, timed_split

WARNING = "Warning: "


def as_remark(note: str) -> str:
    """A sweep's notes include its dataset's warnings, which say that they are such."""
    return note if note.startswith(WARNING) else f"Note: {note}"


class Datasets:
    def __init__(self, say: Say, is_dry_run: bool = False) -> None:
        self._say, self._preparer = say, Preparer(say, is_dry_run)
        self._numbers: dict[str, int] = {}
        # A dry run goes on to the next cell, which is not to list the same files again.
        self._refused: dict[str, InputError] = {}
        self._lines: set[str] = set()
        self.indexes: list[DatasetIndex] = []
        self.notes: list[str] = []
        # Of samples or labels that are left out.
        self.warnings: list[str] = []

    def number_of(self, config: TrialConfig, staged: bool = True) -> int:
        """Where in `indexes` the cell's dataset is."""
        source = config.data_source
        stage = source.option.stage if staged else None
        reader = (config.runs_script, config.loader.is_opaque) if config.dataset.path else None
        place = stage, source.uri, source.endpoint, source.path
        library = _library_of(config)
        key = repr((config.dataset, place, reader, library and [library.writer]))
        if key in self._refused:
            raise self._refused[key]
        if key not in self._numbers:
            try:
                index = self._prepared(config)
            except InputError as error:
                self._refused[key] = error
                raise
            if not config.dataset.is_absent:
                self._tell(config, index)
            self._numbers[key] = len(self.indexes)
            self.indexes.append(load_function(stage)(index, source, self._say) if stage else index)
        _check_classes(config, self.indexes[self._numbers[key]])
        _check_held_out(config, self.indexes[self._numbers[key]])
        return self._numbers[key]

    def index_of(self, config: TrialConfig) -> DatasetIndex:
        return self.indexes[self.number_of(config)]

    def foreseen_skip(self, config: TrialConfig) -> str | None:
        """For a dry run: why the cell would be skipped. Raises InputError if it would fail."""
        dataset, source = config.dataset, config.data_source
        format = dataset.format or dataset.option.format
        try:
            if dataset.path and dataset.path.startswith(S3):
                self._add(self.notes, f"A dry run does not look at the files in {dataset.path}.")
            elif dataset.path:
                index = self.indexes[self.number_of(config, staged=False)]
                splits_read(config, index)
                format = index.layout.format
            if format and source.option.check_format:
                load_function(source.option.check_format)(source, format)
        except CannotRunError as error:
            return str(error)
        except WorkloadError as error:
            raise InputError(str(error)) from None
        return None

    def _prepared(self, config: TrialConfig) -> DatasetIndex:
        dataset, endpoint = config.dataset, config.data_source.endpoint
        if dataset.format == ANY_FORMAT and not config.loader.is_opaque:
            raise InputError(
                f"loader={config.loader.name} cannot read dataset.format=any, which is for a "
                "script or loader=custom. Leave it out."
            )
        is_as_stored = bool(dataset.path) and not dataset.is_reshaped
        if config.runs_script and is_as_stored:  # a script knows its own files and splits
            return self._preparer.as_they_are(dataset, endpoint, divides=False)
        try:
            return self._preparer.prepare(dataset, endpoint, loader=_library_of(config))
        except InputError as error:
            has_keys = dataset.image_key or dataset.label_key or dataset.label_file
            if has_keys or not (config.loader.is_opaque and is_as_stored):
                raise
            index = self._preparer.as_they_are(dataset, endpoint)
            if not isinstance(error, NoSamplesError):
                note = (
                    f"Your loader is given the files as they are. A built-in one would say: {error}"
                )
                self._add(self.notes, note)
            return index

    def _tell(self, config: TrialConfig, index: DatasetIndex) -> None:
        if (line := one_line(index)) not in self._lines:
            self._lines.add(line)
            self._say(line)
        for warning in index.remarks.warnings:
            self._add(self.warnings, f"{WARNING}{warning}")
        for note in _notes(config, index):
            self._add(self.notes, note)

    @staticmethod
    def _add(remarks: list[str], text: str) -> None:
        if text not in remarks:
            remarks.append(text)


def _library_of(config: TrialConfig) -> Loader | None:
    """The cell's loader, if it has a say in how shards are written."""
    is_sharded = config.loader.formats and format_named(config.dataset.format).sharded
    return config.loader.option if is_sharded else None


def one_line(index: DatasetIndex) -> str:
    """What was found: the splits with their counts, the classes and the format."""
    layout, parts = index.layout, []
    for name, split in index.splits.items():
        files = f"{len(split.files):,} file{'s' * (len(split.files) != 1)}"
        part = f"{name} {files}" if split.count is None else f"{name} {split.count:,}"
        details = []
        if split.count is None:
            details.append(f"{split.bytes / MB:,.1f} MB")
        if split.folder not in ("", name):
            details.append(f"in {split.folder}")
        if index.classes and not split.labelled:
            details.append("unlabelled")
        parts.append(f"{part} ({', '.join(details)})" if details else part)
    if not layout.has_known_samples:
        return f"Dataset: {', '.join(parts)}; format any, which only your code reads."
    classes = "classes not counted" if index.classes is None else "unlabelled"
    if layout.option.is_text:
        classes = f"documents from the key {layout.image_key!r}"
    if index.classes:
        count = len(index.classes)
        classes = f"{count:,} class{'es' * (count != 1)} ({some_of(index.classes, 3)})"
        if index.label_source:
            classes += f" from {index.label_source}"
    gzipped = ", gzipped" if layout.gzip else ""
    return f"Dataset: {', '.join(parts)}; {classes}; format {layout.format}{gzipped}."


def _notes(config: TrialConfig, index: DatasetIndex) -> Iterator[str]:
    yield from index.remarks.notes
    if index.ignored:
        note = f"Files that are no part of the dataset are ignored: {describe_ignored(index)}."
        if config.loader.is_opaque and config.data_source.option.stage:
            note += " If your loader needs them, add dataset.format=any, which copies every file."
        yield note
    if index.left_out:
        yield (
            f"Damage is left out for every loader: {index.left_out} images, records or ends of "
            "shards. `python -m bench data inspect --decode` lists them."
        )
    timed = timed_split(config, index)
    if index.layout.has_known_samples and not (index.has_labels(timed) or config.is_text):
        what = "The dataset" if index.unlabelled else f"The split {timed.name}"
        yield f"{what} has no labels, so a model gets stand-ins, and no loss or accuracy."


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
    if not evaluable_splits(config, index):
        raise InputError(
            f"The split {index.held_out.name} of {index.root} has no labels to evaluate with. Add "
            "dataset.val_fraction=0.1, or leave out eval.*."
        )
