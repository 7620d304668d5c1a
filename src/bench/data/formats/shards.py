"""What all sharded formats share: compression, scanning, and dividing a split into shards."""

import contextlib
import dataclasses
import gzip
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from bench.core.code import load_function
from bench.core.errors import InputError
from bench.core.formats import Record, UnreadableError, UnusableError
from bench.data.formats.codec import Codec, Examined, Findings, Samples, Target, describe_problem
from bench.data.index import Damage, Layout, Split
from bench.data.labels import label_from
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host.cores import whole_cores

T = TypeVar("T")

_GZIP_ERRORS = (gzip.BadGzipFile, zlib.error, EOFError)
# Refuses a length that is damage, before it is allocated.
LARGEST_RECORD = 1 << 30
# If so many shards in a row have no sound first record, they are not shards.
_MOST_TRIED = 8
# A shard's layout is judged by so many of its first samples.
SAMPLES_TRIED = 64
WITHOUT_LABELS = "To read it without labels, add dataset.labels=false."


class ShardCodec(Codec):
    """A format defines `read` and `write`, which see one shard without its compression."""

    written_keys: tuple[str | None, str | None] = (None, "label")
    # Set by `read`, in a format whose shards name their classes.
    classes_read: list[str] | None = None

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        """Yield an error in place of a damaged record. Raise it if the next cannot be found.

        The stream may be a pipe, which cannot seek.
        """
        raise NotImplementedError

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        raise NotImplementedError

    def write_shard(self, file: BinaryIO, records: Iterable[Record], classes: list[str]) -> None:
        """For a format that also stores the classes' names."""
        self.write(file, records)

    def detect(self, stream: BinaryIO) -> Examined | None:
        """What the first sound records show, or None if there are none."""
        tried = itertools.islice(self.read(stream), SAMPLES_TRIED)
        labels = [record.label for record in until_damage(tried) if isinstance(record, Record)]
        if not labels:
            return None
        label_key = self.written_keys[1] if any(x is not None for x in labels) else None
        return self.examined(Layout(self.layout.format, self.layout.gzip, None, label_key), labels)

    def examined(self, layout: Layout, labels: Iterable[object]) -> Examined:
        """`labels` are those of the first records, as they are stored."""
        if self.layout.label_key == "":
            return Examined(dataclasses.replace(layout, label_key=""), set())
        found = set(map(label_from, labels)) - {None}
        has_text = any(isinstance(label, str) for label in found)
        return Examined(layout, {"train"} if found else set(), has_text)

    def starts_soundly(self, head: bytes) -> bool:
        """For a format whose shards may start with gzip's magic number by chance."""
        return False

    def examine_splits(self, storage: Storage, splits: dict[str, Split]) -> Examined:
        seen = self._examine(storage, splits["train"])
        for name in (name for name in splits if name != "train"):
            # Any split may have labels where the others have none. The scan names any fault.
            with contextlib.suppress(InputError):
                image_key, label_key = seen.layout.image_key, seen.layout.label_key
                codec = _codec_of(
                    dataclasses.replace(self.layout, image_key=image_key, label_key=label_key)
                )
                if (other := codec._examine(storage, splits[name])).labelled:
                    seen.labelled.add(name)
                    seen.layout = dataclasses.replace(seen.layout, label_key=other.layout.label_key)
                    seen.has_text_labels |= other.has_text_labels
        return seen

    def _examine(self, storage: Storage, split: Split) -> Examined:
        problem = "it is empty"
        for name in list(split.files.keeping(split.sizes > 0))[:_MOST_TRIED]:
            try:
                with storage.open(name) as stream:
                    head = cast(Any, stream).peek(512)
                    compressed = head.startswith(b"\x1f\x8b") and not self.starts_soundly(head)
                    wanted = dataclasses.replace(self.layout, gzip=compressed)
                    with _decompressed(stream, wanted) as plain:
                        if seen := _codec_of(wanted).detect(plain):
                            return seen
            except UnreadableError as error:
                if name == split.files[0]:
                    problem = describe_problem(error, storage, name)
            except OSError as error:
                raise InputError(f"Cannot read {storage.path(name)} ({error.strerror}).") from None
            except InputError as error:
                raise type(error)(f"{storage.path(name)}: {error}") from None
        raise InputError(
            f"dataset.path: {storage.path(split.files[0])} is not in the {self.layout.format} "
            f"format, or is damaged: {problem}. Nor can its neighbours be read. Check how they "
            "were written or fetched."
        )

    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        content, reads_labels = self.layout.content, self.layout.label_key != ""

        def add(found: Findings, shard: int, number: int, record: Record) -> None:
            if isinstance(record.content, bytes):
                kind = content.examine(io.BytesIO(record.content), thorough, found.ranges)
            else:
                kind = content.kind_of_array(record.content, found.ranges)
            found.kinds[kind] += 1
            found.records.extend((shard, *record.place))
            if reads_labels and (label := label_from(record.label)) is not None:
                found.labels.add(label)
            elif self.layout.label_key:
                found.unlabelled.extend((shard, number))

        def scan(shard: int) -> Findings:
            name = split.files[shard]
            found, codec = Findings(size=int(split.sizes[shard])), _codec_of(self.layout)
            try:
                with storage.open(name) as stream:
                    for number, record in enumerate(read(stream, self.layout, codec)):
                        try:
                            if isinstance(record, UnreadableError):
                                raise record
                            add(found, shard, number, record)
                        except UnreadableError as error:
                            problem = (
                                str(error) if number else describe_problem(error, storage, name)
                            )
                            is_sound = isinstance(error, UnusableError)
                            found.damaged.append(
                                Damage(split.name, name, problem, number, is_sound)
                            )
            except OSError as error:
                problem = describe_problem(error, storage, name)
                found.damaged.append(Damage(split.name, name, problem))
            except InputError as error:
                raise type(error)(f"{storage.path(name)}: {error}") from None
            if codec.classes_read and found.labels:
                found.class_names[tuple(codec.classes_read)] = name
            return found

        return ahead(scan, range(len(split.files)), whole_cores())

    def write_file(self, path: Path, records: Iterable[Record], classes: list[str]) -> None:
        """For a format whose library writes only to a path."""
        write(path, records, self.layout, classes)

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        write_file = load_function(target.writer) if target.writer else self.write_file
        content, option = self.layout.content, self.layout.option
        suffix = f"{option.suffix}.gz" if self.layout.gzip else option.suffix

        def record(number: int) -> Record:
            sample = samples.get(number)
            label = sample.label if target.classes and samples.labelled else None
            if option.decoded:
                decoded = content.decode(sample.content, target.channels)
                return Record(decoded, label, f"{number:09d}")
            encoded, ending = content.as_file(sample.content)
            return Record(encoded, label, f"{number:09d}.{ending}")

        def write_shard(span: range) -> int:
            name = f"{folder.name}-{span.start // target.shard_size:06d}{suffix}"
            write_file(folder / name, map(record, span), target.classes)
            return len(span)

        return ahead(write_shard, spans(samples.count, target.shard_size), whole_cores())


