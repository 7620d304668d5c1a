"""One training or inference step of a Gluon model."""

import contextlib
import hashlib
from functools import partial
from typing import Any, SupportsFloat

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

from bench.core.code import load_function
from bench.core.errors import CannotRunError
from bench.host.gpus import cuda_uuid, list_gpus
from bench.workload.batches import Batch, arrays_in, map_arrays
from bench.workload.checkpoint_io import ArrayCheckpointIO, CheckpointIO, Slot
from bench.workload.custom_parts import forward_of, loss_of
from bench.workload.devices import check_index
from bench.workload.job import Job
from bench.workload.stepper import ModelStepper, Result, expect


def select_gpu(index: int) -> tuple[str, str]:
    if not mx.runtime.Features().is_enabled("CUDA") or not mx.context.num_gpus():
        raise CannotRunError(
            "This MXNet cannot use a GPU. Use device=cpu, or a CUDA build with its toolkit "
            "installed, as in \"env.requirements=['mxnet-cu117==1.9.1','numpy==1.23.5']\"."
        )
    check_index(index, mx.context.num_gpus())
    uuid = cuda_uuid(index)
    return uuid, next((gpu.name for gpu in list_gpus() if gpu.uuid == uuid), "GPU")


def sgd(job: Job, model: Any) -> Any:
    settings = job.config.optimizer
    momentum = settings.momentum or 0.0
    return mx.optimizer.SGD(momentum, learning_rate=settings.lr, wd=settings.weight_decay)


def adam(job: Job, model: Any) -> Any:
    return mx.optimizer.Adam(job.config.optimizer.lr, wd=job.config.optimizer.weight_decay)


class GluonStepper(ModelStepper):
    def __init__(self, job: Job) -> None:
        super().__init__()
        config = job.config
        if config.precision != "fp32" or config.channels_last:
            raise CannotRunError("framework=mxnet needs precision=fp32 and channels_last=false.")
        self._job, self._training = job, config.task == "train"
        self._context = mx.gpu(job.gpu_index) if job.device.kind == "cuda" else mx.cpu()
        self.model = load_function(config.entry(config.model))(job)
        expect("model", self.model, gluon.Block, "a gluon.Block")
        self._weights = self.model.collect_params()
        # It passes over those that a factory has initialised, with a warning.
        self._weights.initialize(mx.init.Xavier(), self._context)
        self._weights.reset_ctx(self._context)
        if not config.model.factory:  # their shapes follow from the first input
            side = config.image_size
            self.model(mx.nd.zeros((1, config.dataset.channels, side, side), self._context))
        if config.compile:
            self.model.hybridize(static_alloc=True)
        self._forward = forward_of(job, self.model)
        entropy = gluon.loss.SoftmaxCrossEntropyLoss()
        self._loss = loss_of(job, self.model, lambda scores, labels: entropy(scores, labels).mean())
        if self._training:
            self.optimizer = load_function(config.entry(config.optimizer))(job, self.model)
            expect("optimizer", self.optimizer, mx.optimizer.Optimizer, "an MXNet optimiser")
            self._trainer = gluon.Trainer(self._weights, self.optimizer)
            self._rate = self.learning_rate()
        mx.nd.waitall()

    def step(self, batch: Batch) -> SupportsFloat | None:
        """It returns when the engine is done, which would otherwise queue steps without end."""
        content = self._on_device(batch)
        if not self._training:
            for output in arrays_in(self._forward(self.model, content)[0]):
                output.wait_to_read()
            return None
        outputs, targets, loss = self._find_gradients(content)
        self._trainer.step(1)
        # The loss is ready before the backward pass and the update are.
        mx.nd.waitall()
        value = float(loss.asscalar())
        self.last = Result(outputs, targets, value) if self.keeps_results else None
        return value

    def rehearse(self, batch: Batch) -> None:
        """Without the update, only what has no gradient changes, such as batch norm's means."""
        if not self._training:
            self.step(batch)
            return
        statistics = [weight for weight in self._weights.values() if weight.grad_req == "null"]
        values = [_read(weight) for weight in statistics]
        try:
            self._find_gradients(self._on_device(batch))
            mx.nd.waitall()
        finally:
            for weight, value in zip(statistics, values, strict=True):
                _write(weight, value)

    def _find_gradients(self, content: Any) -> Result:
        with autograd.record():
            outputs, targets = self._forward(self.model, content)
            loss = self._loss(outputs, targets)
        loss.backward()
        return Result(outputs, targets, loss)

    def evaluate(self, batch: Batch) -> Result:
        outputs, targets = self._forward(self.model, self._on_device(batch))
        return Result(outputs, targets, float(self._loss(outputs, targets).asscalar()))

    def learning_rate(self) -> float:
        return float(self.optimizer.learning_rate)

    def scale_learning_rate(self, factor: float) -> None:
        self.optimizer.set_learning_rate(self._rate * factor)

    def checkpoint_io(self) -> CheckpointIO:
        """Gluon's own files of an optimiser's state are pickles, hence its private names here."""
        named = self.model._collect_params_with_prefix()
        weights = {
            name: Slot(tuple(p.shape), partial(_read, p), partial(_write, p))
            for name, p in named.items()
        }
        if not self._training:
            return ArrayCheckpointIO(weights, {})
        states, counts = self._trainer._updaters[0].states, self.optimizer._index_update_count
        slots = {
            f"{index}-{number}": Slot(array.shape, array.asnumpy, partial(_fill, array))
            for index, state in states.items()
            for number, array in enumerate(arrays_in(state))
        }
        slots["updates"] = Slot(
            (), lambda: list(counts.items()), lambda to: counts.update(to.tolist())
        )
        return ArrayCheckpointIO(weights, slots)

    def digest(self) -> str | None:
        if not self._training:
            return None
        digest = hashlib.sha256()
        for weight in self._weights.values():
            with contextlib.suppress(gluon.parameter.DeferredInitializationError):
                digest.update(weight.data().asnumpy().tobytes())
        return digest.hexdigest()

    def _on_device(self, batch: Batch) -> Any:
        if not batch.is_pair:
            return map_arrays(self._moved, batch.content)
        inputs, labels = map(self._moved, batch.content)
        if self._job.is_turned(inputs.shape):
            inputs = inputs.transpose((0, 3, 1, 2))
        return inputs, labels.astype("float32", copy=False)

    def _moved(self, values: Any) -> Any:
        if isinstance(values, mx.nd.NDArray):
            return values.as_in_context(self._context)
        return mx.nd.array(np.asarray(values), self._context)


def _read(weight: Any) -> Any:
    return weight.data().asnumpy()


def _write(weight: Any, values: Any) -> None:
    weight.set_data(mx.nd.array(values, dtype=weight.dtype))


def _fill(array: Any, values: Any) -> None:
    array[:] = values
