"""TFRecord files of `tf.train.Example`, without TensorFlow."""

import functools
import itertools
import math
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import Examined, NoSamplesError
from bench.data.formats.shards import (
    LARGEST_RECORD,
    SAMPLES_TRIED,
    WITHOUT_LABELS,
    ShardCodec,
    until_damage,
)
from bench.data.index import Layout
from bench.data.labels import usual_label_key
from bench.data.splits import UnclearLayoutError

# SageMaker Bencher's names come first, and are the ones written; then ImageNet's.
_IMAGE_KEYS, _LABEL_KEYS = ("image", "image/encoded"), ("label", "image/class/label")
_SHAPE_KEYS = (["height", "width", "depth"], ["image/height", "image/width", "image/channels"])
# Whole numbers that are not the image's class: its size, its ID, or the labels of its boxes.
_NO_LABEL = re.compile(
    r"(^|[/_])(height|width|depth|channels|id|index|size|shape|objects?|bbox)(/|$)"
)


class TFRecord(ShardCodec):
    written_keys = (_IMAGE_KEYS[0], _LABEL_KEYS[0])

    def frames(self, stream: BinaryIO) -> Iterator[tuple[int, bytes, bool]]:
        """Each record's offset and bytes, and whether its checksum is right."""
        return _frames(stream)

    def detect(self, stream: BinaryIO) -> Examined | None:
        wanted = self.layout
        payloads = (payload for _, payload, sound in self.frames(stream) if sound)
        examples = list(until_damage(map(_features, itertools.islice(payloads, SAMPLES_TRIED))))
        if not examples:
            return None
        keys = {key for features in examples for key in features}
        image = _choose("image_key", wanted.image_key, _IMAGE_KEYS, keys)
        if image is None:
            raise NoSamplesError(
                "The records have no image under a key that bench knows. Name it with "
                "dataset.image_key, and the label with dataset.label_key. Their keys: "
                f"{', '.join(sorted(keys))}."
            )
        label = (
            None
            if wanted.label_key == ""
            else _label_key(wanted.label_key, keys - {image}, examples)
        )
        features = next(features for features in examples if image in features)
        size = len(_first(features, image, "bytes_list"))
        layout = Layout("tfrecord", wanted.gzip, image, label)
        if wanted.shape and math.prod(wanted.shape) == size:
            layout = Layout("tfrecord-raw", wanted.gzip, image, label, shape=wanted.shape)
        for sides in (sides for sides in _SHAPE_KEYS if all(key in features for key in sides)):
            if math.prod(_first(features, key, "int64_list") for key in sides) == size:
                layout = Layout("tfrecord-raw", wanted.gzip, image, label, shape_keys=sides)
        seen = self.examined(layout, (_label(features, label) for features in examples))
        # The libraries' own readers take only whole numbers.
        seen.has_text_labels |= any(isinstance(_label(f, label), bytes) for f in examples)
        return seen

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        for offset, payload, sound in self.frames(stream):
            try:
                if not sound:
                    raise UnreadableError("its checksum is wrong")
                content, label = parse_example(payload, self.layout)
                yield Record(content, label, "", (offset, len(payload) + 16, 0, 0))
            except UnreadableError as error:
                yield error

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        for record in records:
            payload = as_example(record)
            length = struct.pack("<Q", len(payload))
            file.write(b"".join((length, _checksum(length), payload, _checksum(payload))))

    def starts_soundly(self, head: bytes) -> bool:
        return head[8:12] == _checksum(head[:8])


def parse_example(payload: bytes, layout: Layout) -> tuple[Any, Any]:
    """Its content, and its label as it is stored."""
    features = _features(payload)
    content = _first(features, layout.image_key, "bytes_list")
    if layout.shape or layout.shape_keys:
        content = _as_array(content, features, layout)
    return content, _label(features, layout.label_key)


def as_example(record: Record) -> bytes:
    example = _example_type()()
    features = example.features.feature
    features["image"].bytes_list.value.append(bytes(record.content))
    if isinstance(record.content, np.ndarray):
        for key, length in zip(_SHAPE_KEYS[0], record.content.shape, strict=True):
            features[key].int64_list.value.append(length)
    if record.label is not None:
        features["label"].int64_list.value.append(record.label)
    payload: bytes = example.SerializeToString(deterministic=True)
    return payload


