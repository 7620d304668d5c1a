"""What all sharded formats share: compression, scanning, and dividing a split into shards."""

import dataclasses
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from bench.core.errors import InputError
from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import (
    Codec,
    Findings,
    Samples,
    Target,
    describe_problem,
    label_problem,
)
from bench.data.index import Damage, Layout, Split
from bench.data.storage import Storage
from bench.data.work import ahead, spans
from bench.host.cores import whole_cores

# Refuses a length that is damage, before it is allocated.
LARGEST_RECORD = 1 << 30
# If so many shards in a row have no sound first record, they are not shards.
_MOST_TRIED = 8


class ShardCodec(Codec):
    """A format defines `read` and `write`, which see one shard without its compression."""

    written_keys: tuple[str | None, str | None] = (None, "label")

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        """Yield an error in place of a damaged record. Raise it if the next cannot be found.

        The stream may be a pipe, which cannot seek.
        """
        raise NotImplementedError

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        raise NotImplementedError

    def detect(self, stream: BinaryIO) -> Layout | None:
        """The layout that the first sound record shows, or None if there is none."""
        for record in self.read(stream):
            if isinstance(record, Record):
                label_key = None if record.label is None else self.written_keys[1]
                return Layout(self.layout.format, self.layout.gzip, label_key=label_key)
        return None

    def starts_soundly(self, head: bytes) -> bool:
        """For a format whose shards may start with gzip's magic number by chance."""
        return False

    def find_layout(self, storage: Storage, split: Split) -> Layout:
        for name in list(split.files.keeping(split.sizes > 0))[:_MOST_TRIED]:
            try:
                with storage.open(name) as stream:
                    head = cast(Any, stream).peek(512)
                    compressed = head.startswith(b"\x1f\x8b") and not self.starts_soundly(head)
                    wanted = dataclasses.replace(self.layout, gzip=compressed)
                    with _decompressed(stream, wanted) as plain:
                        if layout := _codec_of(wanted).detect(plain):
                            return layout
            except UnreadableError:
                continue
            except OSError as error:
                raise InputError(f"Cannot read {storage.path(name)} ({error.strerror}).") from None
            except InputError as error:
                raise InputError(f"{storage.path(name)}: {error}") from None
        raise InputError(
            f"dataset.path: {storage.path(split.files[0])} is empty, damaged or not in the "
            f"{self.layout.format} format, and so are its neighbours. Check how they were written."
        )

    def scan_split(self, storage: Storage, split: Split, thorough: bool) -> Iterator[Findings]:
        content = self.layout.content

        def add(found: Findings, shard: int, record: Record | UnreadableError) -> None:
            if isinstance(record, UnreadableError):
                raise record
            label = record.label or 0
            if problem := label_problem(label):
                raise UnreadableError(problem)
            if isinstance(record.content, bytes):
                found.kinds[content.examine(io.BytesIO(record.content), thorough)] += 1
            else:
                found.kinds[content.kind_of_array(record.content)] += 1
            found.records.extend((shard, *record.place))
            found.top_label = max(found.top_label, label)

        def scan(shard: int) -> Findings:
            name = split.files[shard]
            found = Findings(size=int(split.sizes[shard]))
            try:
                with storage.open(name) as stream:
                    for number, record in enumerate(read(stream, self.layout)):
                        try:
                            add(found, shard, record)
                        except UnreadableError as error:
                            found.damaged.append(Damage(split.name, name, str(error), number))
            except OSError as error:
                found.damaged.append(Damage(split.name, name, describe_problem(error)))
            return found

        return ahead(scan, range(len(split.files)), whole_cores())

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        content, option = self.layout.content, self.layout.option
        suffix = f"{option.suffix}.gz" if self.layout.gzip else option.suffix

        def record(number: int) -> Record:
            sample = samples.get(number)
            label = sample.label if target.classes else None
            if option.decoded:
                decoded = content.decode(sample.content, target.channels)
                return Record(decoded, label, f"{number:09d}")
            encoded, ending = content.as_file(sample.content)
            return Record(encoded, label, f"{number:09d}.{ending}")

        def write_shard(span: range) -> int:
            name = f"{folder.name}-{span.start // target.shard_size:06d}{suffix}"
            write(folder / name, map(record, span), self.layout)
            return len(span)

        return ahead(write_shard, spans(samples.count, target.shard_size), whole_cores())


def read(stream: BinaryIO, layout: Layout) -> Iterator[Record | UnreadableError]:
    """An error stands for one record, or if it is the last item, maybe for all that are left."""
    try:
        with _decompressed(stream, layout) as plain:
            yield from _codec_of(layout).read(plain)
    except UnreadableError as error:
        yield UnreadableError(f"{error}, and nothing after it can be read")


def write(path: Path, records: Iterable[Record], layout: Layout) -> None:
    with (
        path.open("wb") as file,
        # With no name or time in the header, the same samples give the same bytes.
        gzip.GzipFile("", "wb", 6, file, mtime=0) if layout.gzip else file as target,
    ):
        _codec_of(layout).write(cast(BinaryIO, target), records)


def _codec_of(layout: Layout) -> ShardCodec:
    return cast(ShardCodec, layout.codec)


@contextmanager
def _decompressed(stream: BinaryIO, layout: Layout) -> Iterator[BinaryIO]:
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if layout.gzip else stream
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UnreadableError(f"it cannot be decompressed ({error})") from None
