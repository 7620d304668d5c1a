"""Labels in tables and in the files beside images, and pixels deeper than a byte."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from bench.core.errors import InputError
from bench.data.prepare import Preparer
from bench.vision.images import pixels_of
from layouts import class_names, picture, pictures, put, read, samples, shape
from support import folder, trial_config

NAMES = [f"{n:04d}" for n in range(1000, 1012)]
LABELS = ["café", "dog", "a, b"] * 4


def flat(root, table, name="labels.csv"):
    return put(put(root, [f"images/{stem}.jpg" for stem in NAMES]), {name: table})


def rows(separator=",", name="{}.jpg"):
    cells = zip(map(name.format, NAMES), LABELS, strict=True)
    return "".join(f'{file}{separator}"{label}"\n' for file, label in cells)


SAVED = {
    "plain": "file,label\n" + rows(),
    "no header": rows(),
    "Excel's UTF-8": ("file,label\n" + rows()).replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": ("file\tlabel\n" + rows("\t")).encode("utf-16"),
    "Windows-1252": ("file;label\n" + rows(";")).encode("cp1252"),
    "old Mac": ("file,label\n" + rows()).replace("\n", "\r"),
    "separator line": "sep=;\nfile;label\n" + rows(";"),
    "title and total": "My labels,\n,\nFile, Label \n" + rows(", ") + ",\nTotal,12\n",
    "empty columns": "".join(f",{line},,\n" for line in ("id,breed\n" + rows()).splitlines()),
    "no endings": "id,breed\n" + rows(name="{}"),
    "IDs as numbers": "id;breed\n" + rows(";", "{0[0]}.{0[1]}{0[2]}{0[3]},00"),
    "IDs kept as text": "id,breed\n" + rows(name='="{}"'),
    "Windows paths": "path,label\n" + rows(name="C:\\data\\images\\{}.JPG"),
    "other files first": "file,label\n9.jpg,cat\n8.jpg,cat\n" + rows(),
}


@pytest.mark.parametrize("table", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(table, tmp_path):
    index = read(flat(tmp_path, table))
    assert (index.classes, class_names(index)) == (["a, b", "café", "dog"], LABELS)
    assert (index.label_source, index.ignored, index.remarks.warnings) == ("labels.csv", 0, [])


def test_hugging_faces_metadata(tmp_path):
    lines = [json.dumps({"file_name": f"{n}.jpg", "label": n % 2, "text": "x"}) for n in range(6)]
    put(put(tmp_path, pictures("train test")), {"train/metadata.jsonl": "\n".join(lines)})
    index = read(tmp_path)
    assert (shape(index), class_names(index)) == ("train:6 test:6?", list("010101"))


def test_kaggles_tables(tmp_path):
    """The test images have the same names, pandas has added its index, and IDs look like labels."""
    table = ",id,label\n" + "".join(f"{n},{5 - n},{n % 3}.0\n" for n in range(6))
    made_up = "id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(6))
    put(tmp_path, pictures("train_images test_images"))
    for name in ("train.csv", "labels.csv"):
        index = read(put(tmp_path, {name: table, "sample_submission.csv": made_up}))
        assert (shape(index), list(index.splits["train"].labels)) == (
            "train:6 test:6?",
            [2, 1, 0] * 2,
        )
        (tmp_path / name).unlink()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("val/val_annotations.txt", "{}.jpg\t{}\t0\t32\t44\t62\n"),
        ("LOC_val.csv", "{},{} 1 2 3 4\n"),
    ],
)
def test_imagenets_tables_label_the_flat_split(name, line, tmp_path):
    put(tmp_path, pictures("train/n01 train/n02 val/images"))
    put(tmp_path, {name: "".join(line.format(n, f"n0{1 + n % 2}") for n in range(6))})
    assert class_names(read(tmp_path), "val") == ["n01", "n02"] * 3


def test_tables_divide_one_folder(tmp_path):
    lines = rows().splitlines(keepends=True)
    flat(tmp_path / "1", "image,label\n" + "".join(lines[:9]), "train.csv")
    put(tmp_path / "1", {"test.csv": "image\n" + "\n".join(f"{stem}.jpg" for stem in NAMES[9:])})
    assert shape(read(tmp_path / "1")) == "train:9 test:3?"
    marked = [f"{'Valid' if n < 4 else 'train'},{line}" for n, line in enumerate(lines)]
    index = read(flat(tmp_path / "2", "split,file,class\n" + "".join(marked)))
    assert (shape(index), class_names(index, "val")) == ("train:8 val:4", LABELS[:4])


@pytest.mark.parametrize(
    ("header", "cells", "said"),
    [
        ("file,caption", "a photo of number {n}", "no column is clearly their class"),
        ("file,fold", "{half}", "no column is clearly their class"),
        ("file,label", "cat", "Every sample has the label 'cat'"),
        ("file,score", "{half}.5", "no column is clearly their class"),
        ("file,width,kind", "{half},{half}", "It has: width, kind"),
        ("file,label", "cat\n{file},dog", "several labels"),
    ],
)
def test_what_is_no_class_is_not_taken_for_one(header, cells, said, tmp_path):
    lines = [f"{f}.jpg," + cells.format(n=n, half=n % 2, file=f) for n, f in enumerate(NAMES)]
    index = read(flat(tmp_path, "\n".join([header, *lines])))
    assert shape(index) == "train:12?" and said in "".join(
        index.remarks.notes + index.remarks.warnings
    )


def test_a_column_or_a_table_can_be_named(tmp_path):
    lines = [f"{stem},{n % 2},{n % 3}" for n, stem in enumerate(NAMES)]
    flat(tmp_path, "\n".join(["id,width,Kind", *lines]))
    assert len(read(tmp_path, "dataset.label_key=kind").classes) == 3
    with pytest.raises(InputError, match="Did you mean kind"):
        read(tmp_path, "dataset.label_key=kinf")
    outside = [f"dataset.label_file='{tmp_path}/labels.csv'", "dataset.label_key=width"]
    assert len(read(tmp_path / "images", *outside, "dataset.format=tfrecord").classes) == 2
    flat(tmp_path, "\n".join(["id,Kind,width", *lines, ""]))
    assert len(read(tmp_path / "images", *outside, "dataset.format=tfrecord").classes) == 3


def test_a_named_column_comes_before_folders(tmp_path):
    rows = (f"{'xy'[n // 6]}/{n % 6},{'pq'[n % 2]},{n}\n" for n in range(12))
    put(put(tmp_path, pictures("x y")), {"meta.csv": "image,dx,age\n" + "".join(rows)})
    assert read(tmp_path).classes == ["x", "y"]
    assert class_names(read(tmp_path, "dataset.label_key=dx")) == ["p", "q"] * 6
    assert len(read(tmp_path, "dataset.label_key=age", "dataset.label_file=meta.csv").classes) == 12


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["-1", "1"], ["-1", "1"]), (["Cessna 172", "A320"], ["A320", "Cessna 172"])],
)
def test_lists_with_spaces(labels, classes, tmp_path):
    lines = (f"{stem} {labels[n % 2]}\n" for n, stem in enumerate(NAMES))
    index = read(flat(tmp_path, "".join(lines), "a.txt"))
    assert (index.classes, class_names(index)) == (classes, labels * 6)


def test_lists_divide_class_folders(tmp_path):
    """As in Food-101. A list of both training and validation samples does not hide the latter."""
    put(tmp_path, pictures("images/a images/b"))
    lists = {"trainval": range(5), "val": [4], "test": [5]}
    for name, numbers in lists.items():
        put(tmp_path, {f"meta/{name}.txt": "".join(f"{c}/{n}\n" for c in "ab" for n in numbers)})
    index = read(tmp_path)
    assert (shape(index), class_names(index, "test")) == ("train:8 val:2 test:2", ["a", "b"])
    assert index.splits["val"].folder == "images" and index.subset


def test_a_table_of_absent_test_images_takes_none_from_training(tmp_path):
    put(put(tmp_path, pictures("train_images")), {"test.csv": "id\n0\n1\n2\n3\n"})
    assert shape(read(tmp_path)) == "train:6?"


def test_a_list_of_splits_that_cannot_be_read_is_warned_of(tmp_path):
    put(put(tmp_path, pictures("a b")), {"train_test_split.txt": "101 0\n102 1\n"})
    assert "may divide the samples" in read(tmp_path).remarks.warnings[0]


def test_images_that_a_table_lacks_are_warned_of(tmp_path):
    index = read(flat(tmp_path, "file,label\n" + rows().replace("1003.jpg", "1,003E+03")))
    assert shape(index) == "train:11" and "images/1003.jpg" in index.remarks.warnings[0]


@pytest.mark.parametrize("form", ["{}.000000", "{},00", "{}.00E+00", "{}.000000000000000000e+00"])
def test_whole_numbers_in_any_notation(form, tmp_path):
    lines = [f"{stem};{form.format(n % 3)}" for n, stem in enumerate(NAMES)]
    assert class_names(read(flat(tmp_path, "\n".join(["id;label", *lines])))) == list("012") * 4


def test_a_slip_among_numbers_and_a_table_that_names_nothing_are_warned_of(tmp_path):
    lines = [f"{stem},{n % 3 if n else 'about 0'}" for n, stem in enumerate(NAMES)]
    assert "'about 0'" in read(flat(tmp_path, "\n".join(["id,label", *lines]))).remarks.warnings[0]
    rounded = read(flat(tmp_path, "id,label\n" + "1.0E+03,1\n" * 12))
    assert shape(rounded) == "train:12?" and "none of its columns" in rounded.remarks.warnings[0]


def test_any_text_can_be_a_class_of_a_copy(tmp_path):
    odd = ["../up", ".hidden", "train", "x" * 300]
    table = "file,label\n" + "".join(f"{stem},{odd[n % 4]}\n" for n, stem in enumerate(NAMES))
    config = trial_config(*folder(flat(tmp_path, table))).dataset
    copy = read(Preparer(print).prepare(config, for_copy=True).root)
    assert sorted(class_names(copy)) == sorted(odd * 3) and copy.label_source is None


def test_img2datasets_files_have_their_labels_beside_them(tmp_path):
    for n in range(12):
        stem = f"0000{n // 6}/{n:09d}"
        label = json.dumps({"label": "ab"[n % 2], "width": 24})
        put(tmp_path, {f"{stem}.jpg": picture(), f"{stem}.json": label, f"{stem[:5]}.parquet": "P"})
    assert class_names(read(tmp_path)) == ["a", "b"] * 6


@pytest.mark.parametrize(
    ("kind", "black", "white", "ending"),
    [
        ("float32", 0, 1, "tif"),
        ("float32", -1, 1, "tif"),
        ("float32", 0, 255, "tif"),
        ("int32", 0, 255, "tif"),
        ("uint16", 0, 4095, "png"),
        ("uint16", 0, 65535, "png"),
    ],
)
def test_deep_pixels_are_scaled_alike_across_a_dataset(kind, black, white, ending, tmp_path):
    for name, level in (("dark", 0.02), ("grey", 0.25), ("light", 0.75)):
        pixels = np.full((8, 8), black + level * (white - black)).astype(kind)
        if kind == "float32":
            pixels[0, :2] = np.nan, -3.4e38
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / f"1.{ending}")
    for format in ("files", "webdataset", "tfrecord-raw"):
        index = read(tmp_path, f"dataset.format={format}")
        found = {s.label: pixels_of(s.content, 3, index.ranges)[4, 4, 0] for s in samples(index)}
        assert [int(found[label]) for label in range(3)] == pytest.approx([5, 64, 191], abs=1.1)
        assert "as black and" in index.remarks.notes[0]


@pytest.mark.parametrize("format", ["AVIF", "JPEG2000", "TGA", "PCX", "QOI", "SGI"])
def test_what_pillow_reads_is_read_by_any_name(format, tmp_path):
    file = io.BytesIO()
    Image.new("RGB", (16, 16), (200, 100, 50)).save(file, format)
    ending = next(end for end, name in Image.registered_extensions().items() if name == format)
    put(tmp_path, {f"1{ending}": file.getvalue(), "2.jpg": file.getvalue()})
    for index in (read(tmp_path), read(tmp_path, "dataset.format=webdataset")):
        colours = [pixels_of(sample.content)[8, 8].tolist() for sample in samples(index)]
        assert (index.damaged, colours) == ([], [pytest.approx([200, 100, 50], abs=4)] * 2)
