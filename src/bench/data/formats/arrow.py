"""Parquet and Arrow files with a column of images, as Hugging Face's datasets are stored."""

import contextlib
import io
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Record, UnreadableError, UnusableError
from bench.data.formats.codec import Examined, NoSamplesError
from bench.data.formats.shards import SAMPLES_TRIED, WITHOUT_LABELS, ShardCodec
from bench.data.index import Layout
from bench.data.labels import usual_label_key
from bench.data.splits import UnclearLayoutError, some_of
from bench.data.work import batched

_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp", "pixel_values")
# As Hugging Face writes images.
_ROWS_IN_GROUP = 100
_IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_BUFFER = 1 << 18
# A shard from a pipe is kept in RAM up to this size, and beyond it in a temporary file.
_MOST_SPOOLED = 64 << 20
_FILE_MAGIC = b"ARROW1"


class _Table(ShardCodec):
    written_keys = ("image", "label")

    def open(self, stream: BinaryIO, columns: list[str] | None) -> Iterator[Any]:
        """Yield the schema, and then record batches that have at least these columns."""
        raise NotImplementedError

    def writer(self, file: BinaryIO, schema: Any) -> Any:
        raise NotImplementedError

    def detect(self, stream: BinaryIO) -> Examined | None:
        with naming_damage():
            return self._detect(stream)

    def _detect(self, stream: BinaryIO) -> Examined | None:
        batches = self.open(stream, None)
        schema = next(batches)
        first = next((batch for batch in batches if batch.num_rows), None)
        if first is None:
            return None
        first = first.slice(0, SAMPLES_TRIED)
        features = _features(schema)
        image = self._image_key(first)
        label = None if self.layout.label_key == "" else self._label_key(schema, features)
        layout = Layout(self.layout.format, self.layout.gzip, image, label)
        seen = self.examined(layout, first[label].to_pylist() if label else ())
        if not seen.has_text_labels:
            seen.classes = _class_names(schema, label)
        if "split" in schema.names:
            seen.notes.append("The column `split` is not used: a row's split is that of its file.")
        return seen

    def _image_key(self, batch: Any) -> str:
        names, content = batch.schema.names, self.layout.content
        if (named := self.layout.image_key) and named not in names:
            raise InputError(
                f"dataset.image_key={named} is no column. {choices_hint(named, names)}"
            )
        found = []
        for name in [named] if named else names:
            for stored in filter(None, _files_in(batch[name]) or ()):
                with contextlib.suppress(UnreadableError):
                    content.examine(io.BytesIO(stored), False, {})
                    found.append(name)
                    break
        usual = [name for name in found if name.lower() in _IMAGE_COLUMNS]
        if len(found) == 1 or len(usual) == 1:
            return str((usual or found)[0])
        if found:
            raise UnclearLayoutError(
                f"It has several columns of {content.name}. Choose one with dataset.image_key: "
                f"{', '.join(found)}."
            )
        raise NoSamplesError(
            f"No column holds {content.name} as the bytes of their files, and paths, addresses or "
            f"arrays of pixels cannot be read. Its columns: {some_of(names, 8)}. A script or "
            "loader=custom can read any files as they are."
        )

    def _label_key(self, schema: Any, features: dict[Any, dict[str, Any]]) -> str | None:
        usable = [field.name for field in schema if _can_be_label(field.type)]
        if named := self.layout.label_key:
            if named not in schema.names:
                hint = choices_hint(named, schema.names)
                raise InputError(f"dataset.label_key={named} is no column. {hint}")
            if named not in usable:
                raise InputError(
                    f"dataset.label_key={named} is not one whole number or text in each row, so it "
                    f"is no class. {WITHOUT_LABELS}"
                )
            return named
        declared = [name for name in usable if features.get(name, {}).get("_type") == "ClassLabel"]
        return usual_label_key(declared) or next(iter(declared), None) or usual_label_key(usable)

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        with naming_damage():
            yield from self._read(stream)

    def _read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        image_key, label_key = str(self.layout.image_key), self.layout.label_key
        batches = self.open(stream, [image_key, label_key] if label_key else [image_key])
        schema = next(batches)
        names, self.classes_read = schema.names, _class_names(schema, label_key)
        if image_key not in names:
            raise UnreadableError(f"it has no column {image_key}")
        for batch in batches:
            for start in range(0, batch.num_rows, _ROWS_IN_GROUP):
                rows = batch.slice(start, _ROWS_IN_GROUP)
                images = _files_in(rows[image_key]) or [None] * rows.num_rows
                labels = rows[label_key].to_pylist() if label_key in names else [None] * len(images)
                for image, label in zip(images, labels, strict=True):
                    if image is None:
                        yield UnusableError(f"its column {image_key} is empty")
                    else:
                        yield Record(image, label)

    def write_shard(self, file: BinaryIO, records: Iterable[Record], classes: list[str]) -> None:
        """With the description by which Hugging Face's library knows images and classes."""
        fields = [("image", _IMAGE_TYPE)]
        features: dict[str, Any] = {"image": {"_type": "Image"}}
        if classes:
            fields.append(("label", pa.int64()))
            features["label"] = {"names": classes, "_type": "ClassLabel"}
        schema = pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})
        with self.writer(file, schema) as writer:
            for group in batched(records, _ROWS_IN_GROUP):
                columns: list[Any] = [[{"bytes": r.content, "path": r.name} for r in group]]
                if classes:
                    columns.append([-1 if r.label is None else r.label for r in group])
                writer.write_batch(pa.record_batch(columns, schema))


