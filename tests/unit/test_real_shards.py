"""Tars, TFRecords and tables as other tools write them."""

import io
import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.core.errors import InputError
from bench.core.formats import Record
from bench.data.formats import shards, tfrecord
from bench.data.index import Layout
from bench.sweep.plan.input.overrides import tidied
from layouts import class_names, picture, put, read, samples, shape, tar
from support import prepared


def members(count=12, key="{n:03d}", **others):
    """Each sample's image, and a member for each function of its number."""
    for n in range(count):
        yield f"{key.format(n=n, quarter=n // 4)}.jpg", picture(n)
        for ending, make in others.items():
            if (content := make(n)) is not None:
                yield f"{key.format(n=n, quarter=n // 4)}.{ending}", str(content)


def in_json(**values):
    return lambda n: json.dumps({key: make(n) for key, make in values.items()})


@pytest.mark.parametrize(
    ("others", "settings", "classes"),
    [
        ({"json": in_json(label=lambda n: n % 3, width=int), "txt": str}, [], "012"),
        ({"json": in_json(label=lambda n: n % 3)}, ["dataset.label_key=json"], "012"),
        ({"json": in_json(a=lambda n: {"b": "xyz"[n % 3]})}, ["dataset.label_key=a.b"], "xyz"),
        ({"cls": lambda n: "xyz"[n % 3] + "\n"}, [], "xyz"),
        ({"txt": lambda n: "xyz"[n % 3]}, ["dataset.label_key=txt"], "xyz"),
        ({"cls": lambda n: 10**9 + n % 3}, [], [str(10**9 + n) for n in range(3)]),
    ],
)
def test_labels_in_a_tar(others, settings, classes, tmp_path):
    content = tar([("README.md", "first"), *members(**others)])
    index = read(put(tmp_path, {"00000.tar": content, "00000.parquet": "PAR1"}), *settings)
    assert (index.damaged, class_names(index)) == ([], list(classes) * 4)
    converted = read(tmp_path, *settings, "dataset.format=tfrecord")
    assert sorted(class_names(converted)) == sorted(list(classes) * 4)
    assert shape(read(tmp_path, "dataset.labels=false")) == "train:12?"


def test_samples_without_a_label_are_not_damage(tmp_path):
    put(tmp_path, {"train.tar": tar(members(cls=lambda n: n % 2 if n > 1 else None))})
    index = read(tmp_path)
    assert (shape(index), index.damaged) == ("train:12?", [])
    assert "2 of its 12 samples have none" in index.remarks.warnings[0]
    assert shape(read(tmp_path, "dataset.damaged=skip")) == "train:10"


WHOLE = list(members(100, cls=lambda n: n % 2))


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (members(key="video{quarter}", cls=int), r"member video0\.jpg is repeated"),
        ([*WHOLE, WHOLE[-2]], r"member 099\.jpg is repeated"),
        (WHOLE[::2] + WHOLE[1::2], r"scattered: 000\.cls does not lie beside 000\.jpg"),
        (WHOLE[1::2] + WHOLE[::2], r"scattered: 000\.jpg does not lie beside 000\.cls"),
        ([*WHOLE[:161], *WHOLE[162:], WHOLE[161]], r"scattered: 080\.cls"),
        (members(key="cat.{n}", cls=int), r"cat\.0\.jpg .* key ends at the first dot"),
        ([*members(key="set/train/{n}"), *members(key="set/val/{n}")], "several splits"),
    ],
)
def test_a_tar_that_would_be_misread_is_refused(listed, message, tmp_path):
    with pytest.raises(InputError, match=rf"train-0\.tar: .*{message}"):
        read(put(tmp_path, {"train-0.tar": tar(listed)}))


