"""A sleep that takes in the real work since the last one, so that a busy CPU keeps the pace."""

import time


class Pace:
    """A delay of up to `slack` seconds is made up for, unless `restart` was called."""

    def __init__(self, seconds_per_sample, slack=0.1):
        self.seconds_per_sample = seconds_per_sample
        self.slack = slack
        self.restart()

    def restart(self):
        self.due = float("-inf")

    def wait(self, samples=1):
        seconds = samples * self.seconds_per_sample
        now = time.perf_counter()
        self.due += seconds
        if self.due < now - self.slack:
            self.due = now + seconds
        time.sleep(max(0, self.due - now))
