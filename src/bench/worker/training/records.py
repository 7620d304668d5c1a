"""A run's records: its series at the end of each epoch and at each evaluation."""

import math
import time
from typing import Any

from bench.worker.reporter import Reporter
from bench.workloads.job import Job
from bench.workloads.parts.hooks import Run, take_logged
from bench.workloads.parts.meters import Meters
from bench.workloads.parts.output import output_of


class Records:
    def __init__(self, job: Job, run: Run, reporter: Reporter) -> None:
        self._job, self._run, self._reporter = job, run, reporter
        self._output = None if job.peers.rank else output_of(job)
        self._pending: dict[str, float] = {}
        self.sent: list[dict[str, Any]] = []

    def note(self, values: dict[str, float], all_of: str | None = None) -> None:
        """Hooks see them at once. A series of the split `all_of` that is not among them is lost."""
        known = (name for name in self._run.metrics if all_of and name.startswith(f"{all_of}_"))
        values = dict.fromkeys(known, math.nan) | values
        self._pending |= values
        self._run.metrics |= values

    def note_training(self, meters: Meters) -> None:
        """Each rank has its own meters, so this is their mean."""
        ranks = self._job.peers.gather((meters.compute(), meters.samples))
        meters.reset()
        means = {}
        for name in dict.fromkeys(name for values, _ in ranks for name in values):
            having = [(values[name], samples) for values, samples in ranks if name in values]
            total = sum(samples for _, samples in having)
            means[f"train_{name}"] = sum(value * n / total for value, n in having)
        self.note(means, all_of="train")

    def send(self, train_sec: float, ends_epoch: bool) -> None:
        self.note(take_logged(self._run))
        noted, self._pending = self._pending, {}
        if not noted:
            return
        values = {name: value for name, value in noted.items() if not math.isnan(value)}
        lost = {"lost": sorted(noted.keys() - values.keys())} if values != noted else {}
        place = {"step": self._run.step} | ({"epoch": self._run.epoch} if ends_epoch else {})
        place_and_time = place | {"train_sec": train_sec}
        self.sent.append(
            {"time": round(time.time(), 4), **place_and_time, "values": values, **lost}
        )
        self._reporter.send("record", **self.sent[-1])
        if self._output:
            self._output.write(place_and_time | values)

    def restore(self, earlier: list[dict[str, Any]]) -> None:
        """The output has had them already."""
        self.sent = earlier
        for record in earlier:
            self._reporter.send("record", **record)
            self._run.metrics |= record["values"] | dict.fromkeys(record.get("lost", ()), math.nan)

    def close(self) -> None:
        if close := getattr(self._output, "close", None):
            close()
