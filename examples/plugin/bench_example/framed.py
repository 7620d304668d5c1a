"""`dataset.format=framed`: each record is a label, a length, and that many bytes of a file."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from bench.plugins import Record, ShardCodec, UnreadableError

_HEADER = struct.Struct("<4siI")
_MAGIC = b"FRMD"
_NO_LABEL = -1


class Framed(ShardCodec):
    def read(self, stream: BinaryIO) -> Iterator[Record]:
        while header := stream.read(_HEADER.size):
            if len(header) < _HEADER.size or not header.startswith(_MAGIC):
                raise UnreadableError("it does not start with a header")
            _, label, size = _HEADER.unpack(header)
            content = stream.read(size)
            if len(content) < size:
                raise UnreadableError("the file ends in the middle of it")
            yield Record(content, None if label == _NO_LABEL else label)

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        for record in records:
            label = _NO_LABEL if record.label is None else record.label
            file.write(_HEADER.pack(_MAGIC, label, len(record.content)))
            file.write(record.content)
