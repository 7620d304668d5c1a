"""A model and its optimiser, to and from a file. Reading one never runs code from it."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from bench.core.errors import WorkloadError

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Stored:
    weights: Mapping[str, Any]
    # How many epochs they have been trained for, if the file says.
    epoch: int | None = None
    # These two only from bench's checkpoints: where the run stood, and the framework's own state.
    notes: dict[str, Any] | None = None
    state: Mapping[str, Any] = field(default_factory=dict)


class UnreadableFileError(WorkloadError):
    pass


class CheckpointIO(Protocol):
    suffix: str

    def save(self, file: IO[bytes], notes: dict[str, Any], scheduler: Any) -> None:
        """`scheduler` is the framework's own, or None."""

    def read(self, file: IO[bytes]) -> Stored:
        """Raises UnreadableFileError, whose message can follow a file's name."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the model's tensors, by name."""

    def set_weights(self, weights: Mapping[str, Any]) -> None: ...

    def set_state(self, stored: Stored, scheduler: Any, is_own: bool) -> None:
        """From another trial's file, the optimiser keeps the settings that it was built with."""


def notes_of(format: Any, text: Any) -> dict[str, Any]:
    if not isinstance(format, int) or format > CHECKPOINT_FORMAT:
        raise WorkloadError(
            f"The checkpoint has format {format}, and this bench reads up to {CHECKPOINT_FORMAT}. "
            "Upgrade bench."
        )
    notes: dict[str, Any] = json.loads(text)
    return notes


class Slot(NamedTuple):
    """A tensor of the framework's."""

    shape: tuple[int, ...]
    get: Callable[[], Any]
    set: Callable[[Any], object]


class ArrayCheckpointIO:
    """An .npz, for frameworks whose own files are pickles or folders."""

    suffix = ".npz"

    def __init__(self, model: dict[str, Slot], optimizer: dict[str, Slot]) -> None:
        self._model, self._optimizer = model, optimizer

    def save(self, file: IO[bytes], notes: dict[str, Any], scheduler: Any) -> None:
        arrays = {f"model/{name}": slot.get() for name, slot in self._model.items()}
        arrays |= {f"optimizer/{name}": slot.get() for name, slot in self._optimizer.items()}
        text = np.frombuffer(json.dumps(notes).encode(), np.uint8)
        np.savez(file, format=CHECKPOINT_FORMAT, bench=text, **arrays)

    def read(self, file: IO[bytes]) -> Stored:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UnreadableFileError(f"is no .npz of plain arrays ({error})") from None
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise UnreadableFileError("is no .npz of plain arrays, so another framework wrote it")
        if "bench" not in arrays:
            return Stored(arrays)
        notes = notes_of(arrays["format"].item(), arrays["bench"].tobytes())
        model, optimizer = (
            {name.removeprefix(part): a for name, a in arrays.items() if name.startswith(part)}
            for part in ("model/", "optimizer/")
        )
        return Stored(model, notes["epoch"], notes, optimizer)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: slot.shape for name, slot in self._model.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        for name, values in weights.items():
            self._model[name].set(values)

    def set_state(self, stored: Stored, scheduler: Any, is_own: bool) -> None:
        if stored.state.keys() != self._optimizer.keys():
            raise WorkloadError("The checkpoint is of another optimiser. Choose the same one.")
        for name, slot in self._optimizer.items():
            slot.set(stored.state[name])
