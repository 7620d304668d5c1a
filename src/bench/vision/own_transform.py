"""What transform.factory returns, held to its contract."""

from typing import Any

import numpy as np

from bench.core.errors import WorkloadError
from bench.data.index import Split
from bench.vision.images import Stored, open_image
from bench.workload.batches import is_array
from bench.workload.job import Job, make_transform

_MOST_CHANNELS = 4


class OwnTransform:
    """From a stored image to an array with the job's order of axes. It can be pickled."""

    def __init__(self, job: Job, split: Split) -> None:
        config, part = job.config, job.config.transform
        self._made_from = str(part.factory), job.context(split, part.options)
        self._function = job.transform(split)
        self._channels, self._ranges = config.dataset.channels, job.dataset.ranges
        self._channels_first = job.channels_first
        takes_anything = config.model.factory or config.takes_any_batch
        self._needs_floats = config.builds_model and not takes_anything
        self._shape: tuple[int, ...] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker calls the factory again."""
        return vars(self) | {"_function": None}

    def __call__(self, stored: Stored) -> np.ndarray:
        if self._function is None:
            self._function = make_transform(*self._made_from)
        made = self._function(open_image(stored, self._channels, self._ranges))
        if not is_array(made):
            raise WorkloadError(
                f"The transform returned a {type(made).__name__}. It must return one array or "
                "tensor: end it with ToTensor(), or take the ['image'] of Albumentations' result."
            )
        image = np.asarray(made)
        if image.shape != self._shape:
            self._check(image)
        if image.ndim == 2:
            image = image[None]
        if image.ndim != 3 or (len(image) <= _MOST_CHANNELS) == self._channels_first:
            return image
        return image.transpose(2, 0, 1) if self._channels_first else image.transpose(1, 2, 0)

    def _check(self, image: np.ndarray) -> None:
        if self._shape not in (None, image.shape):
            raise WorkloadError(
                f"The transform returned the shapes {self._shape} and {image.shape}, which do not "
                "make a batch. Resize or crop every image to one size."
            )
        if self._needs_floats and image.dtype.kind != "f":
            raise WorkloadError(
                f"The transform returned {image.dtype}, and the model takes floats. Convert and "
                "normalise at its end."
            )
        self._shape = image.shape
