"""Labels that lie in other files than the samples: in tables, or in a file beside each sample."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.core.errors import InputError, choices_hint
from bench.core.formats import ANY_FORMAT, UnreadableError
from bench.core.groups import DatasetConfig
from bench.data.index import Integers, Remarks
from bench.data.label_tables import (
    TABLE_ENDINGS,
    FileFinder,
    Rows,
    decoded,
    has_label_column,
    read_table,
)
from bench.data.labels import json_value, label_from, label_keys_in, parsed_json, usual_label_key
from bench.data.listing import UNSELECTED, Listing, Mask
from bench.data.splits import (
    FEW,
    SPLITS,
    Part,
    Parts,
    some_of,
    split_called,
    splits_named_in,
    with_training,
    words_in,
)
from bench.data.storage import Storage
from bench.data.work import ahead

# A folder with more has a file for each sample, as YOLO's labels/ does, and no table.
_MOST_TABLES_IN_FOLDER, _MOST_TABLES = 20, 40
_LARGEST_TABLE = 500_000_000
_LIST_ENDINGS = (*TABLE_ENDINGS, ".json", ".mat")
_MAY_DIVIDE = re.compile("split|set|partition|usage", re.IGNORECASE)
# Each is a request, if the dataset is in S3.
_MOST_REMOTE_SIDECARS = 5000


class ClassNames:
    """The name of each file's class, as far as it has been found."""

    def __init__(self, listing: Listing) -> None:
        self.numbers: dict[str, int] = collections.defaultdict(lambda: len(self.numbers))
        # For each file of the listing, the number of its class's name, or -1.
        self.of_file = np.full(len(listing.sizes), -1, np.int64)
        # By split, where its labels come from.
        self.sources: dict[str, str] = {}

    def among(self, mask: Mask) -> list[str]:
        names = list(self.numbers)
        return [names[number] for number in np.unique(self.of_file[mask]) if number >= 0]


@dataclasses.dataclass(frozen=True, eq=False)
class _Table:
    # In the listing, if it lies in the dataset.
    number: int | None
    name: str
    # The split that its name gives, where tables divide one folder.
    split: str | None
    rows: Rows

    @property
    def files(self) -> Integers:
        return np.unique(self.rows.files[self.rows.files >= 0])

    def merit(self) -> tuple[int, int, int]:
        labelled = self.rows.files[(self.rows.files >= 0) & (self.rows.labels >= 0)]
        return len(np.unique(labelled)), len(self.files), -len(self.name)


