"""Images in one folder a class, with or without `train/` and `val/` above them."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.contract.config import DatasetConfig, TrialConfig
from bench.contract.errors import InputError
from bench.data.index import DatasetIndex, Split

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


def check(config: TrialConfig) -> None:
    _classes(_split_roots(Path(str(config.dataset.path)))["train"])


def prepare(config: DatasetConfig, say: Callable[[str], None]) -> DatasetIndex:
    return scan(Path(str(config.path)))


def scan(root: Path) -> DatasetIndex:
    roots = _split_roots(root)
    classes = _classes(roots["train"])
    label_of = {name: label for label, name in enumerate(classes)}
    fingerprint = hashlib.sha256()
    splits = {}
    for name, folder in roots.items():
        files, labels = [], []
        for class_name in _classes(folder):
            if class_name not in label_of:
                raise InputError(
                    f"dataset.path: the class {class_name!r} is in {folder} but not in "
                    f"{roots['train']}. Add it there, or remove it."
                )
            for file, size in _images(folder / class_name, class_name):
                files.append(file)
                labels.append(label_of[class_name])
                fingerprint.update(os.fsencode(f"{name}/{file}\0{size}\0"))
        splits[name] = Split(name, str(folder), files, labels)
    return DatasetIndex(classes, splits, fingerprint.hexdigest())


def _split_roots(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"dataset.path: {root} {problem}. Give the folder that holds the images.")
    children = {entry.name for entry in _entries(root) if entry.is_dir()}
    # "train" may be a class, as in a dataset of vehicles: then it holds images and has peers.
    is_class = len(children) > 1 and any(map(_is_image, _entries(root / "train")))
    if "train" not in children or (is_class and "val" not in children):
        return {"train": root}
    return {name: root / name for name in ("train", "val") if name in children}


def _classes(folder: Path) -> list[str]:
    classes = [
        entry.name
        for entry in _entries(folder)
        if entry.is_dir() and any(_images(Path(entry.path), entry.name))
    ]
    if not classes:
        raise InputError(
            f"dataset.path: {folder} has no class folders with images in them. Lay it out as "
            f"{folder / 'CLASS' / 'IMAGE.jpg'}; the endings read are {' '.join(IMAGE_SUFFIXES)}."
        )
    return classes


def _images(folder: Path, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, int]]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images(Path(entry.path), f"{prefix}/{entry.name}", (*above, real))
        elif _is_image(entry):
            try:
                yield f"{prefix}/{entry.name}", entry.stat().st_size
            except OSError as error:
                raise InputError(
                    f"dataset.path: cannot read {entry.path} ({error.strerror}). Mend or remove it."
                ) from None


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(IMAGE_SUFFIXES)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"dataset.path: cannot list {folder} ({error.strerror}).") from None
    return sorted(visible, key=lambda entry: entry.name)