class Parquet(_Table):
    def open(self, stream: BinaryIO, columns: list[str] | None) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            source: Any = stream
            if not stream.seekable():  # what says where the rows lie comes last
                source = stack.enter_context(tempfile.SpooledTemporaryFile(_MOST_SPOOLED))
                shutil.copyfileobj(stream, source)
            file = pq.ParquetFile(source, buffer_size=_BUFFER, pre_buffer=False)
            schema = file.schema_arrow
            yield schema
            if columns:
                columns = [name for name in columns if name in schema.names]
            # pyarrow's own threads would take cores that loader.workers does not give it.
            yield from file.iter_batches(SAMPLES_TRIED, columns=columns, use_threads=False)

    def writer(self, file: BinaryIO, schema: Any) -> Any:
        # Images are compressed already, and each differs from the others.
        return pq.ParquetWriter(
            file, schema, compression="none", use_dictionary=False, write_statistics=False
        )


class Arrow(_Table):
    def open(self, stream: BinaryIO, columns: list[str] | None) -> Iterator[Any]:
        # Arrow's file format is its stream format between a magic word and an index.
        is_file = stream.peek(8).startswith(_FILE_MAGIC)  # type: ignore[attr-defined]
        if is_file:
            stream.read(8)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        reader = pa.ipc.open_stream(stream, options=options)
        yield from itertools.chain([reader.schema], map(_validated, reader))

    def writer(self, file: BinaryIO, schema: Any) -> Any:
        return pa.ipc.new_stream(file, schema)


@contextlib.contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, MemoryError) as error:
        if isinstance(error, OSError) and error.errno:  # the storage's fault, and not the file's
            raise
        problem = str(error).partition("\n")[0].rstrip(". ")
        raise UnreadableError(problem or "it gives an impossible size") from None


def _validated(batch: Any) -> Any:
    """A stream has no checksums, and a damaged offset would be followed out of its buffer."""
    batch.validate(full=True)
    return batch


def _files_in(column: Any) -> list[bytes | None] | None:
    """The values of a column of bytes, or of `{bytes, path}`. None for any other column."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        column = column.flatten()[column.type.get_field_index("bytes")]
    is_bytes = str(column.type) in ("binary", "large_binary", "binary_view")
    return column.to_pylist() if is_bytes else None


def _can_be_label(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    is_text = str(kind) in ("string", "large_string", "string_view")
    return bool(is_text or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def _class_names(schema: Any, label_key: str | None) -> list[str] | None:
    names = _features(schema).get(label_key, {}).get("names")
    return list(map(str, names)) if isinstance(names, list) else None


def _features(schema: Any) -> dict[Any, dict[str, Any]]:
    """What Hugging Face's library has noted of each column."""
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
        found = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: value for name, value in found.items() if isinstance(value, dict)}
    return {}
