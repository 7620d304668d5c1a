from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.analysis.trial import reduce_trial
from bench.core.channel import encode
from bench.core.errors import InputError
from bench.core.events import End, Header, Metrics, Phase, parse_event
from bench.core.journal import JournalReader, JournalWriter, read_end
from support import STORED, make_spec

SPEC = make_spec()


def write_whole(path):
    path.unlink(missing_ok=True)
    with JournalWriter(path, SPEC) as journal:
        journal.write(Metrics({"samples_per_sec": 5.0}))
        journal.write(Mock(as_dict=lambda: {"event": "from_the_future", "time": 0}))
        journal.write(End("finished", digest="abc"))
    return path.read_bytes()


def reduce(path):
    return reduce_trial(SPEC, JournalReader(path).events())


def test_a_whole_journal(tmp_path):
    write_whole(tmp_path / "j")
    result = reduce(tmp_path / "j")
    assert (result.status, result.digest) == ("finished", "abc")
    assert result.metrics == {"samples_per_sec": 5.0}


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_journal_cut_anywhere_is_unfinished_and_can_be_ended(tmp_path_factory, share):
    path = tmp_path_factory.getbasetemp() / "cut.jsonl"
    whole = write_whole(path)
    path.write_bytes(whole[: int(share * len(whole))])
    assert reduce(path).status in ("pending", "interrupted")
    assert read_end(path) is None
    with JournalWriter(path, SPEC) as journal:
        journal.write(End("failed", "why"))
    assert (reduce(path).status, read_end(path).reason) == ("failed", "why")


def test_damage_in_the_middle_gives_no_figures(tmp_path):
    lines = write_whole(tmp_path / "j").splitlines(keepends=True)
    (tmp_path / "j").write_bytes(b"".join([*lines[:2], b"\0\0\n", *lines[2:]]))
    result = reduce(tmp_path / "j")
    assert (result.status, result.metrics) == ("failed", {})
    assert "line 3" in result.reason


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "j").write_bytes(encode(Header(99, {}).as_dict()))
    with pytest.raises(InputError, match="Upgrade bench"):
        reduce(tmp_path / "j")


def test_a_reader_follows_a_growing_journal(tmp_path):
    whole = write_whole(tmp_path / "j")
    reader, seen = JournalReader(tmp_path / "j"), []
    for length in [*range(0, len(whole), 37), len(whole)]:
        (tmp_path / "j").write_bytes(whole[:length])
        seen += [line["event"] for line in reader.lines()]
    assert seen == ["header", "metrics", "from_the_future", "end"]


def test_fields_that_a_later_release_adds_are_passed_over():
    line = {"event": "phase", "time": 1.5, "name": "window", "added": True}
    assert parse_event(line) == Phase("window", time=1.5)


def test_an_event_without_one_of_its_fields_is_damage(tmp_path):
    lines = [Header(1, {}).as_dict(), {"event": "metrics", "time": 0}, End("finished").as_dict()]
    (tmp_path / "j").write_bytes(b"".join(map(encode, lines)))
    result = reduce(tmp_path / "j")
    assert result.is_damaged and "metrics event" in result.reason


def test_events_are_written_as_the_release_wrote_them():
    journals = (STORED / "release-4d5c779").rglob("journal.jsonl")
    lines = [line for path in journals for line in JournalReader(path).lines()]
    assert len({line["event"] for line in lines}) >= 10
    assert [parse_event(line).as_dict() for line in lines] == lines
