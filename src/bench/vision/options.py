"""The built-in loaders, models, datasets and formats for images."""

from dataclasses import dataclass, replace
from typing import Any

from bench.core.formats import DEFAULT_FORMAT, Format
from bench.core.options import Dataset, Loader, Option
from bench.core.settings import setting
from bench.frameworks.mxnet import MXNET
from bench.frameworks.tensorflow import TENSORFLOW


@dataclass(frozen=True)
class TfDataKeys:
    """A number of -1 is left to tf.data's autotuner."""

    prefetch_size: int | None = setting(None, at_least=-1)
    prefetch_first: bool | None = None
    prefetch_to_gpu: bool | None = setting(None, needs_gpu=True)
    parallel_calls: int | None = setting(None, at_least=-1)
    parallel_reads: int | None = setting(None, at_least=-1)
    private_threads: int | None = setting(None, at_least=0, at_most=1024)
    cache: str | None = setting(None, choices=("none", "memory", "disk"))


@dataclass(frozen=True)
class FastKeys:
    # None is `build`.
    jpeg_index: str | None = setting(None, choices=("build", "prebuilt", "none"))


@dataclass(frozen=True)
class WebDatasetKeys:
    shard_shuffle: bool = True


@dataclass(frozen=True)
class LitDataKeys:
    max_pre_download: int = setting(2, at_least=1, at_most=1024)
    # Such as 50GB.
    max_cache_size: str | None = None


@dataclass(frozen=True)
class HfDatasetsKeys:
    streaming: bool = False

    @property
    def formats(self) -> list[str]:
        return ["parquet" if self.streaming else "arrow"]


@dataclass(frozen=True)
class GrainKeys:
    processes: bool = True
    read_threads: int = setting(16, at_least=1, at_most=1024)


@dataclass(frozen=True)
class TorchDataKeys:
    method: str = setting("thread", choices=("thread", "process"))
    in_order: bool = True


@dataclass(frozen=True)
class SpdlKeys:
    read_threads: int = setting(16, at_least=1, at_most=1024)
    in_order: bool = False


def _library(name: str, package: str, keys: type, format: str, **fields: Any) -> Loader:
    module = f"bench.vision.loaders.libraries.{name.replace('-', '_')}"
    return Loader(
        entry=f"{module}:batches",
        keys=keys,
        formats=[format],
        writer=f"{module}:write" if fields.pop("has_writer", False) else None,
        calls_transform=True,
        evaluates=True,
        tunable=True,
        packages=[package],
        install=f"pip install {package.partition('.')[0]} (bench's extra `{name}`)",
        **fields,
    )


