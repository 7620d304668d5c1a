"""One training or inference step of a Keras model, compiled into a graph."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any, SupportsFloat

import keras
import numpy as np
import tensorflow as tf

from bench.contract.code import load_function
from bench.contract.errors import CannotRunError, WorkloadError
from bench.workloads.job import Batch, Job, Stepper
from bench.workloads.tensorflow import runtime
from bench.workloads.watcher import WatcherClock

_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
# TensorFlow aborts on a borrowed buffer that is not aligned so.
_ALIGNMENT = 64


class KerasStepper(Stepper):
    def __init__(self, job: Job) -> None:
        super().__init__()
        config = job.config
        if not config.channels_last:
            raise CannotRunError(
                "framework=tensorflow has only channels-last models. Leave out channels_last=false."
            )
        runtime.start(job)
        keras.config.set_image_data_format("channels_last")
        keras.mixed_precision.set_global_policy(_POLICIES[config.precision])
        self._job, self._training = job, config.task == "train"
        self._model = load_function(config.entry(config.model))(job)
        if not isinstance(self._model, keras.Layer):
            raise WorkloadError(
                f"model.factory returned {type(self._model).__name__}. With framework=tensorflow "
                "it must return a keras.Model."
            )
        if self._training:
            self._optimizer, self._decay = load_function(config.entry(config.optimizer))(job)
            if config.precision == "fp16":
                self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
        self._watcher = WatcherClock() if job.device.kind == "cuda" else None
        self.clock = self._watcher or self.clock
        self._graph = functools.cache(self._trace)

    def step(self, batch: Batch) -> SupportsFloat | None:
        result = self._run(self._train if self._training else self._infer, batch)
        if self._watcher is None:
            return result if self._training else None
        # The batch is held until the step is done, or its lender might reuse the memory.
        loss = self._watcher.watch(lambda: (float(result), batch)[0])
        return loss if self._training else None

    def accuracy(self, batches: Iterable[Batch]) -> float:
        counts = [(int(self._run(self._correct, batch)), len(batch[1])) for batch in batches]
        return sum(correct for correct, _ in counts) / sum(seen for _, seen in counts)

    def digest(self) -> str | None:
        if not self._training:
            return None
        digest = hashlib.sha256()
        for weight in self._model.weights:
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()

    def _run(self, work: Any, batch: Batch) -> Any:
        tensors = [_borrowed(values, self._job.device.kind == "cuda") for values in batch]
        return self._graph(work, *((tuple(x.shape[1:]), x.dtype) for x in tensors))(*tensors)

    def _trace(self, work: Any, *kinds: tuple[tuple[int, ...], Any]) -> Any:
        """One graph for batches of any length, so that an epoch's last is not traced anew."""

        def graph(inputs: Any, labels: Any) -> Any:
            turned = self._job.is_turned(inputs.shape)
            return work(tf.transpose(inputs, (0, 2, 3, 1)) if turned else inputs, labels)

        signature = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in kinds]
        compiled = tf.function(graph, jit_compile=self._job.config.compile)
        return compiled.get_concrete_function(*signature)

    def _train(self, inputs: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            scores = tf.cast(self._model(inputs, training=True), tf.float32)
            # The sparse form has no deterministic kernel on a GPU.
            if not labels.dtype.is_floating:
                labels = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), scores.shape[-1])
                # A label that is no class would add nothing to the loss. This makes it NaN.
                labels /= tf.reduce_sum(labels, axis=-1, keepdims=True)
            loss = tf.reduce_mean(-tf.reduce_sum(labels * tf.nn.log_softmax(scores), axis=-1))
            scaled = self._optimizer.scale_loss(loss)
        weights = self._model.trainable_weights
        gradients = tape.gradient(scaled, weights)
        if self._decay:
            decay = self._optimizer.scale_loss(self._decay)
            gradients = [g + decay * w.value for g, w in zip(gradients, weights, strict=True)]
        self._optimizer.apply(gradients, weights)
        return loss

    def _infer(self, inputs: Any, labels: Any) -> Any:
        # A graph would drop work whose result is not returned.
        return tf.reduce_sum(tf.cast(self._model(inputs, training=False), tf.float32))

    def _correct(self, inputs: Any, labels: Any) -> Any:
        guesses = tf.argmax(self._model(inputs, training=False), axis=1)
        return tf.math.count_nonzero(guesses == tf.cast(labels, guesses.dtype))


def _borrowed(values: Any, on_gpu: bool = False) -> Any:
    if tf.is_tensor(values):
        return values
    if getattr(values, "is_cuda", False):  # PyTorch's, or DALI's by way of it
        if on_gpu:
            return tf.experimental.dlpack.from_dlpack(values.contiguous().__dlpack__())
        values = values.cpu()
    array = np.asarray(values)
    if array.flags.c_contiguous and array.flags.writeable and not array.ctypes.data % _ALIGNMENT:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.convert_to_tensor(array)
