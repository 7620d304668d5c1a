"""Progress on standard error: a line a trial, and on a terminal a live line below them."""

import contextlib
import statistics
import time
from collections.abc import Iterator

from rich.live import Live
from rich.text import Text

from bench.analysis.trial import TrialResult
from bench.contract.spec import TrialSpec
from bench.report.console import make_console, plain
from bench.report.numbers import duration, significant
from bench.store.sweep_folder import SweepFolder


class Progress:
    def __init__(self, sweep: SweepFolder, to_run: list[int]) -> None:
        self._sweep, self._total = sweep, len(to_run)
        self._waiting = {index: sweep.trial(index).read_spec().cell_index for index in to_run}
        self._seconds_by_cell: dict[int, list[float]] = {}
        self._current: tuple[TrialSpec, float] | None = None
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
        others = f" of the sweep's {total}" if self._total < total else ""
        self.say(f"Running {self._total}{others} trial{'s' * (total != 1)} in {self._sweep.path}")
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live.is_started:
            self._live.stop()

    def say(self, message: str) -> None:
        # A closed terminal must not stop the sweep from being put in order.
        with contextlib.suppress(OSError):
            self._console.print(plain(message), soft_wrap=True)

    @contextlib.contextmanager
    def trial(self, index: int) -> Iterator[None]:
        spec, began = self._sweep.trial(index).read_spec(), time.monotonic()
        self._current = spec, began
        try:
            yield
        finally:
            self._current = None
        result = self._sweep.read_trial(index)
        if result.status == "finished":
            self._seconds_by_cell.setdefault(spec.cell_index, []).append(time.monotonic() - began)
        heading = self._heading(spec)
        self._waiting = {other: cell for other, cell in self._waiting.items() if other != index}
        self.say(f"{heading}: {_outcome(result)}{self._time_left(0)}")

    def _heading(self, spec: TrialSpec) -> str:
        number = self._total - len(self._waiting) + 1
        return f"[{number}/{self._total}] {spec.cell}, round {spec.round}"

    def _status(self) -> Text:
        if (current := self._current) is None:
            return Text("Updating MLflow", style="dim")
        spec, spent = current[0], time.monotonic() - current[1]
        line = f"{self._heading(spec)}: {duration(spent)}{self._time_left(spent)}"
        return Text(plain(line), style="bold")

    def _time_left(self, spent: float) -> str:
        """Each cell is expected to take what it took before, or else what the others did."""
        usual = {cell: statistics.fmean(s) for cell, s in list(self._seconds_by_cell.items())}
        if not usual or not self._waiting:
            return ""
        fallback = statistics.fmean(usual.values())
        this, *later = (usual.get(cell, fallback) for cell in self._waiting.values())
        return f" (about {duration(max(0, this - spent) + sum(later))} left)"


def _outcome(trial: TrialResult) -> str:
    if trial.status != "finished":
        return f"{trial.status}. {trial.reason}"
    emulated = ", emulated" if trial.spec.config.emulated else ""
    return f"{significant(trial.metrics['samples_per_sec'])} samples/s{emulated}"
