"""The training scripts in scripts/, with what is known of each."""

from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class Case:
    """`command` runs in a copy of SCRIPTS. The counts are those of `command` followed by `short`.

    Samples, tokens and the rate are over all ranks. Steps and the batch size are for one rank.
    """

    name: str
    command: list[str]
    samples: int
    steps: int
    optimizer_steps: int
    batch_size: int
    # Samples a second, by the arithmetic in the script's docstring.
    nominal_rate: float
    tokens: int | None = None
    short: tuple[str, ...] = ("--epochs", "1")
    # The pace repeats every `cycle` steps, from `settle` steps after each pause.
    cycle: int = 1
    settle: int = 2

    @property
    def has_epochs(self):
        return "--epochs" in self.short


CASES = [
    Case(
        "plain",
        ["python", "plain.py"],
        samples=203,
        steps=51,
        optimizer_steps=51,
        batch_size=4,
        nominal_rate=100,
        cycle=2,
        settle=4,
    ),
    Case(
        "accumulation",
        ["python", "accumulation.py"],
        samples=195,
        steps=49,
        optimizer_steps=13,
        batch_size=4,
        nominal_rate=100,
        tokens=2790,
        cycle=4,
        settle=12,
    ),
    Case(
        "gan",
        ["python", "gan.py"],
        samples=650,
        steps=41,
        optimizer_steps=82,
        batch_size=16,
        nominal_rate=500,
    ),
    Case(
        "detection",
        ["python", "-m", "detection.train"],
        samples=183,
        steps=46,
        optimizer_steps=46,
        batch_size=4,
        nominal_rate=125,
    ),
    Case(
        "nano-gpt",
        ["python", "nano_gpt.py"],
        samples=240,
        steps=40,
        optimizer_steps=10,
        batch_size=6,
        nominal_rate=200,
        tokens=3840,
        short=("--steps", "10"),
        cycle=4,
    ),
    Case(
        "lightning",
        ["python", "with_lightning.py"],
        samples=709,
        steps=45,
        optimizer_steps=23,
        batch_size=16,
        nominal_rate=400,
        cycle=2,
    ),
    Case(
        "trainer",
        ["python", "with_trainer.py"],
        samples=333,
        steps=42,
        optimizer_steps=11,
        batch_size=8,
        nominal_rate=200,
        tokens=2820,
        cycle=4,
    ),
    Case(
        "accelerate",
        ["python", "with_accelerate.py"],
        samples=559,
        steps=47,
        optimizer_steps=16,
        batch_size=12,
        nominal_rate=400,
        cycle=3,
    ),
    Case(
        "torchrun",
        ["sh", "ddp.sh"],
        samples=1394,
        steps=44,
        optimizer_steps=44,
        batch_size=16,
        nominal_rate=800,
    ),
    Case(
        "spawn",
        ["python", "ddp_spawn.py"],
        samples=946,
        steps=48,
        optimizer_steps=48,
        batch_size=10,
        nominal_rate=500,
    ),
    Case(
        "keras",
        ["python", "with_keras.py"],
        samples=695,
        steps=44,
        optimizer_steps=44,
        batch_size=16,
        nominal_rate=500,
    ),
    Case(
        "keras-arrays",
        ["python", "with_keras.py", "--arrays"],
        samples=695,
        steps=44,
        optimizer_steps=44,
        batch_size=16,
        nominal_rate=500,
    ),
]
