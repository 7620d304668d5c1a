"""WebDataset: tar files in which neighbours that share a name up to its first dot are a sample."""

import collections
import contextlib
import functools
import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Record, UnreadableError, UnusableError
from bench.data.formats.codec import Examined, NoSamplesError
from bench.data.formats.shards import (
    LARGEST_RECORD,
    SAMPLES_TRIED,
    WITHOUT_LABELS,
    ShardCodec,
    until_damage,
)
from bench.data.index import Layout
from bench.data.labels import json_value, label_keys_in, parsed_json, usual_label_key
from bench.data.splits import some_of, split_called
from bench.data.storage import is_litter

_LABEL_ENDINGS = ("cls", "cls2", "class", "label", "json")
# Of a shard's samples that lack an image or a label, so many are kept in mind.
_MOST_REMEMBERED = 100_000
_KEY_RULE = "a sample's key ends at the first dot of a member's name"


class _Member(NamedTuple):
    name: str
    key: str
    ending: str
    offset: int
    content: bytes


# A sample's members, by their endings.
_Sample = dict[str, _Member]


def label_in(member: bytes, label_key: str) -> Any:
    """As it is stored in that member, or with a key such as json:label in its JSON."""
    key = label_key.partition(":")[2]
    return json_value(parsed_json(member), key) if key else member


class WebDataset(ShardCodec):
    written_keys = (None, "cls")

    @functools.cached_property
    def _endings(self) -> list[str]:
        """Without an `image_key`, the content is whichever member has a file ending of its kind."""
        if self.layout.image_key:
            return [self.layout.image_key.lower()]
        return [suffix[1:] for suffix in self.layout.content.suffixes]

    def detect(self, stream: BinaryIO) -> Examined | None:
        every = until_damage(_samples(stream))
        samples = list(itertools.islice(every, SAMPLES_TRIED))
        if not samples:
            return None
        counts = collections.Counter(ending for sample in samples for ending in sample)
        if counts.keys() == {"cls"}:  # the images may all come later
            order = _OrderCheck(None)
            for sample in itertools.chain(samples, every):
                order.add(sample, self._image_of(sample))
        image = self._image_key(samples, counts)
        label = None if self.layout.label_key == "" else self._label_key(samples, counts)
        layout = Layout(self.layout.format, self.layout.gzip, image, label)
        labels = []
        for sample in samples:
            if label and (member := sample.get(label.partition(":")[0])):
                with contextlib.suppress(UnreadableError):
                    labels.append(label_in(member.content, label))
        return self.examined(layout, labels)

    def _image_key(self, samples: list[_Sample], counts: collections.Counter[str]) -> str | None:
        if named := self.layout.image_key:
            if named.lower() not in counts:
                hint = choices_hint(named, counts)
                raise InputError(f"dataset.image_key={named} is not in the samples. {hint}")
            return named.lower()
        if counts.keys() & set(self._endings):
            return None
        dotted = [e for e in counts if e.endswith(self.layout.content.suffixes)]
        if not dotted:
            raise NoSamplesError(
                "The samples have no member with an image's ending. Unpack it if it is an archive "
                f"of archives, or name the ending with dataset.image_key: {some_of(counts, 8)}."
            )
        # A double ending, such as input.jpg, is in every sample.
        shared = [ending for ending in dotted if counts[ending] > max(1, len(samples) / 2)]
        if len(shared) == 1 == len(dotted):
            return shared[0]
        member = next(sample[dotted[0]] for sample in samples if dotted[0] in sample)
        if len(shared) == len(dotted) <= 8 and not any(e[0].isdigit() for e in shared):
            raise InputError(
                f"The samples have several images, such as {member.name}. Choose one with "
                f"dataset.image_key: {', '.join(shared)}."
            )
        raise InputError(
            f"The member {member.name} has the key {member.key!r} and the ending "
            f"{member.ending!r}, since {_KEY_RULE}. Write the tar again with no other dot in the "
            "names, or unpack it."
        )

    def _label_key(self, samples: list[_Sample], counts: collections.Counter[str]) -> str | None:
        named = self.layout.label_key
        contents = []
        for member in (sample["json"] for sample in samples if "json" in sample):
            with contextlib.suppress(UnreadableError):
                contents.append(parsed_json(member.content))
        in_json = list(dict.fromkeys(key for found in contents for key in label_keys_in(found)))
        if named and named.lower() != "json":
            if named.lower() in counts:
                return named.lower()
            key = named.removeprefix("json:").removeprefix("json.")
            if any(isinstance(json_value(found, key), (int, str)) for found in contents):
                return f"json:{key}"
            hint = choices_hint(named, [*counts, *(f"json:{key}" for key in in_json)])
            raise InputError(f"dataset.label_key={named} is not in the samples. {hint}")
        for wanted in () if named else _LABEL_ENDINGS[:-1]:
            found = [e for e in counts if e.rpartition(".")[2] == wanted]
            if wanted in counts or (len(found) == 1 and counts[found[0]] > 1):
                return wanted if wanted in counts else found[0]
        if usual := usual_label_key(in_json):
            return f"json:{usual}"
        if named and contents and all(isinstance(found, int) for found in contents):
            return "json"
        if named:
            keys = some_of((f"json:{key}" for key in in_json), 8) or "there are none"
            raise InputError(
                f"dataset.label_key={named} needs the key within the JSON: {keys}. {WITHOUT_LABELS}"
            )
        return None

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        label_key, order = self.layout.label_key, _OrderCheck(self.layout.label_key)
        ending = label_key.partition(":")[0] if label_key else None
        for members in _samples(stream):
            main = self._image_of(members)
            order.add(members, main)
            label = members.get(ending) if ending else None
            if main is None:
                if error := self._why_no_image(members, label):
                    yield error
            elif label is None or not label_key:
                yield Record(main.content, None, "", (main.offset, len(main.content), 0, 0))
            else:
                place = (main.offset, len(main.content), label.offset, len(label.content))
                try:
                    yield Record(main.content, label_in(label.content, label_key), "", place)
                except UnreadableError:
                    yield UnreadableError(f"{label.name} is not valid JSON")

    def _image_of(self, members: _Sample) -> _Member | None:
        return next((members[ending] for ending in self._endings if ending in members), None)

    def _why_no_image(self, members: _Sample, label: _Member | None) -> UnreadableError | None:
        """None for a member that is no sample, such as a README."""
        for member in members.values():
            if member.ending.endswith(tuple(f".{ending}" for ending in self._endings)):
                return UnusableError(
                    f"the member {member.name} has the ending {member.ending!r}, since {_KEY_RULE}"
                )
        first = next(iter(members.values()))
        is_image = f".{first.ending}".endswith(self.layout.content.suffixes)
        if len(members) == 1 and not is_image and (label is None or first.ending == "json"):
            return None
        endings = ", ".join(members)
        return UnreadableError(f"the sample {first.key} has no image, only {endings}")

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for record in records:
                members = {record.name: record.content}
                if record.label is not None:
                    members[f"{record.name.partition('.')[0]}.cls"] = str(record.label).encode()
                for name, content in members.items():
                    header = tarfile.TarInfo(name)
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))

    def starts_soundly(self, head: bytes) -> bool:
        return head[257:262] == b"ustar"


