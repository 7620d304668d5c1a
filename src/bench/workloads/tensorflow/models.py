"""The built-in models in Keras, layer for layer as they are in PyTorch."""

from functools import partial
from typing import Any

import keras
from keras import layers

from bench.workloads.job import Job


def small_cnn(job: Job) -> Any:
    x = inputs = _inputs(job)
    for filters in (20, 50):
        x = layers.MaxPooling2D(2)(layers.Conv2D(filters, 5, activation="relu")(x))
    x = layers.Dense(512, activation="relu")(layers.Flatten()(x))
    return keras.Model(inputs, layers.Dense(job.num_classes)(x))


def _resnet(blocks: tuple[int, ...], bottleneck: bool, job: Job) -> Any:
    """torchvision's v1.5. Keras's own have biases, stride elsewhere, and begin at 50 layers."""
    x = inputs = _inputs(job)
    if job.config.dataset.channels == 1:
        x = layers.Concatenate()([x] * 3)
    x = layers.ReLU()(_convolved(x, 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, count in enumerate(blocks):
        for block in range(count):
            x = _block(x, 64 << stage, 2 if stage and not block else 1, bottleneck)
    return keras.Model(inputs, layers.Dense(job.num_classes)(layers.GlobalAveragePooling2D()(x)))


def _block(x: Any, width: int, stride: int, bottleneck: bool) -> Any:
    plan = [(width, 3, stride), (width, 3, 1)]
    if bottleneck:
        plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    y = _convolved(x, *plan[0])
    for convolution in plan[1:]:
        y = _convolved(layers.ReLU()(y), *convolution)
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = _convolved(x, y.shape[-1], 1, stride)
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


resnet18 = partial(_resnet, (2, 2, 2, 2), False)
resnet34 = partial(_resnet, (3, 4, 6, 3), False)
resnet50 = partial(_resnet, (3, 4, 6, 3), True)
resnet101 = partial(_resnet, (3, 4, 23, 3), True)
resnet152 = partial(_resnet, (3, 8, 36, 3), True)
