"""Finds the user's lines at which PyTorch waits for the GPU."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from types import FrameType
from typing import Any

from .patching import users_frame

_MESSAGE = "called a synchronizing CUDA operation"
_WATCHER = f"{os.path.dirname(__file__)}/"
# Modules that lie between a call that synchronises and the noting of it.
_PASSING_ON = (
    *("warnings", "_py_warnings", "torch._tensor", "torch._tensor_str"),
    *("torch.accelerator", "torch.cuda", "torch.cuda.streams"),
)


class SyncLog:
    """Counts PyTorch's own warnings, and the explicit calls that it does not warn of."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._calls: Counter[str] = Counter()
        self._undo = ExitStack()

    def start(self) -> None:
        cuda = self._torch.cuda
        self._calls.clear()
        if not cuda.is_initialized():
            return
        self._undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("always", message=_MESSAGE)
        warnings.filterwarnings("ignore", message="Synchronization debug mode is a prototype")
        show = warnings.showwarning

        def note_or_show(message: Any, *args: Any, **kwargs: Any) -> None:
            if str(message).startswith(_MESSAGE):
                self._note(sys._getframe(1))
            else:
                show(message, *args, **kwargs)

        warnings.showwarning = note_or_show
        self._undo.callback(cuda.set_sync_debug_mode, cuda.get_sync_debug_mode())
        cuda.set_sync_debug_mode("warn")
        # Below torch.cuda.synchronize, which the script may have imported by name.
        self._watch(self._torch._C, "_cuda_synchronize")
        self._watch(self._torch._C, "_accelerator_synchronizeDevice")
        self._watch(cuda.Event, "synchronize")

    def stop(self, steps: int) -> list[dict[str, Any]]:
        self._undo.close()
        return [
            {"line": line, "per_step": calls / max(1, steps)}
            for line, calls in self._calls.most_common()
        ]

    def _watch(self, owner: Any, name: str) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def noting(*args: Any, **kwargs: Any) -> Any:
            self._note(sys._getframe(1))
            return original(*args, **kwargs)

        setattr(owner, name, noting)
        self._undo.callback(setattr, owner, name, original)

    def _note(self, frame: FrameType | None) -> None:
        while frame is not None and frame.f_globals.get("__name__") in _PASSING_ON:
            frame = frame.f_back
        # Further out, the watcher only wraps the script's call.
        if frame is None or frame.f_code.co_filename.startswith(_WATCHER):
            return
        frame = users_frame(frame)
        if frame is not None:
            self._calls[f"{os.path.abspath(frame.f_code.co_filename)}:{frame.f_lineno}"] += 1
