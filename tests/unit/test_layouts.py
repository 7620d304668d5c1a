"""Folders of images as people have them: each is in the right split, or a message says why."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.core.errors import InputError
from bench.core.groups import DatasetConfig
from bench.data.listing import list_files
from bench.data.recognise import recognise
from bench.data.storage import Storage
from bench.sweep.plan.input.overrides import tidied
from bench.sweep.store.datasets import one_line
from bench.vision.images import ImageContent
from layouts import class_names, picture, pictures, put, read, shape

KNOWN = {
    "COCO": ("train2017 val2017", "train:6? val:6?", []),
    "Kaggle": ("train_images test_images", "train:6? test:6?", []),
    "dogs and cats": ("train test1", "train:6? test:6?", []),
    "scenes": ("seg_train/seg_train/a seg_train/seg_train/b seg_test/a", "train:12 test:6", "ab"),
    "a level too high": (
        "pets/train/a pets/train/b pets/val/a pets/val/b",
        "train:12 val:12",
        "ab",
    ),
    "classes two levels down": ("download/pets/a download/pets/b", "train:12", "ab"),
    "splits within train": ("train/train/a train/train/b train/val/a", "train:12 val:6", "ab"),
    "ImageNet": (
        "ILSVRC/Data/CLS-LOC/train/a ILSVRC/Data/CLS-LOC/train/b ILSVRC/Data/CLS-LOC/val",
        "train:12 val:6?",
        "ab",
    ),
    "ImageNet's tars": (
        "ILSVRC2012_img_train/a ILSVRC2012_img_train/b val",
        "train:12 val:6?",
        "ab",
    ),
    "Tiny ImageNet": ("train/a/images train/b/images test/images", "train:12 test:6?", "ab"),
    "GTSRB": (
        "Final_Training/Images/a Final_Training/Images/b Final_Test/Images",
        "train:12 test:6?",
        "ab",
    ),
    "Roboflow's YOLO": ("train/images valid/images test/images", "train:6? val:6? test:6?", []),
    "Ultralytics' YOLO": ("images/train images/val", "train:6? val:6?", []),
    "masks": ("images/train images/val masks/train masks/val", "train:6? val:6?", []),
    "VOC": ("VOC/JPEGImages VOC/SegmentationClass VOC/SegmentationObject", "train:6?", []),
    "one folder": ("img_align_celeba", "train:6?", []),
    "only val": ("val/a val/b", "train:12", "ab"),
    "eval": ("train/a train/b eval/a", "train:12 val:6", "ab"),
    "test beside the classes": ("a b test/a test/b", "train:12 test:12", "ab"),
    "only val has labels": ("train val/a val/b", "train:6? val:12", "ab"),
    "vehicles": ("bus car train", "train:18", ["bus", "car", "train"]),
    "class names": ("bullet_train test_tube", "train:12", ["bullet_train", "test_tube"]),
    "parts": ("images_001/images images_002/images", "train:12?", []),
    "protective gear": ("gloves images masks", "train:18", ["gloves", "images", "masks"]),
    "face masks": ("mask no_mask", "train:12", ["mask", "no_mask"]),
    "folders within classes": ("a/x a/y b/x b/train", "train:24", "ab"),
}


@pytest.mark.parametrize(("folders", "splits", "classes"), KNOWN.values(), ids=KNOWN)
def test_known_layouts(folders, splits, classes, tmp_path):
    index = read(put(tmp_path, [*pictures(folders), "README.md"]))
    assert (shape(index), index.classes) == (splits, list(classes))
    assert (index.remarks.warnings, index.ignored_names) == ([], ["README.md"])


def test_a_loader_is_given_the_folder_that_holds_the_classes(tmp_path):
    above = read(put(tmp_path / "1", pictures("pets/train/train/a pets/train/train/b pets/val/a")))
    assert [split.folder for split in above.splits.values()] == ["pets/train/train", "pets/val"]
    assert one_line(above) == (
        "Dataset: train 12 (in pets/train/train), val 6 (in pets/val); 2 classes (a, b); "
        "format files."
    )
    # ImageFolder needs the folder above a lone one.
    assert read(put(tmp_path / "2", pictures("faces"))).splits["train"].folder == ""


@pytest.mark.parametrize(
    ("folders", "cause", "answer", "splits", "classes"),
    [
        ("data_256 val_256", "val_256 is a split or a class", 0, "train:6? val:6?", []),
        ("cat dog test", "test is a split or a class", 0, "train:12 test:6?", ["cat", "dog"]),
        ("cat dog test", "test is a split or a class", 1, "train:18", ["cat", "dog", "test"]),
        ("a b copy/a copy/b", "like a second copy", 0, "train:12", ["a", "b"]),
        (
            "a/train/ok a/test/ok a/test/bad b/train/ok b/test/ok",
            "a/train, b/",
            0,
            "train:12 test:18",
            ["a", "b"],
        ),
        ("train2014 train2017 val2017", "train2014, train2017", 0, "train:6?", []),
        ("a/train a/val b/train b/val", "a/train, b/train", 0, "train:12 val:12", ["a", "b"]),
    ],
)
def test_a_question_comes_with_answers_that_work(folders, cause, answer, splits, classes, tmp_path):
    with pytest.raises(InputError, match=cause) as asked:
        read(put(tmp_path, pictures(folders)))
    offered = [part for part in str(asked.value).split(" add ") if "dataset.splits" in part]
    text = offered[answer].partition(". For")[0].partition(", or")[0].removesuffix(".")
    words = [word for word in shlex.split(text.rpartition("as in")[2]) if "=" in word]
    index = read(tmp_path, *tidied(words))
    assert (shape(index), index.classes) == (splits, classes)


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("dataset.splits.train=day1 dataset.splits.val=2017", "train:12 val:6"),
        ("dataset.splits={train:day1,validation:2017}", "train:12 val:6"),
        ("+dataset.splits.train=day*", "train:24"),
        ("dataset.splits.train=day{1,2}/ dataset.splits.test=./2017", "train:24 test:6"),
        ("dataset.splits.train=[day1,day2] dataset.labels=no", "train:24?"),
    ],
)
def test_splits_by_name(typed, found, tmp_path):
    put(tmp_path, pictures("day1/a day1/b day2/a day2/b 2017/b"))
    assert shape(read(tmp_path, *tidied(typed.split()))) == found


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("dataset.splits.train=dya1", "no images at dya1"),
        ("dataset.splits.val=day1", "needs the one for training"),
        ("dataset.splits.trian=day1", "no key dataset.splits.trian"),
        ("dataset.splits.train=day1 dataset.splits.val=day1", "only files of another split"),
        ("dataset.splits.train=day{1..3}", "has no day3"),
        ("dataset.numeric_classes=true", "named by different numbers"),
    ],
)
def test_splits_that_cannot_be(typed, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(put(tmp_path, pictures("day1 day2")), *tidied(typed.split()))


def test_a_second_level_of_folders_is_pointed_out_and_can_be_chosen(tmp_path):
    index = read(put(tmp_path, pictures("art/cup art/pen photo/cup photo/pen")))
    assert (
        index.classes == ["art", "photo"] and "'dataset.splits.train=*'" in index.remarks.notes[0]
    )
    assert read(tmp_path, *tidied(["dataset.splits.train=*"])).classes == ["cup", "pen"]


def test_a_mask_beside_its_image_is_no_sample(tmp_path):
    put(tmp_path, [*pictures("a b"), "a/0_mask.png", "a/0_mask_1.png", "b/with_mask_1.png"])
    assert shape(read(tmp_path)) == "train:13"


def test_litter_and_a_lost_split_do_not_share_a_note(tmp_path):
    put(tmp_path, [*pictures("train/a train/b extra/a"), "README.md", "train/cover.jpg"])
    index = read(tmp_path)
    assert index.ignored_names == ["README.md", "train/cover.jpg"]
    (warning,) = index.remarks.warnings
    assert warning.startswith("6 images in extra/ belong to no split")


def test_many_images_beside_the_class_folders_are_warned_of(tmp_path):
    put(tmp_path, pictures("a b ."))
    assert "6 of the 18 samples of train are left out" in read(tmp_path).remarks.warnings[0]
    assert shape(read(tmp_path, "dataset.labels=false")) == "train:18?"


def test_a_broken_link_is_an_error_that_says_so(tmp_path):
    put(tmp_path, pictures("train/a train/b"))
    (tmp_path / "train/a/gone.jpg").symlink_to("../../blobs/1")
    (damage,) = read(tmp_path).damaged
    assert damage.problem == "it is a broken link to ../../blobs/1"
    (tmp_path / "val").symlink_to("/unmounted/val")
    with pytest.raises(InputError, match="val is a broken link: it leads to /unmounted/val"):
        read(tmp_path)
    with pytest.raises(InputError, match=r"dataset\.path: .*val is a broken link"):
        read(tmp_path / "val")
    skipping = read(tmp_path, "dataset.damaged=skip")
    assert shape(skipping) == "train:12" and "val is left out" in skipping.remarks.warnings[0]


@pytest.mark.parametrize(
    "files",
    [
        {"teaser.png": picture(0, "PNG"), "corpus.bin": bytes(100_000)},
        {"docs/a.jpg": picture(), "assets/b.jpg": picture()} | {f"{n}.txt": "x" for n in range(9)},
        {f"{n}/cover.jpg": picture() for n in range(12)}
        | {f"{n // 5}/{n}.wav": bytes(1000) for n in range(60)},
    ],
)
def test_a_few_pictures_beside_other_data_are_not_the_dataset(files, tmp_path):
    with pytest.raises(InputError, match=r"has few images .* beside \d+ other files"):
        read(put(tmp_path, files))
    count = sum(name.endswith("g") for name in files)
    assert len(read(tmp_path, *tidied(["dataset.splits.train=."])).splits["train"]) == count


def test_numbered_folders_keep_torchvisions_order_unless_asked(tmp_path):
    put(tmp_path, pictures(" ".join(map(str, range(12))), 1))
    index = read(tmp_path)
    assert index.classes[:3] == ["0", "1", "10"]
    assert "10 has the label 2" in index.remarks.notes[0]
    for format in ("files", "parquet"):
        numeric = read(tmp_path, "dataset.numeric_classes=true", f"dataset.format={format}")
        assert numeric.classes == list(map(str, range(12))) and not numeric.remarks.notes
    split = read(tmp_path, "dataset.numeric_classes=true").splits["train"]
    assert list(split.labels) == [int(name.partition("/")[0]) for name in split.files]


@pytest.mark.parametrize("format", ["files", "tfrecord", "webdataset", "parquet", "memory"])
def test_a_split_stays_unlabelled_in_a_converted_copy(format, tmp_path):
    put(tmp_path, pictures("train/a train/b val test/b"))
    index = read(tmp_path, f"dataset.format={format}", "dataset.copies=2")
    assert (shape(index), class_names(index, "test")) == ("train:24 val:6? test:6", ["b"] * 6)


def test_a_copy_made_before_a_split_was_found_is_not_reused(tmp_path):
    put(tmp_path, pictures("train/a train/b val"))
    earlier = read(tmp_path, "dataset.format=tfrecord")
    for shard in earlier.splits["val"].files:
        (tmp_path / earlier.root / shard).unlink()
    assert shape(read(tmp_path, "dataset.format=tfrecord")) == "train:12 val:6?"


STYLES = [
    {"train": "train", "val": "val", "test": "test"},
    {"train": "Training", "val": "Validation", "test": "Testing"},
    {"train": "train2017", "val": "val2017", "test": "test2017"},
    {"train": "birds_train", "val": "birds_valid", "test": "birds_test"},
    {"train": "TrainImages", "val": "ValImages", "test": "TestImages"},
    {"train": "train_set", "val": "dev", "test": "test-data"},
]
WRAPPERS = st.lists(st.sampled_from(["data", "archive", "v1.2", "my set", "raw"]), max_size=3)
CLASSES = ["cat", "dog", "7", "10", "bullet_train", "test_tube", "train", "é x", "mask"]


@st.composite
def generated(draw):
    """Each image's name with its split and class, and some litter."""
    style, above = draw(st.sampled_from(STYLES)), draw(WRAPPERS)
    classes = draw(st.lists(st.sampled_from(CLASSES), min_size=2, max_size=4, unique=True))
    held_out = draw(st.sets(st.sampled_from(["val", "test"])))
    has_train_folder, classes_first = (
        bool(held_out) or draw(st.booleans()),
        draw(st.integers(0, 9)) == 0,
    )
    classes_first = classes_first and "train" not in classes
    inner, below = draw(st.sampled_from([[], ["images"]])), draw(st.sampled_from([[], ["images"]]))
    truth = {}
    for split in ["train", *sorted(held_out)]:
        own = [style[split]] if has_train_folder else []
        for name in classes if classes_first or draw(st.integers(0, 3)) else [None]:
            parts = [*own, *inner, *([name, *below] if name else [])]
            if classes_first and name:
                parts = [name, *own]
            for number in range(draw(st.integers(4, 6))):
                truth["/".join([*above, *parts, f"{number}.jpg"])] = split, name
    litter = draw(st.sets(st.sampled_from(["README.md", ".DS_Store", "LICENSE", "meta/info.json"])))
    return truth, sorted(litter)


@settings(max_examples=250)
@given(generated())
def test_each_image_is_in_its_split_or_a_message_says_why_not(tmp_path_factory, layout):
    truth, litter = layout
    storage = Storage(
        str(put(tmp_path_factory.mktemp("layout"), dict.fromkeys([*truth, *litter], "")))
    )
    try:
        index = recognise(storage, list_files(storage, ImageContent(), print), DatasetConfig())
    except InputError as error:
        # Only classes above the splits may be a question.
        assert "dataset.splits.train=" in str(error)
        assert any(path.split("/")[-2] != name != "images" for path, (_, name) in truth.items())
        return
    found = {}
    for name, split in index.splits.items():
        for file, label in zip(split.files, split.labels, strict=True):
            found[file] = name, index.classes[label] if index.has_labels(split) else None
    assert found == truth
