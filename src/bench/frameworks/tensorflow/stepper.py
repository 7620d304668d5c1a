"""One training or inference step of a Keras model, compiled into a graph."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, SupportsFloat

import keras
import numpy as np
import tensorflow as tf

from bench.core.code import load_function
from bench.core.errors import CannotRunError, WorkloadError
from bench.frameworks.tensorflow import runtime
from bench.frameworks.tensorflow.optimizers import COUPLED
from bench.frameworks.tensorflow.runtime import WatcherClock
from bench.workload.batches import Batch
from bench.workload.checkpoint_io import ArrayCheckpointIO, CheckpointIO, Slot
from bench.workload.custom_parts import forward_of, loss_of
from bench.workload.job import Job
from bench.workload.stepper import ModelStepper, Result, Span, expect

_POLICIES = {"fp32": "float32", "bf16": "mixed_bfloat16", "fp16": "mixed_float16"}
# TensorFlow aborts on a borrowed buffer that is not aligned so.
_ALIGNMENT = 64


class KerasStepper(ModelStepper):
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
        self.model = load_function(config.entry(config.model))(job)
        expect("model", self.model, keras.Layer, "a keras.Model")
        self._forward = forward_of(job, self.model)
        self._loss = loss_of(job, self.model, _cross_entropy)
        if self._training:
            entry = str(config.entry(config.optimizer))
            self.optimizer = load_function(entry)(job, self.model)
            expect("optimizer", self.optimizer, keras.optimizers.Optimizer, "a Keras optimiser")
            coupled = entry.rpartition(":")[2] in COUPLED
            self._decay = config.optimizer.weight_decay if coupled else 0.0
            self._rate = self.learning_rate()
            if config.precision == "fp16":
                self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
        self._watcher = WatcherClock() if job.device.kind == "cuda" else None
        self.clock = self._watcher or self.clock
        self._graphs: dict[Any, Any] = {}

    def step(self, batch: Batch) -> SupportsFloat | None:
        result = self._run(self._train if self._training else self._infer, batch)
        if self._training:
            self.last = result if self.keeps_results else None
            result = result.loss
        if self._watcher is None:
            return result if self._training else None
        # The batch is held until the step is done, or its lender might reuse the memory.
        loss = self._watcher.watch(lambda: (float(result), batch)[0])
        return loss if self._training else None

    def rehearse(self, batch: Batch) -> None:
        """XLA compiles the whole step, so this is a real one, which is then undone."""
        variables = list(self.model.variables)
        if self._training:
            variables += self.optimizer.variables
        values = [variable.numpy() for variable in variables]
        try:
            self.step(batch)
            self.clock.synchronize()
        finally:
            self.last = None
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)

    @contextlib.contextmanager
    def profiling(self, stem: Path) -> Iterator[Span]:
        """A folder for XProf, TensorBoard's profiler."""
        with tf.profiler.experimental.Profile(str(stem)):
            yield tf.profiler.experimental.Trace

    def evaluate(self, batch: Batch) -> Result:
        outputs, targets, loss = self._run(self._evaluate, batch)
        return Result(outputs, targets, float(loss))

    def learning_rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self.optimizer.learning_rate))

    def scale_learning_rate(self, factor: float) -> None:
        self.optimizer.learning_rate = self._rate * factor

    def checkpoint_io(self) -> CheckpointIO:
        # Those that are no weights are the states of dropout's generators.
        weights = {weight.path: _slot(weight) for weight in self.model.weights}
        others = [v for v in self.model.variables if v.path not in weights]
        others += self.optimizer.variables if self._training else []
        if len(weights) < len(self.model.weights):
            raise WorkloadError("Some of the model's weights share a name. Name its layers apart.")
        return ArrayCheckpointIO(weights, {f"{n}-{v.name}": _slot(v) for n, v in enumerate(others)})

    def digest(self) -> str | None:
        if not self._training:
            return None
        digest = hashlib.sha256()
        for weight in self.model.weights:
            digest.update(weight.numpy().tobytes())
        return digest.hexdigest()

    def _run(self, work: Any, batch: Batch) -> Any:
        form: Any = (0, 0)
        parts = batch.content
        if not batch.is_pair:
            parts = tf.nest.flatten(batch.content)
            form = tf.nest.map_structure(lambda _: 0, batch.content)
        tensors = [_borrowed(values, self._job.device.kind == "cuda") for values in parts]
        # One graph for batches of any length, so that an epoch's last is not traced anew.
        kinds = tuple((x.shape.rank, tuple(x.shape[1:]), x.dtype) for x in tensors)
        if (key := (work, repr(form), kinds)) not in self._graphs:
            self._graphs[key] = self._trace(work, form, kinds)
        return self._graphs[key](*tensors)

    def _trace(self, work: Any, form: Any, kinds: tuple[Any, ...]) -> Any:
        def graph(first: Any, *others: Any) -> Any:
            if self._job.is_turned(first.shape):
                first = tf.transpose(first, (0, 2, 3, 1))
            return work(tf.nest.pack_sequence_as(form, [first, *others]))

        signature = [tf.TensorSpec((None, *shape)[:rank], dtype) for rank, shape, dtype in kinds]
        compiled = tf.function(graph, jit_compile=self._job.config.compile)
        return compiled.get_concrete_function(*signature)

    def _evaluate(self, content: Any, training: bool = False) -> Result:
        outputs, targets = self._forward(functools.partial(self.model, training=training), content)
        loss = tf.reshape(tf.cast(self._loss(outputs, targets), tf.float32), [])
        loss += sum(tf.reduce_sum(tf.cast(own, tf.float32)) for own in self.model.losses)
        return Result(outputs, targets, loss)

    def _train(self, content: Any) -> Result:
        with tf.GradientTape() as tape:
            result = self._evaluate(content, training=True)
            scaled = self.optimizer.scale_loss(result.loss)
        weights = self.model.trainable_weights
        gradients = tape.gradient(scaled, weights)
        if self._decay:
            decay = self.optimizer.scale_loss(self._decay)
            gradients = [g + decay * w.value for g, w in zip(gradients, weights, strict=True)]
        self.optimizer.apply(gradients, weights)
        return result

    def _infer(self, content: Any) -> Any:
        outputs, _ = self._forward(functools.partial(self.model, training=False), content)
        # A graph would drop work whose result is not returned.
        return tf.add_n([tf.reduce_sum(tf.cast(x, tf.float32)) for x in tf.nest.flatten(outputs)])


def _cross_entropy(scores: Any, labels: Any) -> Any:
    scores = tf.reshape(tf.cast(scores, tf.float32), [-1, scores.shape[-1]])
    # The sparse form has no deterministic kernel on a GPU.
    if not labels.dtype.is_floating:
        labels = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), scores.shape[-1])
        # A label that is no class would add nothing to the loss. This makes it NaN.
        labels /= tf.reduce_sum(labels, axis=-1, keepdims=True)
    labels = tf.reshape(labels, [-1, scores.shape[-1]])
    return tf.reduce_mean(-tf.reduce_sum(labels * tf.nn.log_softmax(scores), axis=-1))


def _slot(variable: Any) -> Slot:
    return Slot(tuple(variable.shape), variable.numpy, variable.assign)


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