def read(
    stream: BinaryIO, layout: Layout, codec: ShardCodec | None = None
) -> Iterator[Record | UnreadableError]:
    """An error stands for one record, or if it is the last item, maybe for all that are left."""
    try:
        with _decompressed(stream, layout) as plain:
            yield from (codec or _codec_of(layout)).read(plain)
    except UnreadableError as error:
        yield UnreadableError(f"{error}, and nothing after it can be read")


def until_damage(items: Iterator[T]) -> Iterator[T]:
    """For judging a shard by its start. Damage is raised only if nothing comes before it."""
    yield from itertools.islice(items, 1)
    with contextlib.suppress(UnreadableError, *_GZIP_ERRORS):
        yield from items


def write(
    path: Path, records: Iterable[Record], layout: Layout, classes: list[str] | None = None
) -> None:
    with (
        path.open("wb") as file,
        # With no name or time in the header, the same samples give the same bytes.
        gzip.GzipFile("", "wb", 6, file, mtime=0) if layout.gzip else file as target,
    ):
        _codec_of(layout).write_shard(cast(BinaryIO, target), records, classes or [])


def _codec_of(layout: Layout) -> ShardCodec:
    return cast(ShardCodec, layout.codec)


@contextmanager
def _decompressed(stream: BinaryIO, layout: Layout) -> Iterator[BinaryIO]:
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if layout.gzip else stream
    except _GZIP_ERRORS as error:
        raise UnreadableError(f"it cannot be decompressed ({error})") from None
