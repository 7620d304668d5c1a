"""One pass over a dataset's tree, which opens no file."""

import array
import collections
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.core.errors import InputError
from bench.core.formats import ANY_FORMAT, DEFAULT_FORMAT, FORMATS, Content
from bench.data.index import DESCRIPTION, UPLOADING, Integers, Names, Split
from bench.data.patterns import Pattern
from bench.data.storage import Storage
from bench.data.work import Progress, Say

# The parts of a folder's path, from the dataset's root.
Folder = tuple[str, ...]
# One value for each file of a listing.
Mask = NDArray[np.bool_]

# What a file is taken for, if not for one of a format. A file of no format is of ANY_FORMAT.
LITTER, UNSELECTED = "litter", "unselected"


@dataclass(frozen=True, eq=False)
class Listing:
    root: str
    files: Names
    sizes: Integers
    # Each file's place in `kind_names`, and in `folders`.
    kinds: NDArray[np.uint8]
    kind_names: list[str]
    folder_numbers: NDArray[np.int32]
    folders: list[Folder]
    # By the file's number, where each link leads that leads nowhere.
    broken_links: dict[int, str]
    # Whether it has the description that bench writes into its own copies.
    described: bool
    # A hash of the names and sizes of the files that may be samples or shards.
    fingerprint: str
    # A hash of all files' names, sizes, and times or ETags.
    stamp: str

    def of_kind(self, *kinds: str) -> Mask:
        return np.isin(self.kinds, [n for n, name in enumerate(self.kind_names) if name in kinds])

    def data_files(self) -> Mask:
        return ~self.of_kind(LITTER, UNSELECTED)

    def nothing(self) -> Mask:
        return np.zeros(len(self.sizes), bool)

    def numbered(self, mask: Mask) -> Iterator[tuple[int, str]]:
        return zip(map(int, np.flatnonzero(mask)), self.files.keeping(mask), strict=True)

    def first(self, mask: Mask) -> str:
        return self.files[int(mask.argmax())]

    def bytes_of(self, mask: Mask) -> int:
        return int(self.sizes[mask].sum())

    def folder_counts(self, mask: Mask) -> dict[int, int]:
        """By a folder's number, how many of these files lie directly in it."""
        counts = np.bincount(self.folder_numbers[mask])
        return {int(number): int(counts[number]) for number in np.flatnonzero(counts)}

    def below(self, *tops: Folder) -> Mask:
        wanted, lengths = set(tops), {len(top) for top in tops}
        is_below = [any(folder[:n] in wanted for n in lengths) for folder in self.folders]
        return np.array(is_below, bool)[self.folder_numbers]

    def split(self, name: str, folder: Folder, mask: Mask) -> Split:
        """Its samples have not been counted."""
        return Split(name, "/".join(folder), self.files.keeping(mask), self.sizes[mask], None)

    def fingerprint_of(self, mask: Mask) -> str:
        names, sizes = self.files.keeping(mask).buffer, self.sizes[mask].astype("<i8").tobytes()
        return hashlib.sha256(names + sizes).hexdigest()


def list_files(
    storage: Storage, content: Content | None, say: Say, pattern: Pattern | None = None
) -> Listing:
    """With no `content`, no file is taken for one of a format."""
    progress = Progress(say, f"Listing {storage.root}", None)
    names, sizes, kinds, folders = bytearray(), array.array("q"), bytearray(), array.array("i")
    kind_numbers: dict[str, int] = collections.defaultdict(lambda: len(kind_numbers))
    folder_numbers: dict[str, int] = collections.defaultdict(lambda: len(folder_numbers))
    fingerprint, stamp = hashlib.sha256(), hashlib.sha256()
    broken_links, described = {}, False
    for name, size, version, litter, broken_link in storage.entries():
        progress.add(1)
        encoded = os.fsencode(name) + b"\0"
        stamp.update(encoded + f"{size} {version}\0".encode())
        if name == UPLOADING:
            raise InputError(
                f"The upload to {storage.root} has not finished. Wait for it, or run it again."
            )
        if name == DESCRIPTION:
            described = True
            continue
        if pattern and pattern.match(name) is None:
            kind = UNSELECTED
        elif litter:
            kind = LITTER
        else:
            kind = _format_by_name(name.lower(), content)
            if broken_link:
                broken_links[len(sizes)] = broken_link
            if kind != ANY_FORMAT and not FORMATS[kind].may_be_metadata:
                fingerprint.update(encoded + b"%d\0" % size)
        names += encoded
        sizes.append(size)
        kinds.append(kind_numbers[kind])
        folders.append(folder_numbers[name[: name.rfind("/") + 1]])
    if pattern:
        pattern.check_all_found(storage.root, "files")
    return Listing(
        storage.root,
        Names(bytes(names)),
        np.frombuffer(sizes, np.int64),
        np.frombuffer(kinds, np.uint8),
        list(kind_numbers),
        np.frombuffer(folders, np.int32),
        [tuple(folder.split("/")[:-1]) for folder in folder_numbers],
        broken_links,
        described,
        fingerprint.hexdigest(),
        stamp.hexdigest(),
    )


def _format_by_name(name: str, content: Content | None) -> str:
    if content is None:
        return ANY_FORMAT
    if name.endswith(content.suffixes):
        return DEFAULT_FORMAT
    for format in FORMATS:
        if FORMATS[format].is_text == content.is_text and FORMATS[format].matches(name):
            return format
    return ANY_FORMAT
