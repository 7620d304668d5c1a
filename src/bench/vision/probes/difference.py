from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """One way in which a loader's work is not the recipe's."""

    code: str
    message: str
    # The message's chief figure, and what the recipe gives.
    measured: float | None = None
    expected: float | None = None
