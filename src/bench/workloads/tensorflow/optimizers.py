"""Keras's optimisers with PyTorch's meaning: each, and the decay to add to its gradients."""

from typing import Any

from keras import optimizers

from bench.workloads.job import Job

_EPSILON = 1e-8


def sgd(job: Job) -> tuple[Any, float]:
    settings = job.config.optimizer
    return optimizers.SGD(settings.lr, settings.momentum or 0.0), settings.weight_decay


def adam(job: Job) -> tuple[Any, float]:
    settings = job.config.optimizer
    return optimizers.Adam(settings.lr, epsilon=_EPSILON), settings.weight_decay


def adamw(job: Job) -> tuple[Any, float]:
    settings = job.config.optimizer
    return optimizers.AdamW(settings.lr, settings.weight_decay, epsilon=_EPSILON), 0.0
