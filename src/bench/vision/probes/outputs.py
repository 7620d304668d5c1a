"""What came out of a loader, as plain arrays whatever its framework."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.core.errors import CannotRunError
from bench.workload.batches import Batches, is_array

# The pixels that are kept along each side of a training sample.
GRID = 24


@dataclass
class Outputs:
    # Each is 3 × rows × columns.
    images: list[np.ndarray] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    # Of each image: where its kept rows and columns lie, from 0 to 1.
    places: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    sides: set[tuple[int, int]] = field(default_factory=set)
    types: set[str] = field(default_factory=set)
    # Whether the loader would have gone on.
    was_cut: bool = False


def collect(batches: Batches, most: int, tick: Callable[[], None], thinned: bool) -> Outputs:
    found = Outputs()
    for batch in batches:
        if len(found.images) >= most:
            found.was_cut = True
            break
        tick()
        inputs, labels = _pair(batch.content)
        found.types.add(_type_of(inputs))
        images, labels = _channels_first(_as_numpy(inputs)), _as_numpy(labels)
        found.batch_sizes.append(len(images))
        found.sides.add(sides := images.shape[2:])
        if thinned:
            rows, columns = map(_grid, sides)
            images = images[:, :, rows[:, None], columns]
            found.places += [((rows + 0.5) / sides[0], (columns + 0.5) / sides[1])] * len(images)
        found.images += list(images.astype(np.float32))
        labels = labels.reshape(len(images), -1)
        found.labels += map(int, labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0])
    return found


def _pair(content: Any) -> tuple[Any, Any]:
    if not (isinstance(content, (tuple, list)) and len(content) == 2 and is_array(content[0])):
        raise CannotRunError("its batches are not pairs of images and labels")
    return content[0], content[1]


def _type_of(values: Any) -> str:
    kind = values.dtype
    name = getattr(kind, "name", None) or getattr(kind, "__name__", None) or str(kind)
    return str(name).removeprefix("torch.")


def _as_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "is_cuda"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values  # NumPy has no bfloat16
    array = np.asarray(values.asnumpy() if hasattr(values, "asnumpy") else values)
    if array.dtype.kind in "OSU":
        raise CannotRunError("its images or labels are not numbers")
    return array


def _channels_first(images: np.ndarray) -> np.ndarray:
    """A built-in model takes either order of axes."""
    if images.ndim != 4 or 3 not in (images.shape[1], images.shape[3]):
        shape = "×".join(map(str, images.shape))
        raise CannotRunError(f"its inputs are {shape}, which is no batch of colour images")
    return images if images.shape[1] == 3 else images.transpose(0, 3, 1, 2)


def _grid(side: int) -> np.ndarray:
    """The outermost pixels are left out, since libraries extend an edge in their own ways."""
    margin = min(max(1, side // 32), (side - 1) // 2)
    return np.linspace(margin, side - 1 - margin, GRID).round().astype(int)
