"""What a format declares, and what `bench.data` may ask about a kind of content."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, NamedTuple, Protocol

from bench.core.code import is_installed, load_function
from bench.core.errors import InputError
from bench.core.options import Option, Registry

# One file for each sample. Every other format can be converted to and from it.
DEFAULT_FORMAT = "files"
# Files of any kind, which only the user's own code reads.
ANY_FORMAT = "any"
# What a trial records if its loader brings its own data.
NO_FORMAT = "none"


class UnreadableError(Exception):
    """What is wrong with a sample or a shard. Whoever knows the file's path reports it."""


class UnusableError(UnreadableError):
    """The sample is not damaged, but it is stored in a way that cannot be used."""


class Record(NamedTuple):
    """One sample of a shard."""

    # A file's bytes, or in a decoded format an array.
    content: Any
    # A class's number or its name. None if the sample has no label.
    label: int | str | None = None
    # Given to a writer: a file name that is unique in the split, such as 000000012.jpg.
    name: str = ""
    # For native readers: the offset and size in the uncompressed shard, then those of the label.
    place: tuple[int, int, int, int] = (0, 0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Format(Option):
    """How a dataset is stored, chosen with `dataset.format=NAME`. Its entry is a `Codec` class."""

    # Its shards are written with this ending, and recognised by it, with or without `.gz`.
    suffix: str = ""
    # A regular expression that is searched for in the lower-case path of any other file.
    pattern: str | None = None
    # Whether it holds arrays, such as pixels, in place of files' bytes.
    decoded: bool = False
    # Whether a file holds many samples, which are read in order.
    sharded: bool = True
    # Whether a split is loaded whole before the loader starts.
    in_memory: bool = False
    # Whether a whole file of it may be gzipped.
    can_gzip: bool = True
    # Whether its files often only describe a dataset that lies beside them.
    may_be_metadata: bool = False
    # A regular expression for the paths of files with its ending that are no part of a dataset.
    not_pattern: str | None = None
    # The name of a file in each split's folder, without which its library cannot read the shards.
    index_file: str | None = None
    # Whether its library reads only local files.
    needs_folder: bool = False

    def matches(self, path: str) -> bool:
        if self.not_pattern and re.search(self.not_pattern, path):
            return False
        if self.suffix and path.removesuffix(".gz").endswith(self.suffix.lower()):
            return True
        return bool(self.pattern and re.search(self.pattern, path))


FORMATS = Registry(
    Format, "formats", "bench.data.options", "bench.vision.options", "bench.text.options"
)


def format_named(name: str | None) -> Format:
    if name is None or name == NO_FORMAT:
        return Format(sharded=False)
    return FORMATS[name]


@cache
def usable_format(name: str) -> Format:
    """Raises InputError if its plugin, or a package that it needs, is missing."""
    format = format_named(name)
    if format.unavailable:
        raise InputError(f"dataset.format={name} {format.unavailable}")
    for package in format.packages:
        if not is_installed(package):
            remedy = f" Get it with: {format.install}." if format.install else ""
            raise InputError(
                f"dataset.format={name} needs {package}, which is not installed.{remedy}"
            )
    return format


# Of values that are not bytes, such as an image's floats: by type, the least and the greatest.
Ranges = dict[str, list[float]]


def widen(ranges: Ranges, kind: str, least: float, greatest: float) -> None:
    known = ranges.get(kind, [least, greatest])
    ranges[kind] = [min(least, known[0]), max(greatest, known[1])]


class Content(Protocol):
    """What the samples are, such as images. One is stored as a file's bytes or as an array."""

    # In the plural, for messages.
    name: str
    is_text: bool

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The lower-case endings of its files."""

    def examine(self, file: BinaryIO, thorough: bool, ranges: Ranges) -> str:
        """The file's kind, by which loaders choose a decoder. Raises UnreadableError.

        It widens `ranges` to hold the file's values.
        """

    def describe_ranges(self, ranges: Ranges) -> str | None:
        """How a dataset with such values is scaled, if it has any."""

    def kind_of_array(self, array: Any, ranges: Ranges) -> str: ...

    def decode(self, stored: Any, channels: int, ranges: Ranges | None = None) -> Any:
        """An array. Raises UnreadableError."""

    def as_file(self, stored: Any) -> tuple[bytes, str]:
        """A file's bytes, and its ending without the dot."""

    def channels_to_store(self, kinds: set[str], wanted: int) -> int:
        """For a decoded copy of a dataset that has samples of these kinds."""


@cache
def content_of(is_text: bool) -> Content:
    entry = "bench.text.formats:TextContent" if is_text else "bench.vision.images:ImageContent"
    content: Content = load_function(entry)()
    return content
