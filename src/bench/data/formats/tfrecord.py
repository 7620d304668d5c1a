"""TFRecord files of `tf.train.Example`, without TensorFlow."""

import functools
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import label_problem
from bench.data.formats.shards import LARGEST_RECORD, ShardCodec
from bench.data.index import Layout

# SageMaker Bencher's names come first, and are the ones written; then ImageNet's.
_IMAGE_KEYS, _LABEL_KEYS = ("image", "image/encoded"), ("label", "image/class/label")
_SHAPE_KEYS = (["height", "width", "depth"], ["image/height", "image/width", "image/channels"])


class TFRecord(ShardCodec):
    written_keys = (_IMAGE_KEYS[0], _LABEL_KEYS[0])

    def detect(self, stream: BinaryIO) -> Layout | None:
        wanted = self.layout
        examples = (_features(payload) for _, payload, sound in _frames(stream) if sound)
        features = next(examples, None)
        if features is None:
            return None
        image = _choose("image_key", wanted.image_key, _IMAGE_KEYS, features)
        if image is None:
            raise InputError(
                "The records have no image under a key that bench knows. Name it with "
                "dataset.image_key, and the label with dataset.label_key. Their keys: "
                f"{', '.join(sorted(features))}."
            )
        label = _choose("label_key", wanted.label_key, _LABEL_KEYS, features)
        known = {image, *(key for keys in _SHAPE_KEYS for key in keys)}
        numbers = [key for key in features if features[key].int64_list.value and key not in known]
        if label is None and numbers:
            raise InputError(
                "The records have no label under a key that bench knows. Name it with "
                f"dataset.label_key: {', '.join(sorted(numbers))}."
            )
        size = len(_first(features, image, "bytes_list"))
        for keys in (keys for keys in _SHAPE_KEYS if all(key in features for key in keys)):
            if math.prod(_first(features, key, "int64_list") for key in keys) == size:
                return Layout("tfrecord-raw", wanted.gzip, image, label, shape_keys=keys)
        if wanted.shape and math.prod(wanted.shape) == size:
            return Layout("tfrecord-raw", wanted.gzip, image, label, shape=wanted.shape)
        return Layout("tfrecord", wanted.gzip, image, label)

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        layout = self.layout
        decoded = layout.option.decoded
        for offset, payload, sound in _frames(stream):
            try:
                if not sound:
                    raise UnreadableError("its checksum is wrong")
                features = _features(payload)
                content = _first(features, layout.image_key, "bytes_list")
                label = None
                if layout.label_key:
                    label = _first(features, layout.label_key, "int64_list")
                    if problem := label_problem(label):
                        raise UnreadableError(problem)
                if decoded:
                    content = _as_array(content, features, layout)
                yield Record(content, label, "", (offset, len(payload) + 16, 0, 0))
            except UnreadableError as error:
                yield error

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        for record in records:
            example = _example_type()()
            features = example.features.feature
            features["image"].bytes_list.value.append(bytes(record.content))
            if self.layout.option.decoded:
                for key, length in zip(_SHAPE_KEYS[0], record.content.shape, strict=True):
                    features[key].int64_list.value.append(length)
            if record.label is not None:
                features["label"].int64_list.value.append(record.label)
            payload = example.SerializeToString(deterministic=True)
            length = struct.pack("<Q", len(payload))
            file.write(b"".join((length, _checksum(length), payload, _checksum(payload))))

    def starts_soundly(self, head: bytes) -> bool:
        return head[8:12] == _checksum(head[:8])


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


def _choose(setting: str, named: str | None, usual: tuple[str, ...], features: Any) -> str | None:
    if named and named not in features:
        hint = choices_hint(named, features)
        raise InputError(f"dataset.{setting}={named} is not in the records. {hint}")
    return named or next((key for key in usual if key in features), None)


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
        which = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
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
