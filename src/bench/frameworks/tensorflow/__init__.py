"""TensorFlow, with Keras models. This module declares it, and does not import it."""

import sys

from bench.core.groups import DeterminismConfig
from bench.core.options import Framework


class _TensorFlow(Framework):
    def determinism_variables(self, mode: DeterminismConfig) -> dict[str, str]:
        return {"TF_CUDNN_DETERMINISTIC": "1"} if mode.cudnn else {}

    def seed(self, seed: int) -> None:
        if keras := sys.modules.get("keras"):
            keras.utils.set_random_seed(seed)
        self.seed_unsaved(seed)

    def seed_unsaved(self, seed: int) -> None:
        if tensorflow := sys.modules.get("tensorflow"):
            tensorflow.random.set_seed(seed)


TENSORFLOW = _TensorFlow(
    entry="bench.frameworks.tensorflow.stepper:KerasStepper",
    select_gpu="bench.frameworks.tensorflow.runtime:select_gpu",
    axes="NHWC",
    environment={"KERAS_BACKEND": "tensorflow"},
    packages=["tensorflow", "keras"],
    install="pip install tensorflow (bench's extra `tensorflow`)",
    libraries=["tensorflow", "keras"],
    sees_one_gpu=True,
    has_mixed_precision=True,
)
