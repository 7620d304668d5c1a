from typing import NamedTuple

from bench.vision.images import Stored

# Refuses a length that is damage, before it is allocated.
LARGEST_RECORD = 1 << 30
MOST_CLASSES = 1_000_000


class Sample(NamedTuple):
    image: Stored
    # 0 if the dataset has no labels.
    label: int
    # Where it came from, for naming damage.
    file: str = ""
    record: int | None = None


class Record(NamedTuple):
    image: Stored
    label: int
    # In the uncompressed shard: the offset and size of the record or image, then the label's.
    place: tuple[int, int, int, int]


def label_problem(label: int) -> str | None:
    return (
        None if 0 <= label < MOST_CLASSES else f"its label {label} is not 0 to {MOST_CLASSES - 1}"
    )
