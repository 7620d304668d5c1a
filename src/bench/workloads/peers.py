"""The processes that run one trial together, one for each device."""

from typing import TypeVar

T = TypeVar("T")


class Peers:
    """This one is alone. Every rank must make the same calls in the same order."""

    rank, size = 0, 1
    # This rank's samples in the coming step, over the mean of all ranks.
    weight = 1.0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in their order."""
        return [value]

    def share(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def add_up(self, *numbers: int) -> list[int]:
        return list(numbers)

    def wait(self) -> None:
        self.add_up(0)
