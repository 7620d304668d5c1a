"""The archives of published datasets, unpacked into bench's formats. They are not trusted."""

import gzip
import pickle
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bench.data.index import describe
from bench.data.work import Say, Tally
from bench.vision.arrays import ARRAYS
from bench.vision.images import Pixels

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_FASHION = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


def image_folders(archives: list[Path], root: Path, say: Say) -> None:
    """The plain files of a tar, less its top folder."""
    tally = Tally(say, f"Unpacking {archives[0].name}", None)
    with tarfile.open(archives[0], "r|*", bufsize=1 << 18) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{member.name} would land outside the dataset")
            if member.isreg() and len(name.parts) > 1:
                target = root.joinpath(*name.parts[1:])
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(_content(archive, member), file)
                tally.add(1)
    if not any(root.iterdir()):
        raise ValueError("it holds no folder of files")


def cifar10(archives: list[Path], root: Path, say: Say) -> None:
    """The Python edition or the binary one."""
    batches: dict[str, tuple[Any, Any]] = {}
    with tarfile.open(archives[0], "r|*", bufsize=1 << 18) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if not member.isreg() or not name.startswith(("data_batch", "test_batch")):
                continue
            if name.endswith(".bin"):
                rows = np.frombuffer(_content(archive, member).read(), np.uint8).reshape(-1, 3073)
                batches[name] = rows[:, 1:], rows[:, 0]
            else:
                batch = _ArraysOnly(_content(archive, member), encoding="latin1").load()
                batches[name] = batch["data"], batch["labels"]
    for split, prefix in (("train", "data"), ("test", "test")):
        parts = [batches[name] for name in sorted(batches) if name.startswith(prefix)]
        if not parts:
            raise ValueError(f"it holds no {prefix}_batch")
        images, labels = map(np.concatenate, zip(*parts, strict=True))
        _save(root / split, images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels)
    describe(root, _CIFAR10.split())


def fashion_mnist(archives: list[Path], root: Path, say: Say) -> None:
    """Images and labels for training, then for testing."""
    train_images, train_labels, test_images, test_labels = map(_idx, archives)
    _save(root / "train", train_images[..., None], train_labels)
    _save(root / "test", test_images[..., None], test_labels)
    describe(root, _FASHION.split())


def _idx(path: Path) -> Pixels:
    content = path.read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    if not content.startswith(b"\0\0\x08") or len(content) < 8:
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3]).reshape(shape)


def _save(folder: Path, images: Pixels, labels: Any) -> None:
    if images.ndim != 4 or labels.shape != images.shape[:1]:
        raise ValueError(f"its {folder.name} images and labels do not match")
    folder.mkdir()
    np.save(folder / ARRAYS[0], np.ascontiguousarray(images, np.uint8))
    np.save(folder / ARRAYS[1], labels.astype(np.int64))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Any:
    return archive.extractfile(member)


class _ArraysOnly(pickle.Unpickler):
    """A pickle may otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("ndarray", "dtype"):
            return getattr(np, name)
        if module.endswith("core.multiarray") and name == "_reconstruct":
            return np.empty(0).__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and may hold only arrays")
