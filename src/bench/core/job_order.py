"""What a SageMaker job is told to do, in the archive that it unpacks and while it runs."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bench.core.files import read_as

ORDER_FORMAT = 2
# Within the archive.
PROGRAM, ORDER, DATASET, USER = "run_trial.py", "order.json", "dataset.json", "user"
# Beside the journal in a trial's results: what it wrote, and how long it had the instance.
ARTIFACTS, SECONDS = "artifacts.zip", "seconds.txt"
# In the job's prefix. The controller writes the first two: when the job's time is up, and that it
# is to stop. SageMaker's own signal goes to the container's first process, which passes nothing on.
DEADLINE, STOP = "deadline.json", "stop"
# The job writes this one if it ends early, with one of the two names above in it.
ENDED_BY = "ended-by"
# What every trial imports, and what one does that reads TFRecords.
WORKER_MODULES = ("numpy", "PIL", "psutil")
RECORD_MODULES = ("google.protobuf", "google_crc32c")
# A trial imports it too. It is one file of Python, so a job is sent it and needs no package index.
NVML_MODULE = "pynvml"


@dataclass(frozen=True)
class JobOrder:
    # The job's prefix in S3.
    prefix: str
    # By channel, the folder of the dataset that it holds. Pipes have none.
    folders: dict[str, str]
    # By each trial's index, in running order: the modules that it must be able to import.
    modules: dict[str, list[str]]
    # What the user asked pip for.
    requirements: list[str]
    # Folders of the user's machine that the user's modules are imported from.
    import_roots: list[str]
    # How often to look for DEADLINE and STOP.
    poll_sec: float
    # The newest CUDA that the instance's GPU can use, if its driver may be newer.
    newest_cuda: int | None = None

    @property
    def indices(self) -> list[int]:
        return list(map(int, self.modules))

    def as_dict(self) -> dict[str, object]:
        return {"format": ORDER_FORMAT, **dataclasses.asdict(self)}

    @staticmethod
    def read(path: Path) -> "JobOrder":
        return read_as(JobOrder, path, ORDER_FORMAT)


def folder_in_archive(index: int, indices: list[int]) -> str:
    return "trial" if index == indices[0] else f"trial-{index:04d}"


def results_of(prefix: str, index: int, indices: list[int]) -> str:
    """Where in S3 a trial's journal, log and artifacts go."""
    return f"{prefix}/results" if index == indices[0] else f"{prefix}/results/{index:04d}"
