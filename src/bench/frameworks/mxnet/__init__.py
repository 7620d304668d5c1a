"""MXNet, with Gluon models. This module declares it, and does not import it."""

import sys

from bench.core.groups import DeterminismConfig
from bench.core.options import Framework


class _MXNet(Framework):
    def determinism_variables(self, mode: DeterminismConfig) -> dict[str, str]:
        variables = {}
        if mode.cudnn:
            variables["MXNET_CUDNN_AUTOTUNE_DEFAULT"] = "0"
        if mode.algorithms:
            variables["MXNET_ENFORCE_DETERMINISM"] = "1"
        return variables

    def seed_unsaved(self, seed: int) -> None:
        if mxnet := sys.modules.get("mxnet"):
            mxnet.random.seed(seed)


MXNET = _MXNet(
    entry="bench.frameworks.mxnet.stepper:GluonStepper",
    select_gpu="bench.frameworks.mxnet.stepper:select_gpu",
    packages=["mxnet"],
    requirements=["mxnet==1.9.1", "numpy==1.23.5"],
    defers_shapes=True,
)
