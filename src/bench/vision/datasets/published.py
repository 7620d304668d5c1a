"""Public datasets, downloaded once or taken from a copy of their archive."""

import gzip
import pickle
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.groups import DatasetConfig
from bench.data.cache import built_once, hash_of
from bench.data.download import download, md5_of
from bench.data.work import Say
from bench.host.folders import cache_root
from bench.vision.datasets import archives

_UNREADABLE = (tarfile.TarError, pickle.UnpicklingError, gzip.BadGzipFile, zlib.error, EOFError)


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
            base, downloads = (config.url or self.url).rstrip("/"), cache_root() / "downloads"
            paths = [
                download(
                    base if base.endswith(name) else f"{base}/{name}", downloads / md5, md5, say
                )
                for name, md5 in self.files.items()
            ]
            self._unpack(paths, root, say)
            for path in paths:
                path.unlink()

        return built_once(official, build)

    def _local(self, given: Path) -> list[Path]:
        if len(self.files) == 1 and given.is_file():
            return [given]
        folder, paths = given.parent if given.is_file() else given, []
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


imagenette = Published(
    "imagenette",
    "https://s3.amazonaws.com/fast-ai-imageclas",
    {"imagenette2.tgz": "fe2fc210e6bb7c5664d602c3cd71e612"},
    archives.image_folders,
)
caltech256 = Published(
    "caltech256",
    "https://data.caltech.edu/records/nyy15-4j048/files",
    {"256_ObjectCategories.tar": "67b4f42ca05d46448c6bb8ecd2220f6d"},
    archives.image_folders,
)
cifar10 = Published(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz",
    {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    archives.cifar10,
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
    archives.fashion_mnist,
    installed="/usr/share/datasets/fashion-mnist",
    repacked=(
        "cf8536b0aa1a6ac5fa3f23001093305c",
        "10bea18fdb374794d4bb42e356e600c9",
        "f78720b4224f21cce2f2ccf2d7a94c9a",
        "0d30e22e447f3c33dab9ed536400ac01",
    ),
)
