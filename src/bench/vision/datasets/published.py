"""Public datasets, downloaded once or taken from a copy of their archive, which is not trusted."""

import gzip
import pickle
import shutil
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.groups import DatasetConfig
from bench.data.cache import built_once, hash_of
from bench.data.download import download, md5_of
from bench.data.index import describe
from bench.data.work import Progress, Say
from bench.host.folders import cache_root
from bench.vision.arrays import ARRAYS
from bench.vision.images import Pixels

_UNREADABLE = (tarfile.TarError, pickle.UnpicklingError, gzip.BadGzipFile, zlib.error, EOFError)
_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_FASHION = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


@dataclass(frozen=True)
class Published:
    name: str
    # The address of the folder that holds the files.
    url: str
    # Each file's MD5, as its makers or torchvision give it.
    files: dict[str, str]
    unpack: Callable[[list[Path], Path, Say], None]
    # Where a system package puts it, and the MD5s of those files, which are compressed anew.
    installed: str | None = None
    repacked: tuple[str, ...] = ()

    def __call__(self, config: DatasetConfig, say: Say) -> Path:
        # The official archive unpacks to one place, wherever it came from.
        official = f"datasets/{self.name}-{hash_of(self.files)}"
        folder = config.archive
        if not folder and not config.url and self.installed and Path(self.installed).is_dir():
            folder = self.installed
        if folder:
            paths = self._local(Path(folder))
            stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
            name = f"datasets/{self.name}-{hash_of(stamps)}"
            return built_once(name, lambda root: self._from_copy(paths, root, say))

        def build(root: Path) -> None:
            base = (config.url or self.url).rstrip("/")
            paths = []
            for name, md5 in self.files.items():
                url = base if base.endswith(name) else f"{base}/{name}"
                paths.append(download(url, cache_root() / "downloads" / md5, md5, say))
            self._unpack(paths, root, say)
            for path in paths:
                path.unlink()

        return built_once(official, build)

    def _local(self, given: Path) -> list[Path]:
        if len(self.files) == 1 and given.is_file():
            return [given]
        folder = given.parent if given.is_file() else given
        paths = []
        for name in self.files:
            spellings = (folder / name, folder / name.removesuffix(".gz"))
            paths.append(next((path for path in spellings if path.is_file()), spellings[0]))
        if missing := [path.name for path in paths if not path.is_file()]:
            raise InputError(
                f"dataset.archive: {folder} has no {', '.join(missing)}. Give the archive, or the "
                "folder that holds it. For images that are unpacked already, use dataset=folder."
            )
        return paths

    def _from_copy(self, paths: list[Path], root: Path, say: Say) -> None:
        for path, md5 in zip(paths, self.files.values(), strict=True):
            if md5_of(path) not in (md5, *self.repacked):
                say(f"Note: the checksum of {path} is not that of the published {self.name}.")
        self._unpack(paths, root, say)

    def _unpack(self, paths: list[Path], root: Path, say: Say) -> None:
        say(f"Unpacking {self.name}; later runs reuse it.")
        try:
            self.unpack(paths, root, say)
        except (*_UNREADABLE, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{', '.join(map(str, paths))} cannot be read as {self.name} ({error}). "
                "Get the archive again, or leave dataset.archive out to download it."
            ) from None


def check(config: TrialConfig) -> None:
    archive = config.dataset.archive
    if archive and not Path(archive).exists():
        raise InputError(f"dataset.archive: {archive} does not exist. Leave it out to download.")


def _unpack_folders(archives: list[Path], root: Path, say: Say) -> None:
    """The plain files of a tar, less its top folder."""
    progress = Progress(say, f"Unpacking {archives[0].name}", None)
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
                progress.add(1)
    if not any(root.iterdir()):
        raise ValueError("it holds no folder of files")


def _unpack_cifar10(archives: list[Path], root: Path, say: Say) -> None:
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


def _unpack_fashion_mnist(archives: list[Path], root: Path, say: Say) -> None:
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


imagenette = Published(
    "imagenette",
    "https://s3.amazonaws.com/fast-ai-imageclas",
    {"imagenette2.tgz": "fe2fc210e6bb7c5664d602c3cd71e612"},
    _unpack_folders,
)
caltech256 = Published(
    "caltech256",
    "https://data.caltech.edu/records/nyy15-4j048/files",
    {"256_ObjectCategories.tar": "67b4f42ca05d46448c6bb8ecd2220f6d"},
    _unpack_folders,
)
cifar10 = Published(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz",
    {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    _unpack_cifar10,
)
fashion_mnist = Published(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
    {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    },
    _unpack_fashion_mnist,
    installed="/usr/share/datasets/fashion-mnist",
    repacked=(
        "cf8536b0aa1a6ac5fa3f23001093305c",
        "10bea18fdb374794d4bb42e356e600c9",
        "f78720b4224f21cce2f2ccf2d7a94c9a",
        "0d30e22e447f3c33dab9ed536400ac01",
    ),
)
