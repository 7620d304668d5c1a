"""A sleep that takes in the real work since the last one, so that a busy CPU keeps the pace."""

import time


class Pace:
    def __init__(self, seconds_per_sample):
        self.seconds_per_sample = seconds_per_sample
        self.due = 0.0

    def wait(self, samples=1):
        seconds = samples * self.seconds_per_sample
        now = time.perf_counter()
        self.due += seconds
        if self.due < now:  # time spent on something else is never made up for
            self.due = now + seconds
        time.sleep(self.due - now)
