"""Progress on standard error: a line a trial, and on a terminal a live line below them."""

import contextlib
import statistics
import time

from rich.live import Live
from rich.text import Text

from bench.analysis.checks import checked_by
from bench.analysis.trial import TrialResult
from bench.core.secrets import redact
from bench.core.spec import TrialSpec
from bench.report.console import make_console, plain
from bench.report.numbers import counted, duration, significant
from bench.report.wrapping import wrapped
from bench.sweep.store.sweep_folder import SweepFolder


class Progress:
    def __init__(self, sweep: SweepFolder, to_run: list[int], grows: bool = False) -> None:
        self._sweep, self._total, self.grows = sweep, len(to_run), grows
        self._waiting = {index: sweep.trial(index).read_spec().cell_index for index in to_run}
        self._seconds_by_cell: dict[int, list[float]] = {}
        self._running: dict[int, tuple[TrialSpec, float]] = {}
        self._console = make_console(stderr=True)
        # One short line once a second costs the trial nothing measurable.
        self._live = Live(
            console=self._console,
            get_renderable=self._status,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> "Progress":
        total = self._sweep.manifest.trials
        count = counted(total, "trial")
        if self.grows:
            count = "trials"
        elif self._total < total:
            count = f"{self._total} of the sweep's {count}"
        self.say(f"Running {count} in {self._sweep.path}")
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live.is_started:
            self._live.stop()

    def say(self, message: str) -> None:
        # A closed terminal must not stop the sweep from cleaning up.
        with contextlib.suppress(OSError):
            text = wrapped(plain(redact(message)), self._console.width, hanging="  ")
            self._console.print(text, soft_wrap=True)

    def expect(self, indices: list[int]) -> None:
        self._total += len(indices)
        cells = {index: self._sweep.trial(index).read_spec().cell_index for index in indices}
        self._waiting = self._waiting | cells

    def started(self, index: int) -> None:
        # These are replaced and never changed, since another thread draws from them.
        self._running = self._running | {
            index: (self._sweep.trial(index).read_spec(), time.monotonic())
        }

    def ended(self, index: int) -> None:
        result = self._sweep.read_trial(index)
        if result.finished and index in self._running:
            seconds = time.monotonic() - self._running[index][1] - result.stopped_sec
            self._seconds_by_cell.setdefault(result.spec.cell_index, []).append(seconds)
        heading = self._heading(result.spec)
        self._running = {other: since for other, since in self._running.items() if other != index}
        self._waiting = {other: cell for other, cell in self._waiting.items() if other != index}
        self.say(f"{heading}: {_outcome(result)}{self._time_left()}")

    def _heading(self, spec: TrialSpec) -> str:
        number = self._total - len(self._waiting) + 1
        place = str(number) if self.grows else f"{number}/{self._total}"
        return f"[{place}] {self._sweep.cell_name(spec)}, round {spec.round_number}"

    def _status(self) -> Text:
        if not (running := list(self._running.values())):
            return Text("Between trials", style="dim")
        spec, began = running[0]
        line = f"{self._heading(spec)}: {duration(time.monotonic() - began)}"
        if len(running) > 1:
            line += f", beside {len(running) - 1} more"
        return Text(plain(line + self._time_left()), style="bold")

    def _time_left(self) -> str:
        """Each cell is expected to take what it took before, or else what the others did."""
        usual = {cell: statistics.fmean(s) for cell, s in list(self._seconds_by_cell.items())}
        if not usual or not self._waiting or self.grows:
            return ""
        fallback = statistics.fmean(usual.values())
        # Trials that are alive together on one machine share the time, unless it is divided.
        sharing = len(self._running) if self._sweep.manifest.parallelism == 1 else 1
        spent = {
            index: (time.monotonic() - at) / sharing for index, (_, at) in self._running.items()
        }
        left = [
            max(0, usual.get(cell, fallback) - spent.get(index, 0))
            for index, cell in self._waiting.items()
        ] or [0]
        return f" (about {duration(max(*left, sum(left) / self._sweep.manifest.parallelism))} left)"


def _outcome(trial: TrialResult) -> str:
    if not trial.spec.config.scenario.is_timed:
        work = checked_by(trial)
        if work.reason:
            return f"{work.word}, since {work.reason}."
        return "differs from the recipe" if work.differences else "checked"
    if not trial.finished:
        return f"{trial.status}. {trial.reason}"
    emulated = ", emulated" if trial.emulated else ""
    if not {"samples_per_sec", "steps_per_sec"} & trial.metrics.keys():
        return "finished"  # it only split a script's time
    in_turns = ", in turns" if trial.took_turns else ""
    return f"{significant(trial.rate)} {trial.unit}{emulated}{in_turns}"
