import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.analysis.trial import reduce_trial
from bench.core.errors import InputError
from bench.core.journal import JournalReader, JournalWriter, encode, read_end
from support import make_spec

SPEC = make_spec()


def write_whole(path):
    path.unlink(missing_ok=True)
    with JournalWriter(path, SPEC) as journal:
        journal.write("metrics", values={"samples_per_sec": 5.0})
        journal.write("from_the_future", anything=1)
        journal.end("finished", digest="abc")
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
        journal.end("failed", "why")
    assert (reduce(path).status, read_end(path)["reason"]) == ("failed", "why")


def test_damage_in_the_middle_gives_no_figures(tmp_path):
    lines = write_whole(tmp_path / "j").splitlines(keepends=True)
    (tmp_path / "j").write_bytes(b"".join([*lines[:2], b"\0\0\n", *lines[2:]]))
    result = reduce(tmp_path / "j")
    assert (result.status, result.metrics) == ("failed", {})
    assert "line 3" in result.reason


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "j").write_bytes(encode("header", format=99))
    with pytest.raises(InputError, match="Upgrade bench"):
        reduce(tmp_path / "j")


def test_a_reader_follows_a_growing_journal(tmp_path):
    whole = write_whole(tmp_path / "j")
    reader, seen = JournalReader(tmp_path / "j"), []
    for length in [*range(0, len(whole), 37), len(whole)]:
        (tmp_path / "j").write_bytes(whole[:length])
        seen += [event["event"] for event in reader.events()]
    assert seen == ["header", "metrics", "from_the_future", "end"]
