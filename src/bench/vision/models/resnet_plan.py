"""torchvision's ResNets, v1.5, as data for the frameworks that must build their own."""

from collections.abc import Iterator

# Filters, kernel and stride.
Convolution = tuple[int, int, int]

STEM: Convolution = (64, 7, 2)
_STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def blocks(depth: int) -> Iterator[tuple[list[Convolution], Convolution | None]]:
    """Each block's convolutions, and that of its shortcut if it has one."""
    channels = STEM[0]
    for stage, count in enumerate(_STAGES[depth]):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            plan = [(width, 3, stride), (width, 3, 1)]
            if depth >= 50:
                plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            before, channels = channels, plan[-1][0]
            yield plan, (channels, 1, stride) if stride > 1 or before != channels else None