def test_dots_in_one_name_and_in_every_ending(tmp_path):
    put(tmp_path / "one", {"a.tar": tar([*WHOLE[:8], ("v2.0.jpg", picture()), ("v2.0.cls", "1")])})
    (fault,) = read(tmp_path / "one").damaged
    assert (
        "cannot be used: the member v2.0.jpg" in fault.describe("") and "first dot" in fault.problem
    )
    double = [(name.replace(".jpg", ".in.jpg").replace(".cls", ".out.cls"), x) for name, x in WHOLE]
    assert shape(read(put(tmp_path / "double", {"a.tar": tar(double)}))) == "train:100"


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("", "train:36 val:12"),
        ("set-train-{0000..0002}.tar", "train:36"),
        ("set-train-000{0,2}.tar", "train:24"),
        ("*-{train,validation}-0000.tar", "train:12 val:12"),
        ("set-validation-*", "train:12"),
        ("../**/set-train-000[01].tar", "train:24"),
    ],
)
def test_braces_and_globs_select_shards(pattern, found, tmp_path):
    names = [*(f"set-train-000{n}.tar" for n in range(3)), "set-validation-0000.tar"]
    root = put(tmp_path / "test_run", dict.fromkeys(names, tar(WHOLE[:24])))
    typed = tidied(["dataset=folder", f"dataset.path={root}/{pattern}"])
    assert shape(prepared(*typed)) == found
    assert shape(prepared(*typed, "dataset.format=tfrecord")) == found
    assert shape(read(tmp_path)) == "train:36 val:12"


def test_a_pattern_that_misses_is_an_error(tmp_path):
    put(tmp_path, {f"s-{n}.tar": tar(WHOLE[:2]) for n in (0, 2)})
    with pytest.raises(InputError, match=r"has no s-1\.tar"):
        read(tmp_path / "s-{0..2}.tar")
    with pytest.raises(InputError, match="no files at s-"):
        read(tmp_path / "s-{00..02}.tar")


def records(examples):
    file = io.BytesIO()
    for values in examples:
        example = tfrecord._example_type()()
        for key, value in values.items():
            feature, listed = (
                example.features.feature[key],
                value if type(value) is list else [value],
            )
            (feature.bytes_list if type(listed[0]) is bytes else feature.int64_list).value.extend(
                listed
            )
        payload = example.SerializeToString()
        length = len(payload).to_bytes(8, "little")
        file.write(length + tfrecord._checksum(length) + payload + tfrecord._checksum(payload))
    return file.getvalue()


@pytest.mark.parametrize("hidden", [{"label": -1}, {}])
def test_a_test_split_may_hide_its_labels(hidden, tmp_path):
    train = records({"image": picture(), "label": n % 3} for n in range(9))
    test = records({"image": picture(), **hidden} for _ in range(4))
    shards = {"x-train.tfrecord-00000-of-00001": train, "x-test.tfrecord-00000-of-00001": test}
    for settings in ([], ["dataset.survey=false", "model.num_classes=3"]):
        index = read(put(tmp_path, shards), *settings)
        assert [index.has_labels(split) for split in index.splits.values()] == [True, False]
        assert (index.damaged, [s.label for s in samples(index, "test")]) == ([], [0] * 4)


def test_records_for_detection_are_unlabelled_and_text_is_a_label(tmp_path):
    boxes = (
        {"image/encoded": picture(), "image/id": n, "y": [1, 2][: 1 + n % 2]} for n in range(6)
    )
    assert shape(read(put(tmp_path / "1", {"train.record": records(boxes)}))) == "train:6?"
    with pytest.raises(InputError, match=r"not one whole number.*dataset.labels=false"):
        read(tmp_path / "1", "dataset.label_key=y")
    named = records({"image": picture(), "class": [b"dog", b"cat"][n % 2]} for n in range(6))
    assert class_names(read(put(tmp_path / "2", {"a.tfrec": named}))) == ["dog", "cat"] * 3


def stored(write=pq.write_table, **columns):
    file = io.BytesIO()
    write(pa.table(columns), file)
    return file.getvalue()


IMAGES = [{"bytes": picture(n), "path": None} for n in range(6)]
BYTES = [image["bytes"] for image in IMAGES]


