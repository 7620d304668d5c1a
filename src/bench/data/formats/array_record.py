"""ArrayRecord files of `tf.train.Example`, as TFDS writes them and Grain reads them."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import Examined
from bench.data.formats.tfrecord import TFRecord, as_example

# One record to a group, for reading in any order. Images are compressed already.
_WRITER_OPTIONS = "group_size:1,uncompressed"


class ArrayRecord(TFRecord):
    def frames(self, stream: BinaryIO) -> Iterator[tuple[int, bytes, bool]]:
        # The library reads only from a path, and would bypass a data source that is no folder.
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.flush()
            try:
                with closing(ArrayRecordReader(copy.name, "max_parallelism:0")) as reader:
                    for _ in range(reader.num_records()):
                        yield 0, reader.read(), True
            except RuntimeError as error:
                raise UnreadableError(str(error).partition(";")[0]) from None

    def detect(self, stream: BinaryIO) -> Examined | None:
        if seen := super().detect(stream):
            seen.layout = dataclasses.replace(seen.layout, format=self.layout.format)
        return seen

    def write_file(self, path: Path, records: Iterable[Record], classes: list[str]) -> None:
        writer = ArrayRecordWriter(str(path), _WRITER_OPTIONS)
        try:
            for record in records:
                writer.write(as_example(record))
        finally:
            writer.close()
