"""Tables that give each sample's label, such as Kaggle's train.csv, however they were saved.

Nothing is taken from a table's form. The column of names is the one that names the most files, the
separator is the one that gives such a column, and rows that name no file are passed over.
"""

import array
import collections
import contextlib
import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bench.core.errors import InputError, choices_hint
from bench.data.index import Integers
from bench.data.labels import label_from, plain_key, usual_label_key
from bench.data.listing import Listing, Mask
from bench.data.splits import SPLITS, split_called, words_in
from bench.data.work import batched

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".jsonl")
# Unless the only other label is 1.
_NO_LABEL = "-1"
_SEPARATORS = ",;\t| "
# For a list such as "0002 Cessna 172", whose labels have spaces.
_FIRST_SPACE = "first space"
_NO_CLASS = re.compile("fold|size|width|height|index|patient|group|source|url|date")
_NAME_WORDS = {"id", "file", "filename", "image", "img", "name", "path", "filepath"}
_SPLIT_COLUMNS = ("split", "subset", "set", "data_set", "partition", "usage")
_NO_VALUE = re.compile(r"n/?a|nan|null|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
# An ID, perhaps with a spreadsheet's thousands separators or decimals.
_NUMBER = re.compile(r"(\d+|\d{1,3}([,.' ]\d{3})+)([.,]00?)?", re.ASCII)
# The form of a table is judged by so many rows.
_ROWS_TRIED = 5000


class FileFinder:
    """Finds files by what a table calls them. It keeps hashes, since names take far more memory."""

    def __init__(self, listing: Listing, mask: Mask, endings: tuple[str, ...]) -> None:
        self._numbers, self._endings = np.flatnonzero(mask), endings
        self._sorted = []
        keys = array.array("q")
        for name in listing.files.keeping(mask):
            keys.extend(self._keys(name))
        for hashes in np.frombuffer(keys, np.int64).reshape(-1, 3).T:
            order = np.argsort(hashes, kind="stable")
            is_unique = np.diff(hashes[order], prepend=0, append=0) != 0
            order = order[is_unique[:-1] & is_unique[1:]]
            self._sorted.append((hashes[order], order))

    def _keys(self, name: str) -> tuple[int, int, int]:
        """Its stem with its folder, its name, and its stem. A stem has no first zeros."""
        folder, _, name = unicodedata.normalize("NFC", name).replace("\\", "/").rpartition("/")
        stem = name.casefold()
        if stem.endswith(self._endings):
            stem = stem.rpartition(".")[0]
        if stem[:1].isdigit() and (number := _NUMBER.fullmatch(stem)):
            stem = re.sub(r"\D", "", number[1]).lstrip("0") or "0"
        return hash((folder.rpartition("/")[2], stem)), hash(name), hash(stem)

    def find(self, names: Iterable[str]) -> Integers:
        """Each one's number in the listing, or -1."""
        keys = np.array([self._keys(name) for name in names], np.int64).reshape(-1, 3)
        found = np.full(len(keys), -1, np.int64)
        for wanted, (hashes, order) in zip(keys.T, self._sorted, strict=True):
            if len(hashes):
                places = np.searchsorted(hashes, wanted).clip(max=len(hashes) - 1)
                is_new = (hashes[places] == wanted) & (found < 0)
                found[is_new] = self._numbers[order[places[is_new]]]
        return found


@dataclass(frozen=True, eq=False)
class Rows:
    """What a table says, with one value in each array for each of its rows."""

    # The file's number in the listing, or -1.
    files: Integers
    # The place in `label_names`, or -1.
    labels: Integers
    label_names: list[str]
    # The place in SPLITS, or -1.
    splits: Integers
    # The names of its other columns, if it was not clear which has the labels.
    other_columns: list[str]


def decoded(stored: bytes) -> str:
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(from_bytes(stored, cp_isolation=encodings, threshold=1).best() or "")


def has_label_column(text: str) -> bool:
    """Whether one of its first lines has a usual name for the labels."""
    return any(
        usual_label_key(re.split(r"[,;\t|\"]", line)) for line in text[:2000].splitlines()[:5]
    )


def read_table(
    name: str, text: str, finder: FileFinder, label_key: str | None, classes: Collection[str]
) -> Rows | None:
    """None if it names none of the files. `classes` are those of another split, if any."""
    best, form = (0, False, False, False), None
    for separator in [None] if name.lower().endswith(".jsonl") else list(_SEPARATORS):
        tried = list(itertools.islice(_rows(text, separator), _ROWS_TRIED))
        for column in range(min(100, max(map(len, tried), default=0))):
            files = finder.find(_cell(row, column) for row in tried)
            if (files >= 0).any():
                header = _header(tried[: int((files >= 0).argmax())], column, label_key)
                is_named = bool(_NAME_WORDS & set(words_in(_cell(header, column))))
                matched = [row for row, file in zip(tried, files, strict=True) if file >= 0]
                has_ending = not _cell(matched[0], column)[-1:].isdigit()
                score = len(np.unique(files[files >= 0])), has_ending, is_named, len(matched[0]) > 1
                if score > best:
                    best, form = score, (separator, column, header, matched)
    if form is None:
        return None
    separator, name_column, header, matched = form
    is_list = separator == " " and not header and name_column == 0
    if is_list and any(re.search("[A-Za-z]", _cell(row, 1)) for row in matched):
        separator, matched = _FIRST_SPACE, [[row[0], " ".join(row[1:])] for row in matched]
    columns = _Columns(name, header, matched, name_column)
    label_column = columns.of_labels(label_key, classes)
    rows = _all_rows(_rows(text, separator), finder, columns, label_column, classes)
    if label_column is None:
        rows.other_columns.extend(filter(None, (_cell(header, n) for n in columns.others)))
    return rows


def _rows(text: str, separator: str | None) -> Iterator[list[str]]:
    """With no separator, of JSON Lines. It stops where the text turns out to be no table."""
    lines = io.StringIO(text, newline="")
    with contextlib.suppress(csv.Error, ValueError, AttributeError, TypeError):
        if separator == _FIRST_SPACE:
            yield from (line.split(maxsplit=1) for line in lines)
            return
        if separator:
            yield from csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
            return
        objects = (json.loads(line) for line in lines if line.strip())
        first: dict[str, object] = next(objects, {})
        yield list(first)
        for values in itertools.chain([first], objects):
            cells = (values.get(key) for key in first)
            yield [str(cell) if isinstance(cell, (str, int, float)) else "" for cell in cells]


def _cell(row: list[str], column: int | None) -> str:
    if column is None or column >= len(row):
        return ""
    text = row[column].strip()
    # Two ways to make a spreadsheet keep an ID's first zeros.
    return text[2:-1] if text.startswith('="') else text.removeprefix("'")


def _header(above: list[list[str]], name_column: int, label_key: str | None) -> list[str]:
    """Of the rows above the first that names a file, which may include a title."""
    for row in above:
        keys = [plain_key(cell) for cell in row]
        if _cell(row, name_column) and (
            usual_label_key(row) or plain_key(label_key or "?") in keys
        ):
            return row
    full = [row for row in above if _cell(row, name_column) and sum(map(bool, row)) > 1]
    named = [row for row in full if _NAME_WORDS & set(words_in(_cell(row, name_column)))]
    return next(iter(named or full), [])


class _Columns:
    def __init__(self, table: str, header: list[str], rows: list[list[str]], of_names: int) -> None:
        self._table, self._rows, self.of_names = table, rows, of_names
        self._keys = {plain_key(key): column for column, key in enumerate(header) if key.strip()}
        self._keys = {key: column for key, column in self._keys.items() if column != of_names}
        self.of_splits = next((self._keys[k] for k in _SPLIT_COLUMNS if k in self._keys), None)
        # As in CelebA.
        is_numbered = self.of_splits is not None and self.of_splits == self._keys.get("partition")
        self.numbered_splits = dict(zip("012", SPLITS, strict=True)) if is_numbered else {}
        columns = self._keys.values() if header else range(max(map(len, rows)))
        self.others = [
            column
            for column in columns
            if column not in (of_names, self.of_splits) and self._values(column)
        ]

    def _values(self, column: int) -> set[str]:
        return {_cell(row, column) for row in self._rows} - {""}

    def of_labels(self, label_key: str | None, classes: Collection[str]) -> int | None:
        if label_key:
            if plain_key(label_key) in self._keys or not self.others or not self._keys:
                return self._keys.get(plain_key(label_key))
            raise InputError(
                f"dataset.label_key={label_key} is no column of {self._table}. "
                f"{choices_hint(label_key, self._keys)}"
            )
        for column in self.others if classes else ():
            if all(_label(value, classes) in classes for value in self._values(column)):
                return column
        usable = [column for column in self.others if not self._has_fractions(column)]
        if key := usual_label_key(key for key in self._keys if self._keys[key] in usable):
            return self._keys[key]
        if len(self.others) != 1 or not usable:
            return None
        if any(_NO_CLASS.search(key) for key in self._keys if self._keys[key] == usable[0]):
            return None
        # A caption differs from row to row.
        return usable[0] if 1 < len(self._values(usable[0])) <= len(self._rows) / 2 else None

    def _has_fractions(self, column: int) -> bool:
        labels = map(label_from, self._values(column))
        return any(re.fullmatch(r"-?\d*[.,]\d+", str(label)) for label in labels)


def _label(value: str, classes: Collection[str]) -> str | None:
    if value in classes:
        return value
    # ImageNet's tables follow the class with the corners of its box.
    if (word := value.partition(" ")[0]) in classes and not re.search("[a-z]", value[len(word) :]):
        return word
    label = _NO_LABEL if value == _NO_LABEL else label_from(value)
    return None if label is None or _NO_VALUE.fullmatch(value) else str(label)


def _all_rows(
    rows: Iterator[list[str]],
    finder: FileFinder,
    columns: _Columns,
    label_column: int | None,
    classes: Collection[str],
) -> Rows:
    numbers: dict[str, int] = collections.defaultdict(lambda: len(numbers))
    files, labels, splits = array.array("q"), array.array("q"), array.array("q")
    for some in batched(rows, 10_000):
        names = [_cell(row, columns.of_names) for row in some]
        for row, name, file in zip(some, names, finder.find(names).tolist(), strict=True):
            label = _label(_cell(row, label_column), classes) if file >= 0 else None
            folder = name.replace("\\", "/").rpartition("/")[0].rpartition("/")[2]
            stated = _cell(row, columns.of_splits)
            split = (
                split_called(stated) or columns.numbered_splits.get(stated) or split_called(folder)
            )
            files.append(file)
            labels.append(-1 if label is None else numbers[label])
            splits.append(SPLITS.index(split) if split else -1)
    found = [np.frombuffer(values, np.int64) for values in (files, labels, splits)]
    if _NO_LABEL in numbers and numbers.keys() != {_NO_LABEL, "1"}:
        found[1] = np.where(found[1] == numbers[_NO_LABEL], -1, found[1])
    return Rows(found[0], found[1], list(numbers), found[2], [])
