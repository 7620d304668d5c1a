"""The built-in models in Gluon, layer for layer as they are in PyTorch."""

from functools import partial
from typing import Any

import mxnet as mx
from mxnet.gluon import nn

from bench.vision.models.resnet_plan import STEM, Convolution, blocks
from bench.workload.job import Job


def small_cnn(job: Job) -> Any:
    features = [
        layer
        for filters in (20, 50)
        for layer in (nn.Conv2D(filters, 5, activation="relu"), nn.MaxPool2D(2))
    ]
    return _sequential(*features, nn.Dense(512, activation="relu"), nn.Dense(job.num_classes))


def _resnet(depth: int, job: Job) -> Any:
    """The model zoo's have biases, and stride elsewhere."""
    stem = [_convolved(*STEM), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)]
    if job.config.dataset.channels == 1:
        stem.insert(0, nn.HybridLambda(lambda F, x: F.concat(x, x, x)))
    body = (_Block(*block) for block in blocks(depth))
    return _sequential(*stem, *body, nn.GlobalAvgPool2D(), nn.Dense(job.num_classes))


class _Block(nn.HybridBlock):  # type: ignore[misc]
    def __init__(self, plan: list[Convolution], shortcut: Convolution | None) -> None:
        super().__init__()
        layers = [layer for each in plan for layer in (_convolved(*each), nn.Activation("relu"))]
        self.main = _sequential(*layers[:-1])
        self.shortcut = _convolved(*shortcut) if shortcut else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.relu(self.main(x) + (x if self.shortcut is None else self.shortcut(x)))


def _convolved(filters: int, kernel: int, stride: int) -> Any:
    start = mx.init.Xavier("gaussian", "out", magnitude=2)
    convolution = nn.Conv2D(
        filters, kernel, stride, kernel // 2, use_bias=False, weight_initializer=start
    )
    return _sequential(convolution, nn.BatchNorm())


def _sequential(*layers: Any) -> Any:
    model = nn.HybridSequential()
    model.add(*layers)
    return model


resnet18, resnet34, resnet50, resnet101, resnet152 = (
    partial(_resnet, depth) for depth in (18, 34, 50, 101, 152)
)
