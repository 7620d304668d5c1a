"""LitData's chunks, of samples that are an image file's bytes and a label, which is -1 if none.

A chunk holds the number of its samples, their offsets, and then each as the sizes of its two parts
and the parts. Numbers are little-endian.
"""

import itertools
import json
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import Samples, Target
from bench.data.formats.shards import LARGEST_RECORD, ShardCodec

INDEX = "index.json"


class LitData(ShardCodec):
    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        (count,) = struct.unpack("<I", _exactly(stream, 4))
        offsets = struct.unpack(f"<{count + 1}I", _exactly(stream, 4 * (count + 1)))
        for start, end in itertools.pairwise(offsets):
            size, label_size = struct.unpack("<II", _exactly(stream, 8))
            if label_size != 8 or size + 16 != end - start:
                raise UnreadableError("it is not a file's bytes and a label")
            content = _exactly(stream, size)
            (label,) = struct.unpack("<q", _exactly(stream, 8))
            yield Record(content, None if label < 0 else label, "", (start, end - start, 0, 0))

    def write_file(self, path: Path, records: Iterable[Record], classes: list[str]) -> None:
        """With an index of this chunk alone beside it."""
        from litdata.streaming.writer import BinaryWriter

        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            writer = BinaryWriter(folder, chunk_size=2**31)
            for number, record in enumerate(records):
                writer.add_item(
                    number, (record.content, -1 if record.label is None else record.label)
                )
            (chunk,) = writer.done()
            Path(chunk).rename(path)
            (index,) = Path(folder).glob(f"*{INDEX}")
            index.rename(f"{path}.{INDEX}")

    def write_split(self, folder: Path, samples: Samples, target: Target) -> Iterator[int]:
        yield from super().write_split(folder, samples, target)
        chunks = []
        for path in sorted(folder.glob(f"*.{INDEX}")):
            index = json.loads(path.read_bytes())
            chunks.append(index["chunks"][0] | {"filename": path.name.removesuffix(f".{INDEX}")})
            path.unlink()
        config = index["config"] | {"chunk_size": target.shard_size}
        (folder / INDEX).write_text(json.dumps({"chunks": chunks, "config": config}))


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if size > LARGEST_RECORD or len(content := stream.read(size)) < size:
        raise UnreadableError("the file ends in the middle of it")
    return content
