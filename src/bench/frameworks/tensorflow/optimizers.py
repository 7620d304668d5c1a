"""Keras's optimisers with PyTorch's meaning."""

from typing import Any

from keras import optimizers

from bench.workload.job import Job

_EPSILON = 1e-8
# Keras's own weight decay is always decoupled. For these the stepper adds it to the gradients.
COUPLED = ("sgd", "adam")


def sgd(job: Job, model: Any) -> Any:
    return optimizers.SGD(job.config.optimizer.lr, job.config.optimizer.momentum or 0.0)


def adam(job: Job, model: Any) -> Any:
    return optimizers.Adam(job.config.optimizer.lr, epsilon=_EPSILON)


def adamw(job: Job, model: Any) -> Any:
    settings = job.config.optimizer
    return optimizers.AdamW(settings.lr, settings.weight_decay, epsilon=_EPSILON)