class LabelFiles:
    """Labels the splits that have no class folders."""

    def __init__(
        self,
        storage: Storage,
        listing: Listing,
        config: DatasetConfig,
        endings: tuple[str, ...],
        names: ClassNames,
        remarks: Remarks,
    ) -> None:
        """`endings` are those of the samples' files."""
        self._storage, self._listing, self._config = storage, listing, config
        self._endings, self._names, self._remarks = endings, names, remarks
        # Tables that look like labels, and name no sample.
        self._unmatched: list[str] = []
        # The files that were used.
        self.tables, self.sidecars = listing.nothing(), listing.nothing()

    def from_tables(self, parts: Parts) -> None:
        """If there is only one split, the tables may divide it, and so change `parts`."""
        is_alone = len(parts) == 1 and not self._config.splits
        for split, candidates in self._tables_by_split(parts, is_alone).items():
            has_labels = split in self._names.sources
            tables = self._covering(candidates, parts[split], has_labels)
            for table in () if has_labels else _for_labels(tables):
                self._take_labels(split, table)
            if is_alone and tables:
                self._divide(parts, tables)
        if is_alone and len(parts) == 1:
            self._warn_of_unused_list()
        if "train" not in self._names.sources:
            self._warn_of_unread(parts["train"])

    def _warn_of_unused_list(self) -> None:
        listing = self._listing
        for name in listing.files.keeping(listing.of_kind(ANY_FORMAT)):
            words = set(words_in(name.rpartition("/")[2]))
            if words & {"split", "splits", "partition"} and name.lower().endswith(_LIST_ENDINGS):
                self._remarks.warnings.append(
                    f"{name} may divide the samples into splits, but bench cannot read it, so all "
                    "are for training. To hold some out, add dataset.val_fraction=0.1."
                )
                return

    def _warn_of_unread(self, train: Part) -> None:
        listing = self._listing
        for name in self._unmatched[:1]:
            self._remarks.warnings.append(
                f"{name} seems to hold labels, but none of its columns names a sample such as "
                f"{listing.first(train.mask)}, so it is not used. Check that a spreadsheet has not "
                "turned the names into dates or rounded numbers."
            )
        for name in listing.files.keeping(listing.of_kind(ANY_FORMAT)):
            if name.lower().endswith((".xlsx", ".xls", ".ods")):
                self._remarks.notes.append(f"If {name} holds the labels, save it as CSV.")
                break

    def _tables_by_split(self, parts: Parts, is_alone: bool) -> dict[str, list[_Table]]:
        found: dict[str, list[_Table]] = {
            s: [] for s in parts if is_alone or s not in self._names.sources
        }
        classes = set(self._names.among(parts["train"].mask))
        finders: dict[str, FileFinder] = {}
        for number, name, text in self._table_texts() if found else ():
            own = None if self._config.label_file else _split_of_table(name)
            # Beside class folders, only a table that may give the splits is of use.
            if is_alone and self._names.sources and not own and not _MAY_DIVIDE.search(text[:500]):
                continue
            for_training = None
            for split in (split for split in found if is_alone or own in (split, None)):
                if split not in finders:
                    finders[split] = FileFinder(self._listing, parts[split].mask, self._endings)
                rows = read_table(name, text, finders[split], self._config.label_key, classes)
                if rows is None:
                    if split == "train" and own in (split, None) and has_label_column(text):
                        self._unmatched.append(name)
                    continue
                if not is_alone:
                    # Splits may have files of the same name, and a row is about one of them.
                    is_other = (rows.splits >= 0) & (rows.splits != SPLITS.index(split))
                    if for_training is not None and len(for_training) == len(is_other):
                        is_other |= for_training
                    rows = dataclasses.replace(rows, files=np.where(is_other, -1, rows.files))
                    if split == "train":
                        for_training = rows.files >= 0
                found[split].append(_Table(number, name, own if is_alone else None, rows))
        return found

    def _table_texts(self) -> Iterator[tuple[int | None, str, str]]:
        """Each table's number in the listing, its name and its text."""
        listing = self._listing
        if path := self._config.label_file:
            inside = os.path.relpath(path, listing.root)
            number = next((n for n, name in enumerate(listing.files) if name == inside), None)
            folder, name = os.path.split(path)
            yield number, name, decoded(_read(Storage(folder), name))
            return
        found = listing.nothing()
        for number, name in listing.numbered(listing.of_kind(ANY_FORMAT, UNSELECTED)):
            # Kaggle's sample_submission.csv has made-up labels for the test split.
            is_made_up = "submission" in name.lower()
            found[number] = name.lower().endswith(TABLE_ENDINGS) and not is_made_up
        counts = listing.folder_counts(found)
        crowded = [folder for folder in counts if counts[folder] > _MOST_TABLES_IN_FOLDER]
        for number, name in listing.numbered(found & np.isin(listing.folder_numbers, crowded)):
            found[number] = bool(split_called(Path(name).stem))  # as VOC's Main/train.txt
        found &= (listing.sizes > 0) & (listing.sizes <= _LARGEST_TABLE)
        nearest = sorted(listing.numbered(found), key=lambda pair: pair[1].count("/"))
        for number, name in nearest[:_MOST_TABLES]:
            yield number, name, decoded(_read(self._storage, name))

    def _covering(self, tables: list[_Table], part: Part, has_labels: bool) -> list[_Table]:
        """The best table for each split, if together they name most files. The surest come last."""
        best = {table.split: table for table in sorted(tables, key=_Table.merit)}
        dividing = [t for t in tables if t.split is None and (t.rows.splits > 0).any()][:1]
        chosen = [best[split] for split in (None, *reversed(SPLITS)) if split in best]
        chosen = list(dict.fromkeys([*chosen, *dividing]))
        # The IDs in test.csv may well be those of other images in train/.
        is_for_training = "train" in splits_named_in("/".join(part.folder))
        if not chosen or (is_for_training and not best.keys() & {None, "train"}):
            return []
        named = len(np.unique(np.concatenate([table.files for table in chosen])))
        total = int(part.mask.sum())
        # Beside class folders, a list of the held-out samples alone is enough.
        if (
            2 * named >= total
            or (has_labels and named > FEW)
            or (named and self._config.label_file)
        ):
            return chosen
        if named > FEW and chosen[0].rows.label_names and not has_labels:
            self._remarks.warnings.append(
                f"{chosen[0].name} names only {named} of the {total} samples, so its labels are "
                "not used. To keep just those samples, name it with dataset.label_file."
            )
        return []

    def _take_labels(self, split: str, table: _Table) -> None:
        rows, names = table.rows, self._names
        has_label = (rows.files >= 0) & (rows.labels >= 0)
        files, labels = rows.files[has_label], rows.labels[has_label]
        # For each file, one of the labels that its rows give.
        given = np.zeros(len(names.of_file), np.int64)
        given[files] = labels
        if rows.other_columns and table.split in (None, "train") and split == "train":
            self._remarks.notes.append(
                f"{table.name} names the samples, but no column is clearly their class. To use "
                f"one, add dataset.label_key=NAME. It has: {some_of(rows.other_columns, 8)}."
            )
        elif len(conflicts := files[given[files] != labels]):
            self._remarks.warnings.append(
                f"{table.name} gives {self._listing.files[int(conflicts[0])]} several labels, so "
                "its labels are not used. To train on them, leave one row for each sample."
            )
        elif len(files):
            numbers = np.array([names.numbers[name] for name in rows.label_names], np.int64)
            names.of_file[files] = numbers[labels]
            names.sources[split] = table.name
            self._use(table)

    def _use(self, table: _Table) -> None:
        if table.number is not None:
            self.tables[table.number] = True

    def _divide(self, parts: Parts, tables: list[_Table]) -> None:
        """By the tables' names, or a column of theirs. A file that none names is for training."""
        whole = parts.pop("train")
        of_file = np.zeros(len(whole.mask), np.int64)
        for table in tables:
            rows = table.rows
            own = SPLITS.index(table.split) if table.split else -1
            splits = np.where(rows.splits < 0, own, rows.splits)
            is_told = (rows.files >= 0) & (splits >= 0)
            of_file[rows.files[is_told]] = splits[is_told]
        masks = {split: whole.mask & (of_file == number) for number, split in enumerate(SPLITS)}
        parts |= with_training({s: Part(whole.folders, m) for s, m in masks.items() if m.any()})
        if source := self._names.sources.get("train"):
            self._names.sources |= dict.fromkeys(parts, source)
        if len(parts) > 1:
            dividing = [t for t in tables if t.split or (t.rows.splits >= 0).any()]
            self._remarks.notes.append(f"The splits are from {some_of(t.name for t in dividing)}.")
            for table in dividing:
                self._use(table)

    def from_sidecars(self, parts: Parts) -> None:
        """From NAME.cls or NAME.json beside most samples, as in an unpacked WebDataset."""
        key = self._config.label_key
        for split, part in parts.items():
            for ending in (".json",) if key else (".cls", ".json"):
                if split in self._names.sources or not len(pairs := self._beside(part, ending)):
                    continue
                if ending == ".cls":
                    self._read_sidecars(split, pairs, None)
                    continue
                first = self._listing.files[int(pairs[0, 0])]
                content = self._json(first)
                if key and split == "train" and json_value(content, key) is None:
                    hint = choices_hint(key, label_keys_in(content))
                    raise InputError(f"dataset.label_key={key} is not in {first}. {hint}")
                if chosen := key or usual_label_key(label_keys_in(content)):
                    self._read_sidecars(split, pairs, chosen)

    def _beside(self, part: Part, ending: str) -> Integers:
        """The number of each file with that ending and of its sample, if most samples have one."""
        listing, least = self._listing, part.mask.sum() / 2
        near = listing.of_kind(ANY_FORMAT)
        near &= np.isin(listing.folder_numbers, list(listing.folder_counts(part.mask)))
        for number, name in listing.numbered(near.copy()):
            near[number] = name.lower().endswith(ending)
        is_too_slow = not self._storage.is_folder and near.sum() > _MOST_REMOTE_SIDECARS
        if near.sum() < least or is_too_slow:
            return np.zeros((0, 2), np.int64)
        usual = Path(listing.first(part.mask)).suffix
        stems = (name[: -len(ending)] for name in listing.files.keeping(near))
        samples = FileFinder(listing, part.mask, self._endings).find(stem + usual for stem in stems)
        pairs = np.stack([np.flatnonzero(near), samples], axis=1)[samples >= 0]
        return pairs if len(pairs) >= least else pairs[:0]

    def _json(self, name: str) -> object:
        try:
            return parsed_json(_read(self._storage, name))
        except UnreadableError:
            return None

    def _read_sidecars(self, split: str, pairs: Integers, key: str | None) -> None:
        def read(number: int) -> object:
            name = self._listing.files[number]
            return json_value(self._json(name), key) if key else _read(self._storage, name)

        numbers, names = map(int, pairs[:, 0]), self._names
        values = map(read, numbers) if self._storage.is_folder else ahead(read, numbers, 16)
        for (number, sample), value in zip(pairs, values, strict=True):
            if (label := label_from(value)) is not None:
                names.of_file[sample], self.sidecars[number] = names.numbers[str(label)], True
                names.sources[split] = "the JSON files" if key else "the .cls files"


def _for_labels(tables: list[_Table]) -> list[_Table]:
    """One table for all splits, or one for each. Where they disagree, the last counts."""
    for_all = [table for table in tables if table.split is None][:1]
    for_each = [table for table in tables if table.split]
    labelled = [sum(table.merit()[0] for table in group) for group in (for_all, for_each)]
    return for_all if for_all and labelled[0] >= labelled[1] else for_each


def _split_of_table(path: str) -> str | None:
    for part in reversed(path.split("/")):
        if "trainval" in part.lower():  # a table of the validation samples may lie beside it
            return None
        if named := set(splits_named_in(part)):
            return named.pop() if len(named) == 1 else None
    return None


def _read(storage: Storage, name: str) -> bytes:
    try:
        return storage.read(name)
    except OSError as error:
        raise InputError(
            f"Cannot read {storage.path(name)} ({error.strerror}). Mend or move it."
        ) from None
