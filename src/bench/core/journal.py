"""The journal: one JSON object a line, from a versioned header to an end record.

docs/formats.md describes the events. A reader passes over kinds and fields that it does not know.
"""

import contextlib
import itertools
import json
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from bench.core.files import check_format
from bench.core.secrets import Hider
from bench.core.spec import TrialSpec

JOURNAL_FORMAT = 1
LONGEST_LINE = 10**8
_OF_NUMBERS = ("system", "steps", "metrics", "record", "trace")
_ENDINGS = ("finished", "failed", "skipped", "interrupted")
_SEAL = re.compile(rb',"crc":(\d{1,10})\}\r?\n')

Event = dict[str, Any]
Status = Literal["finished", "failed", "skipped", "interrupted", "pending"]
UNFINISHED = {"interrupted", "pending"}


class DamagedJournalError(Exception):
    """A line other than the last cannot be read."""


def encode(kind: str, **fields: Any) -> bytes:
    event = {"event": kind, "time": round(time.time(), 4), **fields}
    return json.dumps(event, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def without_secrets(kind: str, fields: Event, hider: Hider) -> Event:
    return fields if kind in _OF_NUMBERS else dict(hider.content(fields))


class Seals:
    """Ends each line with a checksum of all so far, so that no digit or line is lost unseen."""

    def __init__(self, crc: int = 0) -> None:
        self._crc = crc

    def line(self, kind: str, **fields: Any) -> bytes:
        body = encode(kind, **fields).removesuffix(b"}\n")
        self._crc = zlib.crc32(body, self._crc)
        return b'%s,"crc":%d}\n' % (body, self._crc)


class JournalWriter:
    """Appends whole lines. One process writes a journal at a time."""

    def __init__(self, path: Path, spec: TrialSpec) -> None:
        before = JournalReader(path)
        with contextlib.suppress(DamagedJournalError):
            before.read_through()
        self._file, self._hider = path.open("ab"), Hider(spec.secrets)
        # A writer that died mid-line must not spoil the line that follows.
        self._file.truncate(before.offset)
        self._line = Seals(before.crc).line if before.is_sealed else encode
        if not before.offset:
            self.write("header", format=JOURNAL_FORMAT, spec=spec.as_dict())

    def write(self, kind: str, **fields: Any) -> None:
        self._file.write(self._line(kind, **without_secrets(kind, fields, self._hider)))
        self._file.flush()

    def end(self, status: Status, reason: str | None = None, **fields: Any) -> None:
        self.write("end", status=status, reason=reason, **fields)

    def __enter__(self) -> "JournalWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._file.close()


class JournalReader:
    """Each call of `events` gives what has been written since the last."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, 0
        self.offset = self.crc = 0
        # Whether its lines have checksums, which the header decides.
        self.is_sealed = True

    def events(self) -> Iterator[Event]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self.offset)
            while line := file.readline(LONGEST_LINE):
                event, (body, crc) = _decode(line), _split(line)
                if event and not self._lines:
                    self._check_header(event)
                    self.is_sealed = crc is not None
                fits = crc is None or (self.is_sealed and zlib.crc32(body, self.crc) == crc)
                if event is None or not fits:
                    is_torn = not line.endswith(b"\n") and len(line) < LONGEST_LINE
                    if is_torn or not file.read(1):
                        return
                    raise DamagedJournalError(f"{self._path} is damaged at line {self._lines + 1}")
                self.offset, self._lines = self.offset + len(line), self._lines + 1
                self.crc = self.crc if crc is None else crc
                # If one of bench's own lines has lost its checksum, the next will not fit.
                if crc is not None or not self.is_sealed:
                    yield event

    def read_through(self) -> None:
        for _ in self.events():
            pass

    def _check_header(self, event: Event) -> None:
        if event["event"] != "header" or not isinstance(event.get("format"), int):
            raise DamagedJournalError(f"{self._path} does not start with a header")
        check_format(event, JOURNAL_FORMAT, self._path)


def read_end(path: Path) -> Event | None:
    """The end record, if there is one, found without reading the whole journal."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 131072))
        lines = file.readlines()[-3:]
    for before, line in itertools.pairwise(lines):
        event, (body, crc), (_, earlier) = _decode(line), _split(line), _split(before)
        fits = crc == (None if earlier is None else zlib.crc32(body, earlier))
        if fits and event and event["event"] == "end" and event.get("status") in _ENDINGS:
            return event
    return None


def _split(line: bytes) -> tuple[bytes, int | None]:
    seal = _SEAL.search(line, max(0, len(line) - 32))
    return (line[: seal.start()], int(seal[1])) if seal else (line, None)


def _decode(line: bytes) -> Event | None:
    if not line.endswith(b"\n"):
        return None
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(event, dict) and "event" in event and "time" in event):
        return None
    event.pop("crc", None)
    return event
