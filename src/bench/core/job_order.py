"""What a SageMaker job is told to do, in the archive that it unpacks."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bench.core.files import read_as

ORDER_FORMAT = 1
# Within the archive.
PROGRAM, ORDER, TRIAL, DATASET, USER = "run_trial.py", "order.json", "trial", "dataset.json", "user"
# Beside the journal in a job's results.
ARTIFACTS = "artifacts.zip"
# What every trial imports, and what one does that reads TFRecords.
WORKER_MODULES = ("numpy", "PIL", "psutil", "pynvml")
RECORD_MODULES = ("google.protobuf", "google_crc32c")


@dataclass(frozen=True)
class JobOrder:
    # The S3 prefix for the journal and the log.
    results: str
    # By channel, the folder of the dataset that it holds. Pipes have none.
    folders: dict[str, str]
    # Modules that must be importable, and what the user asked pip for.
    modules: list[str]
    requirements: list[str]
    # Folders of the user's machine that the user's modules are imported from.
    import_roots: list[str]

    def as_dict(self) -> dict[str, object]:
        return {"format": ORDER_FORMAT, **dataclasses.asdict(self)}

    @staticmethod
    def read(path: Path) -> "JobOrder":
        return read_as(JobOrder, path, ORDER_FORMAT)
