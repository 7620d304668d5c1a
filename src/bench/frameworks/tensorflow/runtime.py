"""TensorFlow's process-wide settings, which must precede its first operation, and its clock."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bench.core.errors import CannotRunError
from bench.host.cores import allowed_cores, whole_cores
from bench.host.gpus import cuda_uuid
from bench.measure.clock import Clock
from bench.workload.devices import check_index
from bench.workload.job import Job

# Only the chosen GPU is visible.
GPU = "/GPU:0"


def select_gpu(index: int) -> tuple[str, str]:
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise CannotRunError(
            f"TensorFlow {tf.__version__} finds no GPU that it can use. Its CUDA libraries would "
            "overwrite PyTorch's, so give it an environment of its own: add loader=tf-data "
            f"\"env.requirements=['tensorflow[and-cuda]=={tf.__version__}']\". Or use device=cpu."
        )
    check_index(index, len(gpus))
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices(gpus[index], "GPU")
        # Or it would take all the memory, from a GPU loader and from `peak_gpu_mb`.
        tf.config.experimental.set_memory_growth(gpus[index], True)
    name = tf.config.experimental.get_device_details(gpus[index]).get("device_name", "GPU")
    return cuda_uuid(index), name


def start(job: Job) -> None:
    config = job.config
    steps_here = config.builds_model and config.framework.name == "tensorflow"
    uses_gpu = (steps_here and job.device.kind == "cuda") or bool(config.loader.gpu_keys)
    if uses_gpu:
        select_gpu(job.gpu_index)
    with contextlib.suppress(RuntimeError):  # it has started already
        if not uses_gpu:
            tf.config.set_visible_devices([], "GPU")
        # It counts the host's cores, not a container's share of them.
        if whole_cores() < len(allowed_cores()):
            tf.config.threading.set_intra_op_parallelism_threads(whole_cores())
    if config.determinism.algorithms:
        tf.config.experimental.enable_op_determinism()


# When a step was seen to be done, and its result.
_Done = Future[tuple[float, float]]


@dataclass(frozen=True)
class Later:
    done: _Done

    def __float__(self) -> float:
        return self.done.result()[1]


class WatcherClock(Clock):
    """TensorFlow has no timing events, so a thread waits for each step's result."""

    def __init__(self) -> None:
        self._watcher = ThreadPoolExecutor(1)
        self.watch(float)

    def watch(self, wait: Callable[[], float]) -> Later:
        def watched() -> tuple[float, float]:
            result = wait()
            return time.perf_counter(), result

        self._last: _Done = self._watcher.submit(watched)
        return Later(self._last)

    def mark(self) -> Any:
        return time.perf_counter(), self._last

    def ready(self, mark: Any) -> bool:
        return bool(mark[1].done())

    def seconds(self, start: Any, end: Any) -> float:
        began, ended = (max(host, done.result()[0]) for host, done in (start, end))
        return float(ended - began)

    def synchronize(self) -> None:
        self._last.result()
