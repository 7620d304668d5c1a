"""WebDataset: tar files in which neighbours that share a name up to its first dot are a sample."""

import io
import itertools
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

from bench.core.errors import InputError, choices_hint
from bench.core.formats import Record, UnreadableError
from bench.data.formats.codec import label_problem
from bench.data.formats.shards import LARGEST_RECORD, ShardCodec
from bench.data.index import Layout
from bench.data.storage import is_litter


class _Member(NamedTuple):
    key: str
    ending: str
    offset: int
    content: bytes


class WebDataset(ShardCodec):
    written_keys = (None, "cls")

    @property
    def _endings(self) -> list[str]:
        """Without an `image_key`, the content is whichever member has a file ending of its kind."""
        if self.layout.image_key:
            return [self.layout.image_key]
        return [suffix[1:] for suffix in self.layout.content.suffixes]

    def detect(self, stream: BinaryIO) -> Layout | None:
        wanted = self.layout
        first = next(_samples(stream), None)
        if first is None:
            return None
        named = {"image_key": wanted.image_key, "label_key": wanted.label_key}
        for setting, ending in named.items():
            if ending and ending.lower() not in first:
                hint = choices_hint(ending, first)
                raise InputError(f"dataset.{setting}={ending} is not in the samples. {hint}")
        if not wanted.image_key and not first.keys() & set(self._endings):
            raise InputError(
                "The samples have no member with an image's ending. Name it with "
                f"dataset.image_key: {', '.join(sorted(first))}."
            )
        label = wanted.label_key or ("cls" if "cls" in first else None)
        image = wanted.image_key
        return Layout(wanted.format, wanted.gzip, image and image.lower(), label and label.lower())

    def read(self, stream: BinaryIO) -> Iterator[Record | UnreadableError]:
        endings, label_key = self._endings, self.layout.label_key
        for members in _samples(stream):
            main = next((members[ending] for ending in endings if ending in members), None)
            key = next(iter(members.values())).key
            if main is None:
                yield UnreadableError(f"the sample {key} has no image")
            elif label_key is None:
                yield Record(main.content, None, "", (main.offset, len(main.content), 0, 0))
            elif (label := members.get(label_key)) is None or not _is_number(label.content):
                yield UnreadableError(f"the sample {key} has no whole number in .{label_key}")
            elif problem := label_problem(int(label.content)):
                yield UnreadableError(problem)
            else:
                place = (main.offset, len(main.content), label.offset, len(label.content))
                yield Record(main.content, int(label.content), "", place)

    def write(self, file: BinaryIO, records: Iterable[Record]) -> None:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for record in records:
                members = {record.name: record.content}
                if record.label is not None:
                    members[f"{record.name.partition('.')[0]}.cls"] = b"%d" % record.label
                for name, content in members.items():
                    header = tarfile.TarInfo(name)
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))

    def starts_soundly(self, head: bytes) -> bool:
        return head[257:262] == b"ustar"


def _is_number(text: bytes) -> bool:
    return len(text) < 20 and text.strip().isdigit()


def _samples(stream: BinaryIO) -> Iterator[dict[str, _Member]]:
    for _, members in itertools.groupby(_members(stream), lambda member: member.key):
        yield {member.ending: member for member in members}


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
                yield _Member(folder + slash + stem, ending.lower(), header.offset_data, content)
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
