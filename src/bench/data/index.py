"""The list of a dataset's files and labels, made once so that every loader sees the same."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from bench.contract.files import read_json, write_json

INDEX_FORMAT = 1


@dataclass(frozen=True)
class Split:
    name: str
    root: str
    # Relative to root.
    files: list[str]
    labels: list[int]

    def __len__(self) -> int:
        return len(self.files)

    def path(self, sample: int) -> str:
        return f"{self.root}/{self.files[sample]}"


@dataclass(frozen=True)
class DatasetIndex:
    classes: list[str]
    splits: dict[str, Split]
    # A hash of every file's name and size.
    fingerprint: str

    def write(self, path: Path) -> None:
        write_json(path, dataclasses.asdict(self), INDEX_FORMAT)

    @staticmethod
    def read(path: Path) -> "DatasetIndex":
        content = read_json(path, INDEX_FORMAT)
        splits = {name: Split(**split) for name, split in content["splits"].items()}
        return DatasetIndex(content["classes"], splits, content["fingerprint"])
