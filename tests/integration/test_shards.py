"""TFRecords and tars: to and from their own libraries, and with any damage."""

import io
import tarfile

import numpy as np
import pytest
import tensorflow as tf
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from bench.core.errors import InputError
from bench.core.formats import Record, UnreadableError
from bench.data.formats import shards
from bench.data.index import Layout
from odd_images import saved
from probes import COUNT, CPU_LOADERS, HEIGHT, WIDTH, assert_whole_epochs, load, probe
from support import folder, prepared

JPEGS = [saved(probe(number), "JPEG") for number in range(COUNT)]


def example(features):
    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if isinstance(value, float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))

    content = tf.train.Features(feature={key: feature(value) for key, value in features.items()})
    return tf.train.Example(features=content).SerializeToString()


def write_tfrecords(root, features, compression=""):
    for shard in range(2):
        with tf.io.TFRecordWriter(str(root / f"train-0000{shard}-of-00002"), compression) as writer:
            for number in range(shard, COUNT, 2):
                writer.write(example(features(number)))


def bencher(n):
    return {"image": JPEGS[n], "label": n % 5}


def bencher_raw(n):
    shape = {"height": HEIGHT, "width": WIDTH, "depth": 3}
    return {"image": probe(n).tobytes(), "label": n % 5, **shape}


def imagenet(n):
    others = {"image/height": HEIGHT, "image/width": WIDTH, "image/channels": 3, "image/x": 0.5}
    return {"image/encoded": JPEGS[n], "image/class/label": n % 5, **others}


def own_raw(n):
    return {"pixels": probe(n).tobytes(), "y": n % 5}


OWN_KEYS = [
    "dataset.image_key=pixels",
    "dataset.label_key=y",
    f"dataset.shape=[3,{HEIGHT},{WIDTH}]",
]


@pytest.mark.parametrize(
    ("features", "compression", "settings"),
    [(bencher, "", []), (bencher_raw, "GZIP", []), (imagenet, "", []), (own_raw, "", OWN_KEYS)],
)
def test_tensorflows_records_are_read_by_every_loader(features, compression, settings, tmp_path):
    write_tfrecords(tmp_path, features, compression)
    for name in CPU_LOADERS:
        assert_whole_epochs(load(name, tmp_path, *settings), 1)


