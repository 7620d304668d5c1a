"""What can be told of an instance type from its name."""

# Gigabytes of NVMe disk by size, in the families that have it in place of a volume.
_DISKS = {
    "g4dn": {1: 125, 2: 225, 4: 225, 8: 900, 12: 900, 16: 900},
    "g5": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3800, 16: 1900, 24: 3800, 48: 7600},
    "g6": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3760, 16: 1880, 24: 3760, 48: 7520},
    "g6e": {1: 250, 2: 450, 4: 600, 8: 900, 12: 3800, 16: 1900, 24: 3800, 48: 7600},
    "p3dn": {24: 1800},
    "p4d": {24: 8000},
    "p4de": {24: 8000},
}


def family(instance_type: str) -> str:
    return instance_type.removeprefix("ml.").partition(".")[0]


def has_gpu(instance_type: str) -> bool:
    return family(instance_type).startswith(("g", "p"))


def has_one_gpu(instance_type: str) -> bool:
    """False also where that is not certain."""
    sizes = (1, 2, 4, 8, 16) if family(instance_type).startswith("g") else (1, 2, 4)
    return has_gpu(instance_type) and _size(instance_type) in sizes


def disk_gb(instance_type: str) -> int | None:
    return _DISKS.get(family(instance_type), {}).get(_size(instance_type))


def _size(instance_type: str) -> int:
    """How many times xlarge it is, or 0 for less."""
    count, found, _ = instance_type.rpartition(".")[2].partition("xlarge")
    return int(count) if count.isdigit() else int(bool(found))