_PYTORCH_CPU = Loader(
    calls_transform=True,
    entry="bench.vision.loaders.pytorch_cpu:batches",
    evaluates=True,
    tunable=True,
    packages=["torchvision"],
    install="pip install torchvision",
)
_DALI_CPU = Loader(
    entry="bench.vision.loaders.dali:on_cpu",
    evaluates=True,
    tunable=True,
    readers=1,
    opens_files=True,
    needs_linux=True,
    packages=["nvidia.dali"],
    install="pip install nvidia-dali-cuda130 (bench's extra `dali`; for older drivers "
    "`dali-cuda12` or `dali-cuda11`)",
)
LOADERS = {
    "pytorch-cpu": _PYTORCH_CPU,
    "pytorch-gpu": replace(
        _PYTORCH_CPU,
        entry="bench.vision.loaders.pytorch_gpu:batches",
        calls_transform=False,
        needs_gpu=True,
        check_gpu="bench.vision.loaders.pytorch_gpu:check_gpu",
        without_gpu="loader=pytorch-cpu",
    ),
    "dali-cpu": _DALI_CPU,
    "dali-gpu": replace(
        _DALI_CPU,
        entry="bench.vision.loaders.dali:on_gpu",
        needs_gpu=True,
        check_gpu="bench.vision.loaders.dali:check_gpu",
        without_gpu="loader=dali-cpu",
    ),
    "fast-cpu": Loader(
        entry="bench.vision.loaders.fast.loader:batches",
        keys=FastKeys,
        evaluates=True,
        tunable=True,
        note="loader=fast-cpu composes its flips and rotations into one warp, which makes "
        "aug_load nearly free. It would not be for steps that cannot be composed.",
        packages=["cv2", "simplejpeg"],
        install="pip install opencv-python-headless simplejpeg (bench's extra `fast`)",
    ),
    "tf-data": Loader(
        entry="bench.vision.loaders.tf_data:batches",
        keys=TfDataKeys,
        opens_files=True,
        evaluates=True,
        tunable=True,
        sees_one_gpu=True,
        packages=["tensorflow"],
        install=TENSORFLOW.install,
    ),
    "gluon": Loader(
        entry="bench.vision.loaders.gluon:batches",
        calls_transform=True,
        evaluates=True,
        packages=MXNET.packages,
        requirements=MXNET.requirements,
    ),
    "webdataset": _library(
        "webdataset", "webdataset", WebDatasetKeys, "webdataset", has_writer=True
    ),
    "litdata": _library(
        "litdata", "litdata", LitDataKeys, "litdata", opens_files=True, shards_itself=True
    ),
    "hf-datasets": _library(
        "hf-datasets", "datasets", HfDatasetsKeys, "arrow", has_writer=True, opens_files=True
    ),
    "grain": _library("grain", "grain", GrainKeys, "array-record", opens_files=True),
    "torchdata": _library("torchdata", "torchdata", TorchDataKeys, DEFAULT_FORMAT),
    "spdl": _library("spdl", "spdl.pipeline", SpdlKeys, DEFAULT_FORMAT),
    "cached": Loader(
        calls_transform=True,
        entry="bench.vision.loaders.pytorch_cpu:cached",
        unchecked="it reuses one batch by design, to show what a free loader would give",
        is_upper_bound=True,
        packages=["torchvision"],
        install="pip install torchvision",
    ),
}


def _resnet(name: str) -> Option:
    return Option(
        entries={
            "pytorch": f"bench.vision.models.torchvision:{name}",
            "tensorflow": f"bench.vision.models.keras:{name}",
            "mxnet": f"bench.vision.models.gluon:{name}",
        }
    )


MODELS = {
    **{f"resnet{depth}": _resnet(f"resnet{depth}") for depth in (18, 34, 50, 101, 152)},
    "small-cnn": Option(
        entries={
            "pytorch": "bench.vision.models.small_cnn:build",
            "tensorflow": "bench.vision.models.keras:small_cnn",
            "mxnet": "bench.vision.models.gluon:small_cnn",
        },
        check="bench.vision.models.small_cnn:check",
        reads=["init"],
    ),
    "torchvision": Option(
        entries={"pytorch": "bench.vision.models.torchvision:by_name"},
        check="bench.vision.models.torchvision:check",
        reads=["arch", "options"],
        packages=["torchvision"],
        install="pip install torchvision",
    ),
}


def _published(function: str, format: str, *reads: str) -> Dataset:
    module = "bench.vision.datasets.published"
    return Dataset(
        entry=f"{module}:{function}",
        check=f"{module}:check",
        format=format,
        reads=["archive", "url", *reads],
    )


def _generated(name: str, *reads: str) -> Dataset:
    module = "bench.vision.datasets.generated"
    return Dataset(
        entry=f"{module}:{name}",
        check=f"{module}:check_{name}",
        format=DEFAULT_FORMAT,
        reads=["count", "classes", *reads],
    )


ARRAY_FORMAT = "memory"
DATASETS = {
    "sample": _generated("sample"),
    "synthetic": _generated("synthetic", "shape"),
    "imagenette": _published("imagenette", DEFAULT_FORMAT),
    "caltech256": _published("caltech256", DEFAULT_FORMAT),
    "cifar10": _published("cifar10", ARRAY_FORMAT, "shape"),
    "fashion-mnist": _published("fashion_mnist", ARRAY_FORMAT, "shape"),
}
FORMATS = {
    ARRAY_FORMAT: Format(
        entry="bench.vision.arrays:Arrays",
        pattern=r"(^|/)(images|labels)\.npy$",
        decoded=True,
        sharded=False,
        in_memory=True,
    )
}
