"""Puts in S3 what a job starts from: the worker, the user's files, the trial and its pipes."""

import io
import json
import tarfile
from collections.abc import Sequence
from pathlib import Path

import bench
from bench.core.config import TrialConfig
from bench.core.files import split_s3
from bench.core.job_order import (
    DATASET,
    ORDER,
    PROGRAM,
    RECORD_MODULES,
    TRIAL,
    USER,
    WORKER_MODULES,
    Order,
)
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.index import DatasetIndex, Split
from bench.executors.sagemaker.api import call
from bench.executors.sagemaker.request import ARCHIVE, Data, job_uri, manifest_uri
from bench.executors.sagemaker.user_code import user_code

_PACKAGES = ("contract", "host", "data", "workloads", "worker")
_PROGRAM = b"""\
import sys
from pathlib import Path

if sys.version_info < (3, 10):
    sys.exit("bench needs Python 3.10 or newer. Choose another sagemaker.image_uri.")

from bench.worker.container import main

sys.exit(main(Path(__file__).resolve().parent))
"""


def s3_address(uri: str) -> dict[str, str]:
    bucket, key = split_s3(uri)
    return {"Bucket": bucket, "Key": key}


def results_uri(spec: TrialSpec, name: str) -> str:
    return f"{job_uri(spec, name)}/results"


def ship(
    trial: TrialFolder, name: str, dataset: DatasetIndex, splits: Sequence[Split], data: Data
) -> None:
    spec = trial.read_spec()
    piped = spec.config.data_source.option.channel.kind == "Pipe"
    code = user_code(spec.config, Path(spec.workdir))
    order = Order(
        results=results_uri(spec, name),
        folders={} if piped else data.folders,
        modules=_modules(spec.config, dataset),
        requirements=spec.config.sagemaker.requirements,
        import_roots=list(map(str, code.import_roots)),
    )
    objects = {f"{job_uri(spec, name)}/{ARCHIVE}": _archive(trial, spec, order, code.files)}
    for split in splits if piped else ():
        listed = [{"prefix": f"{dataset.root}/"}, *split.files]
        objects[manifest_uri(spec, name, split.name)] = json.dumps(listed).encode()
    for uri, content in objects.items():
        call("s3", str(spec.config.sagemaker.region), "put_object", Body=content, **s3_address(uri))


def _modules(config: TrialConfig, dataset: DatasetIndex) -> list[str]:
    modules = list(WORKER_MODULES)
    if config.has_own_python:
        return modules
    if str(config.weights.path).endswith(".safetensors"):
        modules.append("safetensors")
    if config.world_size > 1:
        modules.append("torch")
    if dataset.layout.format.startswith("tfrecord"):
        modules += RECORD_MODULES
    modules += [name for group in config.groups_in_use().values() for name in group.option.packages]
    return list(dict.fromkeys(modules))


def _archive(trial: TrialFolder, spec: TrialSpec, order: Order, user_files: list[Path]) -> bytes:
    package, index = Path(bench.__file__).parent, trial.path / spec.dataset_index
    own = [
        package / "__init__.py",
        *(f for name in _PACKAGES for f in package.glob(f"{name}/**/*.py")),
    ]
    files = {f"bench/{file.relative_to(package)}": file for file in own}
    files |= {f"{USER}{file}": file for file in user_files}
    files |= {f"{TRIAL}/{trial.spec.name}": trial.spec, DATASET: index}
    files[str(Path(DATASET).with_suffix(".npz"))] = index.with_suffix(".npz")
    contents = {name: file.read_bytes() for name, file in files.items()}
    contents |= {PROGRAM: _PROGRAM, ORDER: json.dumps(order.as_dict()).encode()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=3) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