class _OrderCheck:
    """Refuses a tar whose members are not in the order of a WebDataset."""

    def __init__(self, label_key: str | None) -> None:
        self._label_endings: tuple[str, ...] = _LABEL_ENDINGS if label_key is None else ()
        if label_key:
            self._label_endings = (label_key.partition(":")[0],)
        # By key, an image that came without its label, or a label that came without its image.
        self._alone: dict[str, tuple[bool, str]] = {}
        self._folder = ""
        self._split_folders: dict[str, str] = {}

    def add(self, members: _Sample, image: _Member | None) -> None:
        label = next((members[e] for e in self._label_endings if e in members), None)
        member = image or label
        if member is None or (image and label):
            return
        was_image, name = self._alone.get(member.key, (bool(image), ""))
        if was_image != bool(image):
            raise InputError(
                f"Its members are scattered: {member.name} does not lie beside {name}, and a "
                "sample's members must be neighbours. Write it again with `tar --sort=name`. "
                f"{WITHOUT_LABELS}"
            )
        if self._label_endings and len(self._alone) < _MOST_REMEMBERED:
            self._alone[member.key] = bool(image), member.name
        if image and (folder := image.key.rpartition("/")[0]) != self._folder:
            self._enter(folder)

    def _enter(self, folder: str) -> None:
        self._folder = folder
        if split := next(filter(None, map(split_called, folder.split("/"))), None):
            self._split_folders.setdefault(split, folder)
        if len(self._split_folders) > 1:
            raise InputError(
                f"It is an archive of several splits ({some_of(self._split_folders.values())}), "
                "which as a shard would all be trained on. Unpack it, and give that folder."
            )


def _samples(stream: BinaryIO) -> Iterator[_Sample]:
    for _, members in itertools.groupby(_members(stream), lambda member: member.key):
        sample: _Sample = {}
        for member in members:
            if sample.setdefault(member.ending, member) is not member:
                raise InputError(
                    f"The member {member.name} is repeated. Neighbours with the same key are one "
                    "sample, so all but one would be lost. Write the tar again with a name of its "
                    "own for each sample."
                )
        yield sample


def _members(stream: BinaryIO) -> Iterator[_Member]:
    try:
        with tarfile.TarFile(fileobj=_ForwardSeeking(stream), tarinfo=_StrictHeader) as archive:
            while header := archive.next():
                vars(archive)["members"].clear()  # it would keep every header
                folder, slash, name = header.name.rpartition("/")
                stem, _, ending = name.partition(".")
                litter = any(is_litter(part) for part in header.name.split("/") if part != ".")
                if not header.isreg() or not ending or litter:
                    continue
                if not 0 <= header.size <= LARGEST_RECORD:
                    raise UnreadableError(f"it is longer than the limit of {LARGEST_RECORD} bytes")
                content = archive.fileobj.read(header.size)
                if len(content) < header.size:
                    raise UnreadableError("the file ends in the middle of it")
                key = folder + slash + stem
                yield _Member(header.name, key, ending.lower(), header.offset_data, content)
    except tarfile.TarError as error:
        raise UnreadableError(str(error)) from None


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end."""

    @classmethod
    def fromtarfile(cls, tarfile_: Any) -> Any:
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:
            if type(error).__name__ != "EOFHeaderError":
                raise UnreadableError(f"the tar file breaks off ({error})") from None
            while rest := tarfile_.fileobj.read(1 << 16):
                if rest.strip(b"\0"):
                    raise UnreadableError("the tar file goes on after its end mark") from None
            raise


class _ForwardSeeking(io.BufferedIOBase):
    """Lets tarfile skip ahead in a pipe. Its own stream mode copies every byte several times."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._position = stream, 0

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= LARGEST_RECORD:
            raise UnreadableError("a tar header gives an impossible size")
        content = self._stream.read(size)
        self._position += len(content)
        return content

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        while self._position < offset and self.read(min(offset - self._position, 1 << 20)):
            pass
        return self._position
