"""The user's own files, in any format, on this machine or in S3."""

from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3
from bench.core.groups import DatasetConfig
from bench.data.work import Say


def check(config: TrialConfig) -> None:
    path, source = str(config.dataset.path), config.data_source
    if path.startswith(S3):
        if "uri" not in source.option.reads and not source.path:
            raise InputError(
                f"data_source={source.name} reads local files, and dataset.path is in S3. "
                "Add data_source=file, data_source=fastfile or data_source=pipe."
            )
    else:
        locate(config.dataset, print)


def locate(config: DatasetConfig, say: Say) -> str:
    path = str(config.path)
    if not path.startswith(S3) and not Path(path).exists():
        raise InputError(f"dataset.path: {path} does not exist. Give the folder with the data.")
    return path
