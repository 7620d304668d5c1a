import statistics
from pathlib import Path

import pytest
from bench.data.folder import scan
from PIL import Image

from bench.contract.config import DatasetConfig
from bench.contract.errors import InputError
from bench.data import sample


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")
    return root


def test_class_folders(tmp_path):
    names = ["b/1.JPG", "a/deep/2.png", "a/notes.txt", "a/._3.jpg", "empty/readme", ".git/4.jpg"]
    lay_out(tmp_path, *names)
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    index = scan(tmp_path)
    (train,) = index.splits.values()
    assert (index.classes, train.files, train.labels) == (
        ["a", "b"],
        ["a/deep/2.png", "b/1.JPG"],
        [0, 1],
    )


def test_validation_uses_the_training_labels(tmp_path):
    index = scan(lay_out(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/b/1.jpg", "test/c/1.jpg"))
    assert (index.classes, index.splits["val"].labels) == (["a", "b"], [1])
    assert Path(index.splits["val"].path(0)) == tmp_path / "val/b/1.jpg"


def test_a_class_may_be_called_train(tmp_path):
    assert scan(lay_out(tmp_path, "train/1.jpg", "bus/1.jpg")).classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "no class folders"), (["train/a/1.jpg", "val/z/1.jpg"], "class 'z'")],
)
def test_bad_folders(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        scan(lay_out(tmp_path, *names))


def test_the_fingerprint_notices_a_changed_file(tmp_path):
    before = scan(lay_out(tmp_path, "a/1.jpg")).fingerprint
    assert scan(tmp_path).fingerprint == before
    (tmp_path / "a/1.jpg").write_bytes(b"longer")
    assert scan(tmp_path).fingerprint != before


def test_the_sample_is_seeded_cached_and_of_imagenets_size(tmp_path, monkeypatch):
    def prepare(cache, seed):
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / cache))
        said = []
        return sample.prepare(DatasetConfig(count=40, classes=4, seed=seed), said.append), said

    (index, said), (_, said_again) = prepare("one", 0), prepare("one", 0)
    assert (len(said), said_again) == (1, [])
    assert prepare("two", 0)[0].fingerprint == index.fingerprint != prepare("two", 1)[0].fingerprint
    paths = [Path(index.splits["train"].path(number)) for number in range(40)]
    assert statistics.median(path.stat().st_size for path in paths) == pytest.approx(
        105e3, rel=0.15
    )
    assert statistics.mode(Image.open(path).size for path in paths) == (500, 375)
