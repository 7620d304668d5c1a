"""Finds the lines at which threads spend their time, by sampling their stacks."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from .patching import is_users_file

_INTERVAL_SECONDS = 0.002
# Sampling disturbs the threads, so it slows down after so many samples that found none wanted.
_MOST_EMPTY_SAMPLES, _LONG_INTERVAL_SECONDS = 10, 0.025
# With Python's 5 ms, most samples would fall on the next call that releases the GIL. With less
# than this, the sampled thread may take the GIL back and move on before its line is read.
_SWITCH_SECONDS = 1e-4
# While a sample is taken, no other thread is to get the GIL back.
_SAMPLING_SWITCH_SECONDS = 0.005
_PYTHON = f"{os.path.dirname(os.__file__)}/"
_BENCH = f"{os.path.dirname(os.path.dirname(__file__))}/"
_WAITING = tuple(
    _PYTHON + name
    for name in ("threading.py", "queue.py", "multiprocessing/", "concurrent/", "asyncio/")
)


class Place(NamedTuple):
    function: str
    # None if the stack holds none of the user's code, and `function` is then a library's.
    line: str | None
    # The library's function that the line has called, unless that is native code.
    call: str | None


class StackSampler:
    """A thread that adds up wall time by place, for the threads that `is_wanted` accepts."""

    def __init__(
        self,
        is_wanted: Callable[[int], bool],
        counts_waits: bool,
        after_sample: Callable[[], None] | None = None,
    ) -> None:
        """Unless it `counts_waits`, it leaves out threads that wait for others or for a queue."""
        self.seconds: dict[Place, float] = defaultdict(float)
        self._is_wanted, self._counts_waits = is_wanted, counts_waits
        self._after_sample = after_sample
        self._is_stopped = False
        self._switch_seconds = sys.getswitchinterval()
        self.thread = threading.Thread(target=self._run, name="bench-stacks", daemon=True)

    def start(self) -> None:
        self.thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        self.thread.join()
        sys.setswitchinterval(self._switch_seconds)

    def _run(self) -> None:
        last, empty = time.perf_counter(), 0
        while not self._is_stopped:
            interval = _INTERVAL_SECONDS if empty < _MOST_EMPTY_SAMPLES else _LONG_INTERVAL_SECONDS
            sys.setswitchinterval(_SWITCH_SECONDS)
            # Even a sleep of no time would let the other threads run on to their next line.
            if (pause := last + interval - time.perf_counter()) > 0:
                time.sleep(pause)
            sys.setswitchinterval(_SAMPLING_SWITCH_SECONDS)
            # A native call that holds the GIL delays the sample until it returns. So a sample
            # counts for all those that were due meanwhile.
            due = (time.perf_counter() - last) // interval * interval
            last += due
            places = self._places()
            for place in places:
                self.seconds[place] += due
            empty = 0 if places else empty + 1
            if self._after_sample:
                self._after_sample()

    def _places(self) -> list[Place]:
        own = threading.get_ident()
        stacks = [
            list(_stack(frame))
            for thread, frame in sys._current_frames().items()
            if thread != own and self._is_wanted(thread)
        ]
        return [_place(stack) for stack in stacks if self._counts_waits or not _is_waiting(stack)]


class _Call(NamedTuple):
    file: str
    line: int
    function: str
    module: str


def _stack(frame: FrameType | None) -> Iterator[_Call]:
    """From the innermost call out to where the loading began."""
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith(_BENCH):
            if code.co_name == "_take_batches":
                return
        elif code.co_name == "_bootstrap" and code.co_filename.startswith(_PYTHON):
            return  # a forked worker's stack goes on with its parent's
        else:
            function = getattr(code, "co_qualname", code.co_name).replace("<locals>.", "")
            line = frame.f_lineno or code.co_firstlineno
            yield _Call(code.co_filename, line, function, frame.f_globals.get("__name__", ""))
        frame = frame.f_back


def _is_pythons(file: str) -> bool:
    return file.startswith((_PYTHON, "<frozen ")) and "-packages/" not in file


def _is_waiting(stack: list[_Call]) -> bool:
    for call in stack:
        if not _is_pythons(call.file):
            return False
        if call.file.startswith(_WAITING):
            return True
    return False


def _place(stack: list[_Call]) -> Place:
    if not stack:  # in bench's own code
        return Place("other", None, None)
    inner = None
    for call in stack:
        # Generated code, such as a dataclass's, has a name like <string> for a file.
        if is_users_file(call.file) and not call.file.startswith("<"):
            line = f"{os.path.abspath(call.file)}:{call.line}"
            return Place(call.function, line, inner and _library_name(inner))
        inner = call
    innermost = next((call for call in stack if not _is_pythons(call.file)), stack[0])
    return Place(_library_name(innermost), None, None)


def _library_name(call: _Call) -> str:
    return f"{call.module.partition('.')[0]}.{call.function}"
