"""A LeNet-like network: conv 20@5×5, pool, conv 50@5×5, pool, dense 512, classes."""

from typing import TYPE_CHECKING

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.workload.job import Job

if TYPE_CHECKING:
    from torch import nn

SMALLEST_IMAGE = 16


def check(config: TrialConfig) -> None:
    if config.image_size < SMALLEST_IMAGE:
        raise InputError(
            f"image_size={config.image_size} is too small for model={config.model.name}. "
            f"Use {SMALLEST_IMAGE} or more."
        )


def build(job: Job) -> "nn.Module":
    from torch import nn

    side = ((job.config.image_size - 4) // 2 - 4) // 2
    model = nn.Sequential(
        nn.Conv2d(job.config.dataset.channels, 20, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(50 * side * side, 512),
        nn.ReLU(),
        nn.Linear(512, job.num_classes),
    )
    # In the other frameworks, this is the default.
    if job.config.model.init == "xavier":
        for layer in model:
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.get_parameter("bias"))
    return model