def test_parquet_is_the_dataset_beside_a_readmes_pictures(tmp_path):
    shard = stored(image=IMAGES, label=[0, 1, 2] * 2)
    put(
        tmp_path,
        {f"data/{split}-00000-of-00001.parquet": shard for split in ("train", "validation")},
    )
    put(tmp_path, {f"assets/{n}.png": picture(n, "PNG") * 9 for n in range(4)})
    index = read(tmp_path)
    assert (index.layout.format, shape(index)) == ("parquet", "train:6 val:6")
    assert [sample.content for sample in samples(index)] == BYTES


def test_shards_that_number_their_classes_differently_are_refused(tmp_path):
    layout = Layout("parquet", False, "image", "label")
    for split, names in (("train", ["cat", "dog"]), ("test", ["dog", "cat"])):
        shards.write(tmp_path / f"{split}.parquet", [Record(picture(), 0)], layout, names)
    with pytest.raises(InputError, match=r"cat, dog, and test\.parquet has dog, cat"):
        read(tmp_path)
    assert shape(read(tmp_path, "dataset.labels=false")) == "train:1? test:1?"


def test_a_shard_that_the_names_promise_is_missed(tmp_path):
    put(tmp_path, {f"train-0000{n}-of-00003.parquet": stored(image=IMAGES) for n in (0, 2)})
    assert "Only 2 of the 3 shards of train" in read(tmp_path).remarks.warnings[0]


def test_parquet_that_only_describes_images_is_not_the_dataset(tmp_path):
    put(tmp_path, {f"{n}.jpg": picture() for n in range(10)})
    before = read(tmp_path).fingerprint
    index = read(put(tmp_path, {"meta.parquet": stored(text=[str(n) for n in range(9000)])}))
    assert (index.layout.format, index.fingerprint) == ("files", before)


@pytest.mark.parametrize(
    ("name", "content", "classes"),
    [
        ("a.parquet", stored(jpg=BYTES, id=[b"x"] * 6, category=list("xyzxyz")), "xyz"),
        (
            "a.parquet",
            stored(photo=IMAGES, label=pa.array(list("xyxyxy")).dictionary_encode()),
            "xy",
        ),
        ("a.parquet", stored(image=IMAGES, mask=IMAGES, labels=[[1, 2]] * 6), ""),
        ("a.arrow", stored(pyarrow.feather.write_feather, img=BYTES, label=[0, 1] * 3), "01"),
    ],
    ids=["bytes", "dictionary", "lists", "feather"],
)
def test_other_columns(name, content, classes, tmp_path):
    index = read(put(tmp_path, {name: content}))
    assert (len(index.splits["train"]), index.classes, index.damaged) == (6, list(classes), [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (stored(text=["a"]), "No column holds images.*Its columns: text"),
        (stored(image=[{"bytes": None, "path": "a.jpg"}]), "paths, addresses"),
        (stored(left=IMAGES, right=IMAGES), r"dataset\.image_key: left, right"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (stored(image=IMAGES)[:-20], "not in the parquet format, or is damaged"),
    ],
    ids=["text", "paths", "two columns", "pointer", "cut"],
)
def test_tables_that_cannot_be_read(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(put(tmp_path, {"train.parquet": content}))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@given(share=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_cut_or_changed_table_gives_records_or_names_damage(
    tmp_path_factory, format, share, flip
):
    layout, path = Layout(format, False, "image", "label"), tmp_path_factory.getbasetemp() / format
    shards.write(path, [Record(b"x" * 9, n, "a.jpg") for n in range(4)], layout, list("abcd"))
    whole = path.read_bytes()
    at = int(share * len(whole))
    path.write_bytes(
        whole[:at] + (bytes([whole[at] ^ flip]) + whole[at + 1 :] if flip % 4 else b"")
    )
    with path.open("rb") as stream:
        found = list(shards.read(stream, layout))
    assert len(found) == 4 or not all(isinstance(record, Record) for record in found)