def _frames(stream: BinaryIO) -> Iterator[tuple[int, bytes, bool]]:
    offset = 0
    while head := stream.read(12):
        length = int.from_bytes(head[:8], "little")
        if len(head) < 12:
            raise UnreadableError("the file ends in the middle of it")
        if head[8:12] != _checksum(head[:8]):
            raise UnreadableError("the checksum of its length is wrong")
        if length > LARGEST_RECORD:
            raise UnreadableError(f"it is longer than the limit of {LARGEST_RECORD} bytes")
        payload, checksum = stream.read(length), stream.read(4)
        if len(checksum) < 4:
            raise UnreadableError("the file ends in the middle of it")
        yield offset, payload, checksum == _checksum(payload)
        offset += length + 16


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _as_array(content: bytes, features: Any, layout: Layout) -> np.ndarray:
    shape = [_first(features, key, "int64_list") for key in layout.shape_keys or ()]
    if layout.shape:
        shape = [*layout.shape[1:], layout.shape[0]]
    if min(shape) < 1 or shape[2] > 4 or math.prod(shape) != len(content):
        raise UnreadableError(f"its {len(content)} bytes are not an image of shape {shape}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _first(features: Any, key: str | None, kind: str) -> Any:
    values: Any = getattr(features[key], kind).value if key in features else ()
    if len(values) != 1:
        raise UnreadableError(f"its feature {key!r} is not one value of a {kind}")
    return values[0]


def _values(features: Any, key: str | None) -> Any:
    if not key or key not in features:
        return ()
    return features[key].int64_list.value or features[key].bytes_list.value


def _label(features: Any, key: str | None) -> Any:
    """A whole number or text. None unless there is exactly one."""
    values = _values(features, key)
    return values[0] if len(values) == 1 else None


def _label_key(named: str | None, keys: set[str], examples: list[Any]) -> str | None:
    """A list, such as the classes of an image's boxes, is no label."""
    single = [k for k in sorted(keys) if max(len(_values(f, k)) for f in examples) == 1]
    if named and _choose("label_key", named, (), keys) not in single:
        raise InputError(
            f"dataset.label_key={named} is not one whole number or text in each record, so it is "
            f"no class. {WITHOUT_LABELS}"
        )
    if label := _choose("label_key", named, _LABEL_KEYS, single) or usual_label_key(single):
        return label
    numbers = [key for key in single if isinstance(_label(examples[0], key), int)]
    if numbers := [key for key in numbers if not _NO_LABEL.search(key)]:
        raise UnclearLayoutError(
            "The records have no label under a key that bench knows. Name it with "
            f"dataset.label_key: {', '.join(numbers)}. {WITHOUT_LABELS}"
        )
    return None


def _choose(
    setting: str, named: str | None, usual: tuple[str, ...], keys: Collection[str]
) -> str | None:
    if named and named not in keys:
        hint = choices_hint(named, keys)
        raise InputError(f"dataset.{setting}={named} is not in the records. {hint}")
    return named or next((key for key in usual if key in keys), None)


def _features(payload: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _example_type().FromString(payload).features.feature
    except DecodeError:
        raise UnreadableError("it is not a tf.train.Example") from None


@functools.cache
def _example_type() -> Any:
    """The message, in a pool of its own so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, many: bool = False) -> None:
        label = kinds.LABEL_REPEATED if many else kinds.LABEL_OPTIONAL
        which: dict[str, int | str] = {"type": kind}
        if isinstance(kind, str):  # protobuf before 4.25 does not work the type out
            which = {"type": kinds.TYPE_MESSAGE, "type_name": kind}
        message.field.add(name=name, number=number, label=label, **which)

    add(file.message_type.add(name="Bytes"), "value", 1, kinds.TYPE_BYTES, many=True)
    add(file.message_type.add(name="Integers"), "value", 1, kinds.TYPE_INT64, many=True)
    feature = file.message_type.add(name="Feature")
    add(feature, "bytes_list", 1, ".Bytes")
    add(feature, "int64_list", 3, ".Integers")
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    add(entry, "key", 1, kinds.TYPE_STRING)
    add(entry, "value", 2, ".Feature")
    add(features, "feature", 1, ".Features.FeatureEntry", many=True)
    add(file.message_type.add(name="Example"), "features", 1, ".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
