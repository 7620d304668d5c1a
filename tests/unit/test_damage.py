"""Bench's own readers on damaged input: a clear error, or the truth. Shards have their own file."""

import dataclasses
import io
import struct
from datetime import datetime

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bench.analysis.trial import reduce_trial
from bench.bencher.experiment import Target, convert
from bench.core.errors import InputError
from bench.core.events import End, Metrics
from bench.core.formats import UnreadableError
from bench.core.journal import JournalReader, JournalWriter, read_end
from bench.core.spec import TrialFolder
from bench.data.formats import shards, tfrecord
from bench.data.index import Layout
from bench.executors.sagemaker.collect import EndedJob, write_result
from bench.sweep.control.sharing import import_sweep
from bench.sweep.plan.input.user_files import UserFolder
from bench.sweep.store.sweep_folder import SweepFolder
from bench.vision.images import examine, plain_jpeg_frame
from bencher_files import write_bencher
from odd_images import saved
from support import STORED, make_spec

PIECES = [
    b"\n",
    b": ",
    b"- ",
    b"[",
    b"}",
    b"'",
    b"\t",
    b"*a",
    b"&a ",
    b"!!int ",
    b"? ",
    b"${",
    b"~",
]
CHANGES = st.lists(
    st.tuples(
        st.sampled_from(["flip", "flip", "cut", "insert", "drop a line", "repeat a line"]),
        st.integers(0, 10**6).map(lambda n: n * 0.6180339887 % 1),  # spread over the whole file
        st.integers(1, 255),
    ),
    min_size=1,
    max_size=3,
)


def damaged(content, changes):
    for kind, share, number in changes:
        at, lines = int(share * len(content)), content.splitlines(keepends=True)
        line = int(share * len(lines))
        flipped = bytes(byte ^ 1 << number % 8 for byte in content[at : at + 1])
        content = {
            "flip": content[:at] + flipped + content[at + 1 :],
            "cut": content[:at],
            "insert": content[:at] + PIECES[number % len(PIECES)] + content[at:],
            "drop a line": b"".join(lines[:line] + lines[line + 1 :]),
            "repeat a line": b"".join(lines[: line + 1] + lines[line:]),
        }[kind]
    return content


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    path, spec = tmp_path_factory.mktemp("journal") / "journal.jsonl", make_spec()
    with JournalWriter(path, spec) as writer:
        for number in range(60):
            writer.write(Metrics(values={f"samples_{number}": 1234567890}))
        writer.write(End("finished", digest="0123456789"))
    return path, path.read_bytes(), reduce_trial(spec, JournalReader(path).events())


@settings(max_examples=400)
@given(changes=CHANGES)
def test_a_journal_never_gives_a_wrong_figure(journal, changes):
    path, whole, truth = journal
    path.write_bytes(damaged(whole, changes))
    try:
        result = reduce_trial(truth.spec, JournalReader(path).events())
    except InputError as error:
        assert "Upgrade bench" in str(error)
        return
    assert result.metrics.items() <= truth.metrics.items()
    assert result.status != "finished" or result == truth
    assert result.is_damaged or result.has_end == bool(read_end(path))


@settings(max_examples=100)
@given(changes=CHANGES)
def test_a_bundle_is_whole_or_refused(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("bundle")
    (folder / "a.zip").write_bytes(damaged((STORED / "bundle-1.zip").read_bytes(), changes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_OUTPUTS", str(folder))
        try:
            sweep, _ = import_sweep(folder / "a.zip")
        except InputError as error:
            assert "is refused, and nothing was imported" in str(error)
            assert not list(folder.glob("sweeps/*"))
            return
    found, truth = (s.read(may_be_running=False) for s in (sweep, SweepFolder(STORED / "sweep-1")))
    assert list(map(dataclasses.asdict, found.trials)) == list(
        map(dataclasses.asdict, truth.trials)
    )


@pytest.fixture(scope="module")
def bencher(tmp_path_factory):
    path = write_bencher(tmp_path_factory.mktemp("bencher"))
    return path, path.read_bytes()


@settings(max_examples=150)
@given(changes=CHANGES)
def test_a_bencher_file_is_converted_or_named(bencher, changes):
    path, whole = bencher
    path.write_bytes(damaged(whole, changes))
    try:
        sweep = yaml.safe_load(convert(path, Target())[1])["sweep"]
    except InputError as error:
        assert str(path.parents[1]) in str(error)
        return
    notes = (note for note in sweep["notes"] if note.startswith("Left out"))
    left_out = sum(note.rpartition(": trial ")[2].count(",") + 1 for note in notes)
    trials = yaml.load(path.read_bytes(), yaml.BaseLoader)["trials"]
    assert len(sweep.get("cells", ["the only one"])) + left_out == len(trials)


@settings(max_examples=150)
@given(changes=CHANGES)
def test_an_experiment_is_read_or_named(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "experiment/e.yaml"
    path.parent.mkdir(exist_ok=True)
    whole = (STORED.parents[1] / "conf/experiment/gluon-cnn.yaml").read_bytes()
    path.write_bytes(damaged(whole, changes))
    try:
        found = UserFolder("user", str(path.parents[1])).load_config("experiment/e").config
        assert found.get("batch_size") is None or found.batch_size >= 1
    except InputError as error:
        assert str(error).startswith(str(path))


def test_a_jobs_damaged_journal_gives_no_figure(tmp_path):
    trial, sent = (TrialFolder(tmp_path / name) for name in ("trial", "sent"))
    for folder in (trial, sent):
        folder.path.mkdir()
    trial.write_spec(make_spec())
    with JournalWriter(sent.journal, make_spec()) as journal:
        journal.write(Metrics(values={"samples": 10}))
        journal.write(Metrics(values={"samples_per_sec": 111}))
        journal.write(End("finished"))
    sent.journal.write_text(sent.journal.read_text().replace(":111}", ":911}"))
    sent.log.touch()
    job = {"TrainingJobName": "a", "TrainingJobArn": "b", "TrainingJobStatus": "Completed"}
    job |= dict.fromkeys(["CreationTime", "TrainingEndTime"], datetime.now())
    write_result(trial, EndedJob(job, {0: sent}), [0])
    result = reduce_trial(make_spec(), JournalReader(trial.journal).events())
    assert (result.status, result.metrics) == ("failed", {}) and "damaged" in result.reason


def test_a_record_that_claims_too_much_is_refused_unread():
    length = struct.pack("<Q", 2**40)
    stream = io.BytesIO(length + tfrecord._checksum(length))
    (error,) = shards.read(stream, Layout("tfrecord", False, "image", "label"))
    assert "longer than the limit of 1073741824 bytes" in str(error)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_an_image_that_claims_too_many_pixels_is_refused_undecoded(format):
    content = bytearray(saved(Image.new("RGB", (8, 8)), format))
    at, shape = {"JPEG": (plain_jpeg_frame(bytes(content)), ">HH"), "PNG": (16, ">II")}.get(
        format, (18, "<II")
    )
    struct.pack_into(shape, content, at, 60_000, 60_000)
    assert plain_jpeg_frame(bytes(content)) is None
    with pytest.raises(UnreadableError, match="limit of 17"):
        examine(io.BytesIO(content))
