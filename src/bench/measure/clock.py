"""Marks in time on the host. A device that works on its own brings a subclass."""

import time
from typing import Any


class Clock:
    # Whether a mark also waits for copies that PyTorch has queued on the GPU.
    marks_torch_stream = False

    def mark(self) -> Any:
        return time.perf_counter()

    @property
    def is_host(self) -> bool:
        """Whether a mark is the host's `perf_counter`, which the loop reads anyway."""
        return type(self).mark is Clock.mark

    def ready(self, mark: Any) -> bool:
        """Whether the work before the mark is done. Never waits."""
        return True

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)

    def synchronize(self) -> None:
        """Wait for all work that has been started."""

    def delay(self, seconds: float) -> bool:
        """Have the device wait at least so long before its next work. False if it cannot."""
        return False
