"""The built-in models in Keras, layer for layer as they are in PyTorch."""

from functools import partial
from typing import Any

import keras
from keras import layers

from bench.vision.models.resnet_plan import STEM, Convolution, blocks
from bench.workload.job import Job


def small_cnn(job: Job) -> Any:
    x = inputs = _inputs(job)
    for filters in (20, 50):
        x = layers.MaxPooling2D(2)(layers.Conv2D(filters, 5, activation="relu")(x))
    x = layers.Dense(512, activation="relu")(layers.Flatten()(x))
    return keras.Model(inputs, layers.Dense(job.num_classes)(x))


def _resnet(depth: int, job: Job) -> Any:
    """torchvision's v1.5. Keras's own have biases, stride elsewhere, and begin at 50 layers."""
    x = inputs = _inputs(job)
    if job.config.dataset.channels == 1:
        x = layers.Concatenate()([x] * 3)
    x = layers.ReLU()(_convolved(x, *STEM))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for plan, shortcut in blocks(depth):
        x = _block(x, plan, shortcut)
    return keras.Model(inputs, layers.Dense(job.num_classes)(layers.GlobalAveragePooling2D()(x)))


def _block(x: Any, plan: list[Convolution], shortcut: Convolution | None) -> Any:
    y = _convolved(x, *plan[0])
    for convolution in plan[1:]:
        y = _convolved(layers.ReLU()(y), *convolution)
    if shortcut:
        x = _convolved(x, *shortcut)
    return layers.ReLU()(layers.Add()([x, y]))


def _convolved(x: Any, filters: int, kernel: int, stride: int) -> Any:
    # With a stride, "same" pads one side more than the other.
    uneven = stride > 1 and kernel > 1
    x = layers.Conv2D(
        filters,
        kernel,
        stride,
        "valid" if uneven else "same",
        use_bias=False,
        kernel_initializer=keras.initializers.VarianceScaling(2, "fan_out", "untruncated_normal"),
    )(layers.ZeroPadding2D(kernel // 2)(x) if uneven else x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


def _inputs(job: Job) -> Any:
    return keras.Input((job.config.image_size, job.config.image_size, job.config.dataset.channels))


resnet18, resnet34, resnet50, resnet101, resnet152 = (
    partial(_resnet, depth) for depth in (18, 34, 50, 101, 152)
)
