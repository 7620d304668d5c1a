"""What a launcher tells as its trials start and end, for the terminal and for MLflow."""

from bench.core.journal import DamagedJournalError
from bench.executors.local.fork_servers import Templates
from bench.report.plots import draw_plots
from bench.report.progress import Progress
from bench.sweep.control.uploader import Uploader
from bench.sweep.store.sweep_folder import SweepFolder


class Watch:
    def __init__(
        self, sweep: SweepFolder, progress: Progress, uploader: Uploader, templates: Templates
    ) -> None:
        self.templates, self.grows = templates, progress.grows
        self.sweep, self._progress, self._uploader = sweep, progress, uploader
        self.running: set[int] = set()
        self._said: set[str] = set()

    def say(self, message: str) -> None:
        self._progress.say(message)

    def started(self, index: int) -> None:
        if index not in self.running:
            self.running.add(index)
            self._uploader.started(index)
            self._progress.started(index)

    def ended(self, index: int) -> None:
        if self.sweep.status(index) == "finished":
            self._draw(index)
        self.running.discard(index)
        self._uploader.ended(index)
        self._progress.ended(index)

    def _draw(self, index: int) -> None:
        try:
            problems = list(draw_plots(self.sweep.trial(index)))
        except (OSError, DamagedJournalError) as error:
            problems = [f"Cannot draw the plots of trial {index}: {error}."]
        for problem in (problem for problem in problems if problem not in self._said):
            self._said.add(problem)
            self.say(problem)

    def check_stop(self) -> None:
        """`bench stop` has the effect of Ctrl-C."""
        if self.sweep.stop_file.exists():
            raise KeyboardInterrupt
