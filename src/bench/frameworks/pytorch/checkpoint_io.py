"""Checkpoints that `torch.load` can open, and weights in the forms that they are published in."""

import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import torch
from torch import Tensor, nn

from bench.core.errors import WorkloadError
from bench.workload.checkpoint_io import CHECKPOINT_FORMAT, Stored, UnreadableFileError, notes_of

# Where training scripts put the weights among other things.
_NESTS = ("model", "state_dict", "model_state_dict")
# What DDP and torch.compile put before every name.
_WRAPPERS = ("module.", "_orig_mod.")
# How an optimiser does its work on this device, and not what the work is.
_OF_DEVICE = ("fused", "foreach", "capturable")


class TorchCheckpointIO:
    suffix = ".pt"

    def __init__(self, model: nn.Module, optimizer: Any, scaler: Any) -> None:
        self._model, self._optimizer, self._scaler = model, optimizer, scaler

    def save(self, file: IO[bytes], notes: dict[str, Any], scheduler: Any) -> None:
        content = {
            "format": CHECKPOINT_FORMAT,
            "epoch": notes["epoch"],
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "optimizer_class": type(self._optimizer).__name__,
            "scaler": self._scaler.state_dict(),
            "scheduler": scheduler and scheduler.state_dict(),
            "bench": json.dumps(notes),
        }
        torch.save(content, file)

    def read(self, file: IO[bytes]) -> Stored:
        content = _load(file)
        if not isinstance(content, Mapping):
            raise UnreadableFileError(f"holds a {type(content).__name__}, not tensors by name")
        if "bench" in content:
            notes = notes_of(content.get("format"), content["bench"])
            return Stored(_tensors(content["model"]), notes["epoch"], notes, content)
        nested = (content[key] for key in _NESTS if isinstance(content.get(key), Mapping))
        weights, own = _tensors(next(nested, content)), self.shapes()
        while not weights.keys() & own.keys() and (
            wrapper := next((w for w in _WRAPPERS if any(n.startswith(w) for n in weights)), None)
        ):
            weights = {name.removeprefix(wrapper): values for name, values in weights.items()}
        epoch = content.get("epoch")
        return Stored(weights, epoch if isinstance(epoch, int) and epoch >= 0 else None)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(x.shape) for name, x in _tensors(self._model.state_dict()).items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._model.load_state_dict(weights, strict=False)

    def set_state(self, stored: Stored, scheduler: Any, is_own: bool) -> None:
        state = stored.state
        if state["optimizer_class"] != type(self._optimizer).__name__:
            raise WorkloadError(
                f"The checkpoint's optimiser is {state['optimizer_class']}. Choose the same one."
            )
        groups = zip(state["optimizer"]["param_groups"], self._optimizer.param_groups, strict=False)
        # A scheduler that goes on does so from the rate that it had reached.
        of_file = ("params", "lr") if scheduler and state["scheduler"] else ("params",)
        for saved, own in groups:
            kept = _OF_DEVICE if is_own else own.keys() - of_file
            saved.update({key: own[key] for key in kept if key in own})
        self._model.load_state_dict(state["model"])  # with any state that is no tensor
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        if scheduler and state["scheduler"]:
            scheduler.load_state_dict(state["scheduler"])


def _tensors(content: Mapping[Any, Any]) -> dict[str, Tensor]:
    return {str(name): value for name, value in content.items() if isinstance(value, Tensor)}


def _load(file: IO[bytes]) -> Any:
    start = file.read(9)
    file.seek(0)
    try:
        if start[8:] == b"{":
            from safetensors.torch import load

            return load(file.read())
        if start.startswith(b"PK"):
            # torch.load checks no sums, and would take damaged weights as they are.
            with zipfile.ZipFile(file) as archive:
                has_sums = any(member.CRC for member in archive.infolist())
                if has_sums and (damaged := archive.testzip()):
                    raise ValueError(f"{damaged} fails its checksum")
            file.seek(0)
        elif torch.__version__ < "2.6":  # its safe reader ran code from files of the old format
            raise ValueError("only PyTorch 2.6 and later can read this format safely")
        return torch.load(file, map_location="cpu", weights_only=True)
    except ImportError:
        raise WorkloadError("The weights need the package safetensors. Install it.") from None
    except pickle.UnpicklingError as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            problem = f"would have to run {named[1]} to be read, and bench runs no code from a file"
            raise UnreadableFileError(problem) from None
        raise UnreadableFileError("is no file of PyTorch's or of safetensors") from None
    except Exception as error:
        detail = str(error).partition("\n")[0][:200] or type(error).__name__
        raise UnreadableFileError(f"is damaged, or is no file of weights ({detail})") from None
