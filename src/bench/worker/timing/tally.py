"""What a trial's timed stretches add up to."""

from dataclasses import dataclass, field

from bench.worker.timing.loop import Window


@dataclass
class Tally:
    """Of this rank."""

    seconds: float = 0.0
    steps: int = 0
    samples: int = 0
    longest_wait: float = 0.0
    closing_wait: float = 0.0
    # The host's time within the steps, if the device works on its own.
    host_seconds: float = 0.0
    bytes_read: int | None = None
    # The batches that the loader gave before the window.
    spent: int = 0
    # The evaluations during which the loader ran on.
    breaks: int = 0
    # Whole epochs, and what they held. One that a hook cut short is not among them.
    epochs: int = 0
    epoch_seconds: float = 0.0
    epoch_samples: int = 0
    # Further metrics that are sums.
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, window: Window) -> None:
        self.seconds += window.seconds
        self.host_seconds += window.host_seconds
        self.steps += window.steps
        self.samples += window.samples
        self.longest_wait = max(self.longest_wait, window.longest_wait)
        self.closing_wait = window.closing_wait

    def end_epochs(self, count: int) -> None:
        self.epochs += count
        self.epoch_seconds, self.epoch_samples = self.seconds, self.samples

    def count(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0) + amount
