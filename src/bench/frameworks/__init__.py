"""PyTorch, TensorFlow and MXNet. Each owns its seeding, imports, devices and ranks."""

from bench.core.options import Option
from bench.frameworks.mxnet import MXNET
from bench.frameworks.pytorch import PYTORCH
from bench.frameworks.tensorflow import TENSORFLOW

FRAMEWORKS = {"pytorch": PYTORCH, "tensorflow": TENSORFLOW, "mxnet": MXNET}


def _optimizer(name: str, *frameworks: str) -> dict[str, str]:
    modules = {
        "pytorch": "bench.frameworks.pytorch.optimizers",
        "mxnet": "bench.frameworks.mxnet.stepper",
        "tensorflow": "bench.frameworks.tensorflow.optimizers",
    }
    return {framework: f"{modules[framework]}:{name}" for framework in frameworks}


OPTIMIZERS = {
    "sgd": Option(entries=_optimizer("sgd", "pytorch", "mxnet", "tensorflow"), reads=["momentum"]),
    "adam": Option(entries=_optimizer("adam", "pytorch", "mxnet", "tensorflow")),
    "adamw": Option(entries=_optimizer("adamw", "pytorch", "tensorflow")),
}
