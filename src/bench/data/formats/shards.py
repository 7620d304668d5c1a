"""Either shard format, compressed or not."""

import dataclasses
import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from bench.data.formats.record import Record, Sample
from bench.data.index import Layout
from bench.vision.images import UnreadableError


def detect(stream: BinaryIO, wanted: Layout) -> Layout | None:
    """What the content says, whatever the name does. None if there is no sound first record."""
    head = cast(Any, stream).peek(512)
    compressed = head.startswith(b"\x1f\x8b") and not _module(wanted).starts_soundly(head)
    wanted = dataclasses.replace(wanted, gzip=compressed)
    try:
        with _plain(stream, wanted) as plain:
            layout: Layout | None = _module(wanted).detect(plain, wanted)
    except UnreadableError:
        return None
    return layout


def read(stream: BinaryIO, layout: Layout) -> Iterator[Record | UnreadableError]:
    """An error stands for one record, or if it is the last item, maybe for all that are left."""
    try:
        with _plain(stream, layout) as plain:
            yield from _module(layout).read(plain, layout)
    except UnreadableError as error:
        yield UnreadableError(f"{error}, and nothing after it can be read")


def write(
    path: Path, samples: Iterable[Sample], layout: Layout, channels: int, labelled: bool
) -> None:
    with (
        path.open("wb") as file,
        # With no name or time in the header, the same samples give the same bytes.
        gzip.GzipFile("", "wb", 6, file, mtime=0) if layout.gzip else file as target,
    ):
        _module(layout).write(target, samples, layout.format, channels, labelled)


def suffix(layout: Layout) -> str:
    return (".tar" if layout.format == "webdataset" else ".tfrecord") + ".gz" * layout.gzip


@contextmanager
def _plain(stream: BinaryIO, layout: Layout) -> Iterator[BinaryIO]:
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if layout.gzip else stream
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UnreadableError(f"it cannot be decompressed ({error})") from None


def _module(layout: Layout) -> Any:
    # Only TFRecords need protobuf and CRC-32C installed.
    if layout.format == "webdataset":
        from bench.data.formats import webdataset

        return webdataset
    from bench.data.formats import tfrecord

    return tfrecord
