"""Where a timed window may open and close.

W workers tend to deliver W batches at once and then nothing for a while. A window that opens at
the start of one burst and closes at the end of another gets W-1 batches for free. So both edges
are put at the same point of the cycle: the moment when a long wait for the loader ends. If
the workers are out of step a cycle has several waits, so a window also holds whole turns of them.
"""

import math

# A wait shorter than this share of the window cannot move the result.
NEGLIGIBLE_SHARE = 0.003


class Edge:
    """Finds the first end of a stall after a deadline, or the deadline if stalls do not recur."""

    def __init__(
        self,
        start: float,
        seconds: float,
        negligible: float,
        usual_stall: float = math.inf,
        workers: int = 1,
    ) -> None:
        self._deadline = start + seconds
        self._give_up = start + 2 * seconds
        self._negligible = negligible
        # One freak wait must not make the ordinary stalls look small.
        self._ceiling = usual_stall
        self._stall = 0.0
        self._stalled_at = start
        self._period = 0.0
        self._workers = max(1, workers)
        self._stalls = 0

    def reached(self, now: float, waited: float, batches: int) -> bool:
        """Ask as each batch arrives. Before the deadline, negligible waits may be left out."""
        if waited > self._negligible and waited >= self._stall / 2:
            self._stall = min(self._ceiling, max(self._stall, waited))
            self._period = max(self._period, now - self._stalled_at)
            self._stalled_at = now
            self._stalls += 1
            steady = self._stalls > batches / 2
            in_turn = steady or not batches % self._workers
            return now >= (self._deadline if in_turn else self._give_up)
        if now < self._deadline:
            return False
        return now - self._stalled_at > 1.5 * self._period or now >= self._give_up
