"""What a sweep is for: comparing its cells, or one of the studies that a command runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Study:
    # Its trials are short, and read only the start of their order. With one order for all, each
    # would find in RAM what the one before had read.
    gives_each_trial_a_seed: bool = False
    # What to tell someone who tries to resume it, if it cannot be.
    why_not_resumable: str | None = None


# By the name that specs store. A plain sweep has none.
STUDIES = {
    None: Study(),
    "check": Study(),
    "diagnose": Study(gives_each_trial_a_seed=True),
    "search": Study(
        gives_each_trial_a_seed=True,
        why_not_resumable="A search cannot go on. Run `tune` again, with a larger --budget if "
        "need be.",
    ),
    "confirm": Study(gives_each_trial_a_seed=True),
}
