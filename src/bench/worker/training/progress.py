"""Where a run stands."""

from dataclasses import dataclass, field

from bench.worker.timing.recorder import Recorder
from bench.worker.timing.tally import Tally
from bench.worker.training.evaluation import Evaluator
from bench.worker.training.records import Records
from bench.workloads.parts.hooks import Hooks, Run
from bench.workloads.parts.schedules import Schedule


@dataclass
class Progress:
    run: Run
    hooks: Hooks
    records: Records
    recorder: Recorder
    schedule: Schedule | None
    evaluator: Evaluator | None
    last_epoch: int
    tally: Tally = field(default_factory=Tally)
    # Of all attempts, also those on another device.
    train_sec: float = 0.0
    first_digest: str | None = None
    is_between_epochs: bool = False

    def count_hooks(self) -> None:
        """Move their seconds so far into the tally."""
        seconds = self.hooks.seconds
        if any(seconds.values()):
            in_window = seconds["before_step"] + seconds["after_step"]
            self.tally.count(hook_sec=sum(seconds.values()), step_hook_sec=in_window)
            seconds.update(dict.fromkeys(seconds, 0.0))
