"""One process's records of what the script does, and the end of the script when the trial asks.

The records go to a file of the process's own, a few times a second, as lists in the `marshal`
format, which is the quickest to write. Each is `(KIND, START, END, ...)`, and a note ends in JSON.
`scenarios/script/steps.py` reads them, and lists their kinds.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import marshal
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from .patching import after_import, is_users_file

FLUSH_SECONDS = 0.25
# Every Python 3 reads and writes it alike.
_MARSHAL_VERSION = 2
# Holds the number of backward passes after which the script is to end, once the trial knows it.
STOP_FILE = "stop"
# By module: the functions that write a checkpoint.
_SAVERS = {
    "torch": ["save"],
    "torch.jit": ["save"],
    "torch.distributed.checkpoint": ["save"],
    "safetensors.torch": ["save_file"],
    "lightning.pytorch.trainer.trainer": ["Trainer.save_checkpoint"],
    "pytorch_lightning.trainer.trainer": ["Trainer.save_checkpoint"],
    "transformers.trainer": ["Trainer._save_checkpoint"],
    "accelerate.accelerator": ["Accelerator.save_state"],
    "keras": ["Model.save", "Model.save_weights"],
}


class GpuMarks:
    """Times on a GPU's stream, which the host runs ahead of, on the host's own scale."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._event, self._stream = torch.cuda.Event, torch.cuda.current_stream(device)
        self._known = self.mark()
        self._known.synchronize()
        self._known_time: float = time.perf_counter()

    def mark(self) -> Any:
        event = self._event(enable_timing=True)
        event.record(self._stream)
        return event

    def time_of(self, event: Any) -> float:
        """Counted from the last one asked for, since CUDA gives spans as 32-bit floats."""
        self._known_time += float(self._known.elapsed_time(event)) / 1000
        self._known = event
        return self._known_time


class Log:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        # The guard replaces these, and has nothing to say about bench's own files.
        self._open, self._exit = os.open, os._exit
        self._stop_file = os.open(os.path.join(folder, STOP_FILE), os.O_RDONLY)
        self._pending: deque[tuple[Any, ...]] = deque()
        self.add = self._pending.append
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._at_exit)

    def _reset(self) -> None:
        self._pending.clear()
        self._file: int | None = None
        self._lock = threading.RLock()
        self.flush_at = 0.0
        self._gpu: GpuMarks | None = None
        self.mark: Callable[[], Any] = time.perf_counter
        # The thread that takes the steps.
        self.thread = threading.get_ident()
        self.passes = 0
        self.stop_after: int | None = None
        self._is_stopping = self._is_saving = False
        # Whether Keras reports the steps, and so its PyTorch backend must not.
        self.is_in_keras = False

    @property
    def is_on_gpu(self) -> bool:
        return self._gpu is not None

    def use_gpu(self, marks: GpuMarks) -> None:
        self._gpu, self.mark = marks, marks.mark

    def note(self, kind: str, **facts: Any) -> None:
        """Write a rare record at once, ahead of those that wait for the GPU."""
        now = time.perf_counter()
        self._write([("note", now, now, kind, json.dumps(facts, default=int))])

    def note_first_step(self, **facts: Any) -> None:
        self.thread = threading.get_ident()
        # A forked rank ends with os._exit, and not through atexit.
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self.flush, (True,), exitpriority=0)
        python = {"version": sys.version, "path": list(map(os.path.abspath, sys.path))}
        self.note("first_step", modules=_imported(), python=python, **facts)

    def flush_if_due(self) -> None:
        if time.perf_counter() >= self.flush_at:
            self.flush()

    def flush(self, waits: bool = False) -> None:
        with self._lock:
            self.flush_at = time.perf_counter() + FLUSH_SECONDS
            if self._gpu:
                records = self._finished_on_gpu(self._gpu, waits)
            else:
                records = [self._pending.popleft() for _ in range(len(self._pending))]
            self._write([*records, ["passes", 0.0, 0.0, self.passes]])
            if asked := os.pread(self._stop_file, 32, 0):
                self.stop_after = int(asked)

    def at_step_edge(self) -> None:
        """End the script here if the trial has asked for that."""
        if self.stop_after is not None and self.passes >= self.stop_after:
            self.stop()

    def stop(self) -> NoReturn:
        """The script's `finally` blocks and exit handlers run, and its workers are shut down."""
        self._is_stopping, pid = True, os.getpid()
        self.note("stopping")

        def exit_at_once(code: int) -> NoReturn:
            if os.getpid() == pid:
                self._wait_to_be_killed()
            self._exit(code)

        os._exit = exit_at_once  # type: ignore[assignment]
        raise SystemExit(0)

    def time_saving(self) -> None:
        for module, names in _SAVERS.items():
            after_import(module, functools.partial(self._time_savers, names))

    def _time_savers(self, names: list[str], module: Any) -> None:
        for name in names:
            class_name, _, attribute = name.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            if hasattr(owner, attribute):
                setattr(owner, attribute, self._timed(getattr(owner, attribute)))

    def _timed(self, save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def timed_save(*arguments: Any, **keywords: Any) -> Any:
            if self._is_saving or not self.passes or threading.get_ident() != self.thread:
                return save(*arguments, **keywords)
            self._is_saving, began = True, self.mark()
            try:
                return save(*arguments, **keywords)
            finally:
                self._is_saving = False
                self.add(("save", began, self.mark()))

        return timed_save

    def _finished_on_gpu(self, gpu: GpuMarks, waits: bool) -> list[Any]:
        records = []
        while self._pending:
            kind, start, end, *rest = self._pending[0]
            if not isinstance(end, float):
                if waits:
                    end.synchronize()
                elif not end.query():
                    break
            times = [
                mark if isinstance(mark, float) else gpu.time_of(mark) for mark in (start, end)
            ]
            # A count of tokens may be a tensor that was on its way from the GPU.
            numbers = [int(value) if hasattr(value, "item") else value for value in rest]
            records.append([kind, *times, *numbers])
            self._pending.popleft()
        return records

    def _write(self, records: list[Any]) -> None:
        content = marshal.dumps(records, _MARSHAL_VERSION)
        with self._lock, contextlib.suppress(OSError):  # the trial may be over
            if self._file is None:
                path = os.path.join(self._folder, f"records-{os.getpid()}")
                self._file = self._open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.write(self._file, content)

    def _at_exit(self) -> None:
        """It was registered first, and so runs last."""
        if self._is_stopping:
            self._wait_to_be_killed()
        if (error := getattr(sys, "last_value", None)) is not None:
            self.note("error", python=sys.executable, **_described(error))
        if self._pending:
            with contextlib.suppress(RuntimeError):  # as after a CUDA error
                self.flush(waits=True)

    def _wait_to_be_killed(self) -> NoReturn:
        """If it exited, a shell or a launcher would go on as if the training had finished."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.note("stopped")
        while True:
            time.sleep(60)


def _imported() -> list[tuple[str, str]]:
    """The names and files of the user's modules, and of the top modules of packages."""
    found = []
    for name, module in list(sys.modules.items()):
        try:  # asking a lazy module in the usual way would load it
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str) and ("." not in name or is_users_file(file)):
            found.append((name, os.path.abspath(file)))
    return found


def _described(error: BaseException) -> dict[str, Any]:
    line, frames = None, error.__traceback__
    while frames is not None:
        if is_users_file(file := frames.tb_frame.f_code.co_filename):
            line = f"{os.path.abspath(file)}:{frames.tb_lineno}"
        frames = frames.tb_next
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    kind = type(error).__name__
    return {"type": kind, "message": str(error)[-4000:], "line": line, "missing": missing}
