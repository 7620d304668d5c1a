"""The journal: one JSON object a line, from a versioned header to an end record.

docs/reference/formats.md describes the events. A reader passes over kinds and fields that it does
not know.
"""

import contextlib
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

from bench.core.channel import encode
from bench.core.events import End, Event, Header, Resolved, SourceCode, holds_text, parse_event
from bench.core.files import check_format
from bench.core.secrets import Hider
from bench.core.spec import TrialSpec

JOURNAL_FORMAT = 1
LONGEST_LINE = 10**8
_ENDINGS = ("finished", "failed", "skipped", "interrupted")
_MESSAGES = ("reason", "log_tail", "message", "failure_reason")
_STARS = re.compile(r"(?<!\*)\*{3}(?!\*)")
_SEAL = re.compile(rb',"crc":(\d{1,10})\}\r?\n')


class DamagedJournalError(Exception):
    """A line other than the last cannot be read."""


def damaged_event(kind: str) -> DamagedJournalError:
    return DamagedJournalError(f"Its journal's {kind} event is damaged")


def without_secrets(line: dict[str, Any], hider: Hider) -> dict[str, Any]:
    """What results are computed from, such as a status or a version, is never taken for one."""
    kind = line["event"]
    if not holds_text(kind):
        return line
    if kind == SourceCode.kind:
        files = {name: hider.source(text) for name, text in line["files"].items()}
        changed = {name for name, text in files.items() if text != line["files"][name]}
        return line | {"files": files, "hidden": sorted(changed.union(altered_files(line)))}
    if kind == Header.kind:
        spec = line.get("spec") or {}
        if "config" not in spec:
            return line
        return line | {"spec": spec | {"config": hider.content(spec["config"])}}
    hidden: dict[str, Any] = hider.facts(line)
    if kind == Resolved.kind:
        hidden["params"] = hider.content(line["params"])
    hide = hider.log if line.get("status") == "failed" else hider.text
    return hidden | {key: hide(line[key]) for key in _MESSAGES if isinstance(line.get(key), str)}


def altered_files(source: dict[str, Any]) -> list[str]:
    """Those of a `source` event in which a credential was hidden, and which must not be run."""
    if "hidden" in source:
        return list(source["hidden"])
    # Earlier releases kept no list.
    return [name for name, text in source["files"].items() if _STARS.search(text)]


class Seals:
    """Ends each line with a checksum of all so far, so that no digit or line is lost unseen."""

    def __init__(self, crc: int = 0) -> None:
        self._crc = crc

    def line(self, content: dict[str, Any]) -> bytes:
        body = encode(content).removesuffix(b"}\n")
        self._crc = zlib.crc32(body, self._crc)
        return b'%s,"crc":%d}\n' % (body, self._crc)


class JournalWriter:
    """Appends whole lines. One process writes a journal at a time."""

    def __init__(self, path: Path, spec: TrialSpec) -> None:
        before = JournalReader(path)
        with contextlib.suppress(DamagedJournalError):
            before.read_through()
        self._file, self._hider = path.open("ab"), spec.hider()
        # A writer that died mid-line must not spoil the line that follows.
        self._file.truncate(before.offset)
        self._line = Seals(before.crc).line if before.is_sealed else encode
        if not before.offset:
            self.write(Header(JOURNAL_FORMAT, spec.as_dict()))

    def write(self, event: Event) -> None:
        line = event.as_dict()
        if isinstance(event, SourceCode):
            line.setdefault("hidden", [])
        self._file.write(self._line(without_secrets(line, self._hider)))
        self._file.flush()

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
        for line in self.lines():
            try:
                event = parse_event(line)
            except TypeError:
                raise damaged_event(line["event"]) from None
            if event:
                yield event

    def lines(self) -> Iterator[dict[str, Any]]:
        """As they were written, with whatever a later release has added."""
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
        for _ in self.lines():
            pass

    def _check_header(self, event: dict[str, Any]) -> None:
        if event["event"] != "header" or not isinstance(event.get("format"), int):
            raise DamagedJournalError(f"{self._path} does not start with a header")
        check_format(event, JOURNAL_FORMAT, self._path)


def read_end(path: Path) -> End | None:
    """Its status and reason, if it has ended, found without reading the whole journal."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 131072))
        lines = file.readlines()[-3:]
    for before, line in itertools.pairwise(lines):
        event, (body, crc), (_, earlier) = _decode(line), _split(line), _split(before)
        fits = crc == (None if earlier is None else zlib.crc32(body, earlier))
        if fits and event and event["event"] == "end" and event.get("status") in _ENDINGS:
            return End(event["status"], event.get("reason"), time=event["time"])
    return None


def _split(line: bytes) -> tuple[bytes, int | None]:
    seal = _SEAL.search(line, max(0, len(line) - 32))
    return (line[: seal.start()], int(seal[1])) if seal else (line, None)


def _decode(line: bytes) -> dict[str, Any] | None:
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