def test_shards_of_an_unknown_split_are_not_trained_on(tmp_path):
    write_tfrecords(tmp_path, bencher)
    (tmp_path / "train-00001-of-00002").rename(tmp_path / "eval.tfrecords")
    index = prepared(*folder(tmp_path))
    assert [len(split) for split in index.splits.values()] == [COUNT // 2] * 2
    (tmp_path / "eval.tfrecords").rename(tmp_path / "extra.tfrecords")
    index = prepared(*folder(tmp_path))
    assert (list(index.splits), len(index.splits["train"])) == (["train"], COUNT // 2)
    assert "belong to no split and are not read, such as extra" in index.remarks.warnings[-1]


def test_unknown_keys_are_listed(tmp_path):
    write_tfrecords(tmp_path, own_raw)
    with pytest.raises(InputError, match=r"dataset\.image_key.*pixels, y"):
        prepared(*folder(tmp_path))
    with pytest.raises(InputError, match="Did you mean pixels"):
        prepared(*folder(tmp_path), "dataset.image_key=pixel")
    with pytest.raises(InputError, match=r"dataset\.label_key: y"):
        prepared(*folder(tmp_path), "dataset.image_key=pixels")


def test_the_webdataset_librarys_tars_are_read_by_every_loader(tmp_path):
    with webdataset.ShardWriter(f"{tmp_path}/part-%02d.tar", maxcount=20, verbose=0) as writer:
        for n in range(COUNT):
            image = {"jpg": JPEGS[n]} if n % 3 else {"png": probe(n)}
            writer.write({"__key__": f"{'long é' * 30}/{n}", **image, "cls": n % 5, "json": {}})
    for name in CPU_LOADERS:
        assert_whole_epochs(load(name, tmp_path), 1)


def test_labels_of_any_length_come_out_of_a_tar(tmp_path):
    with webdataset.TarWriter(str(tmp_path / "only.tar")) as writer:
        for n, label in enumerate((b"7", b"123\n", b"40")):
            writer.write({"__key__": str(n), "jpg": JPEGS[n], "cls": label})
    assert load("dali-cpu", tmp_path / "only.tar", "task=infer").labels == [7, 123, 40]


def paths_of(probes, *settings):
    index = prepared(*folder(probes), "dataset.shard_size=20", *settings)
    return [f"{index.root}/{name}" for name in index.splits["train"].files]


@pytest.mark.parametrize("gzip", [False, True])
def test_ours_are_read_by_their_libraries(gzip, probes):
    expected = sorted((p.read_bytes(), int(p.stem) % 5) for p in probes.glob("*/*.jpg"))
    tars = paths_of(probes, "dataset.format=webdataset", f"dataset.gzip={gzip}")
    samples = webdataset.WebDataset(tars, shardshuffle=False)
    assert sorted((sample["jpg"], int(sample["cls"])) for sample in samples) == expected

    def records(format, *keys):
        paths = paths_of(probes, f"dataset.format={format}", f"dataset.gzip={gzip}")
        features = {key: tf.io.FixedLenFeature((), tf.int64) for key in ("label", *keys)}
        features["image"] = tf.io.FixedLenFeature((), tf.string)
        dataset = tf.data.TFRecordDataset(paths, "GZIP" if gzip else "")
        return dataset.map(lambda r: tf.io.parse_single_example(r, features)).as_numpy_iterator()

    assert sorted((found["image"], found["label"]) for found in records("tfrecord")) == expected
    for found in records("tfrecord-raw", "height", "width", "depth"):
        pixels = np.frombuffer(found["image"], np.uint8)
        pixels = pixels.reshape(found["height"], found["width"], found["depth"])
        assert round((pixels[..., 2].mean() - 50) / 4) % 5 == found["label"]


def test_a_damaged_record_is_named_and_its_neighbours_are_kept(tmp_path):
    write_tfrecords(tmp_path, bencher)
    shard = tmp_path / "train-00001-of-00002"
    shard.write_bytes(shard.read_bytes().replace(JPEGS[5], JPEGS[5][::-1]))
    (damage,) = prepared(*folder(tmp_path)).damaged
    assert damage.describe("root").startswith("root/train-00001-of-00002, record 2, is damaged")
    numbers = load("tf-data", tmp_path, "dataset.damaged=skip").numbers
    assert sorted(numbers) == [number for number in range(COUNT) if number != 5]


def small_shard(tmp_path_factory, layout):
    samples = [Record(b"\xff\xd8\xff" + bytes([n]) * 40, n, f"{n}.jpg") for n in range(4)]
    path = tmp_path_factory.getbasetemp() / "shard"
    shards.write(path, samples, layout)
    with path.open("rb") as file:
        read = [record[:2] for record in shards.read(file, layout)]
    assert [(content, int(label)) for content, label in read] == [s[:2] for s in samples]
    return path.read_bytes(), read


LAYOUTS = [
    Layout(format, gzip, *keys)
    for format, keys in {"tfrecord": ("image", "label"), "webdataset": (None, "cls")}.items()
    for gzip in (False, True)
]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(share=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_cut_or_changed_shard_never_gives_a_wrong_count(tmp_path_factory, layout, share, flip):
    whole, expected = small_shard(tmp_path_factory, layout)
    at = 1 + int(share * (len(whole) - 1))
    content = whole[:at] + (bytes([whole[at] ^ flip]) + whole[at + 1 :] if flip % 4 else b"")
    found = list(shards.read(io.BytesIO(content), layout))
    if not any(isinstance(record, UnreadableError) for record in found):
        # A TFRecord file has no end mark, so a cut between two records cannot be seen.
        between = layout == LAYOUTS[0] and len(content) == len(found) * len(whole) // 4
        assert len(found) == len(expected) or between
        # A tar has no checksum of its members' contents.
        assert layout == LAYOUTS[2] or [r[:2] for r in found] == expected[: len(found)]


def test_a_tar_of_class_folders_is_not_mistaken_for_labelled_shards(tmp_path, probes):
    with tarfile.open(tmp_path / "images.tar", "w") as archive:
        archive.add(probes, "images")
    index = prepared(*folder(tmp_path))
    assert (index.unlabelled, len(index.splits["train"])) == (True, COUNT)
