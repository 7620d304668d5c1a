"""The devices that a trial can step on. Each entry takes a TrialConfig and returns a Device."""

import time

from bench.core.code import load_function
from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.host.gpus import nvml_count, why_no_gpu
from bench.measure.clock import Clock
from bench.measure.turn_clock import TurnClock
from bench.workload.batches import Batch
from bench.workload.job import Device
from bench.workload.stepper import Stepper


def open_cpu(config: TrialConfig) -> Device:
    return Device("cpu")


def open_cuda(config: TrialConfig) -> Device:
    _, name = select_gpu(config)
    return Device("cuda", f"cuda:{config.device.index or 0}", name)


def select_gpu(config: TrialConfig) -> tuple[str, str]:
    """Make the GPU current. Return its UUID, by which NVML knows it in any order, and its name."""
    select = load_function(config.framework.option.select_gpu)
    card: tuple[str, str] = select(config.device.index or 0)
    return card


def check_index(index: int, count: int) -> None:
    if index >= count:
        raise CannotRunError(
            f"device.index={index} needs {index + 1} GPUs, and {count} can be seen here. "
            f"Use an index below {count}."
        )


def open_auto(config: TrialConfig) -> Device:
    if why_no_gpu():
        return Device("cpu")

    try:
        return open_cuda(config)
    except CannotRunError:
        # Whoever pays for a GPU does not expect the CPU's figures.
        if nvml_count():
            raise
        return Device("cpu")


def open_emulated(config: TrialConfig) -> Device:
    return Device("emulated" if config.emulates_device else "cpu")


class _SleepingClock(Clock):
    """A sleep always ends a little late, so the next is shortened by as much."""

    def __init__(self) -> None:
        self._late = 0.0
        self._turns: TurnClock | None = None

    def follow(self, turns: TurnClock) -> None:
        super().follow(turns)
        self._turns = turns

    def hold(self, seconds: float) -> None:
        due = seconds - self._late
        started = self.mark()
        if self._turns:
            self._sleep_in_turns(self._turns, started + due)
        elif due > 0:
            time.sleep(due)
        # A stall of the whole machine is not made up for with a run of free steps.
        self._late = min(self.mark() - started - due, seconds)

    @staticmethod
    def _sleep_in_turns(turns: TurnClock, until: float) -> None:
        """A sleep runs on while the trial is stopped, so what it gained is slept again."""
        turns.is_emulating = True
        while (left := until - turns.now()) > 0:
            time.sleep(left)
        turns.is_emulating = False

    def synchronize(self) -> None:
        self._late = 0.0


class EmulatedStepper(Stepper):
    def __init__(self, step_ms: float) -> None:
        self.clock = self._sleeper = _SleepingClock()
        self._seconds = step_ms / 1000

    def step(self, batch: Batch) -> None:
        self._sleeper.hold(self._seconds)
