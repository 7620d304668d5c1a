"""Puts in S3 what a job starts from: the worker, the user's files, the trial and its pipes."""

import ast
import importlib.util
import io
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import bench
from bench.core.code import import_root, is_installed_file, source_file, split_reference
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import split_s3
from bench.core.importer import import_path_of
from bench.core.job_order import (
    DATASET,
    NVML_MODULE,
    ORDER,
    PROGRAM,
    USER,
    WORKER_MODULES,
    JobOrder,
    folder_in_archive,
)
from bench.core.script import named_files
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.index import DatasetIndex, Split
from bench.executors.sagemaker.aws import call
from bench.executors.sagemaker.instances import newest_cuda
from bench.executors.sagemaker.request import ARCHIVE, Data, job_uri, manifest_uri

# The native kernel of fast-cpu is found by a hash of its sources.
_SHIPPED_SUFFIXES = (".py", ".so", ".c", ".h")
# The parts of bench that only the controller imports. A job gets all the rest.
_NOT_SHIPPED = {"analysis", "api", "bencher", "cli", "executors", "report", "sweep", "tracking"}
_PROGRAM = b"""\
import sys
from pathlib import Path

if sys.version_info < (3, 10):
    sys.exit("bench needs Python 3.10 or newer. Choose another sagemaker.image_uri.")

from bench.worker.container import main

sys.exit(main(Path(__file__).resolve().parent))
"""
_MOST_BYTES = 500_000_000


def s3_address(uri: str) -> dict[str, str]:
    bucket, key = split_s3(uri)
    return {"Bucket": bucket, "Key": key}


def put(spec: TrialSpec, uri: str, content: bytes) -> None:
    call("s3", str(spec.config.sagemaker.region), "put_object", Body=content, **s3_address(uri))


def ship(
    trials: Sequence[TrialFolder],
    name: str,
    dataset: DatasetIndex,
    splits: Sequence[Split],
    data: Data,
    poll_sec: float,
) -> None:
    specs = [trial.read_spec() for trial in trials]
    spec, job = specs[0], specs[0].config.sagemaker
    piped = spec.config.data_source.option.channel.kind == "Pipe"
    codes = [user_code(each.config, Path(each.workdir)) for each in specs]
    order = JobOrder(
        prefix=job_uri(spec, name),
        folders={} if piped else data.folders,
        modules={str(each.index): _modules(each.config, dataset) for each in specs},
        requirements=job.requirements,
        import_roots=list(dict.fromkeys(str(root) for c in codes for root in c.import_roots)),
        poll_sec=poll_sec,
        newest_cuda=newest_cuda(str(job.instance_type)),
    )
    user_files = [file for code in codes for file in code.files]
    put(spec, f"{order.prefix}/{ARCHIVE}", _archive(trials, spec, order, user_files))
    for split in splits if piped else ():
        listed = [{"prefix": f"{dataset.root}/"}, *split.files]
        put(spec, manifest_uri(spec, name, split.name), json.dumps(listed).encode())


def _modules(config: TrialConfig, dataset: DatasetIndex) -> list[str]:
    modules = list(WORKER_MODULES)
    if config.has_own_python:
        return modules
    if str(config.weights.path).endswith(".safetensors"):
        modules.append("safetensors")
    if config.world_size > 1:
        modules.append("torch")
    modules += dataset.layout.option.packages
    if config.is_text and config.text.tokenizer:
        modules.append("transformers")
    modules += [name for group in config.groups_in_use().values() for name in group.option.packages]
    return list(dict.fromkeys(modules))


def _archive(
    trials: Sequence[TrialFolder], spec: TrialSpec, order: JobOrder, user_files: list[Path]
) -> bytes:
    package = Path(bench.__file__).parent
    index = trials[0].path / spec.dataset_index
    own = (f.relative_to(package) for f in package.rglob("*") if f.suffix in _SHIPPED_SUFFIXES)
    files = {f"bench/{name}": package / name for name in own if name.parts[0] not in _NOT_SHIPPED}
    files |= {f"{USER}{file}": file for file in user_files}
    for trial in trials:
        files[f"{folder_in_archive(trial.index, order.indices)}/{trial.spec.name}"] = trial.spec
    if (nvml := importlib.util.find_spec(NVML_MODULE)) and nvml.origin:
        files[f"{NVML_MODULE}.py"] = Path(nvml.origin)
    files[DATASET] = index
    files[str(Path(DATASET).with_suffix(".npz"))] = index.with_suffix(".npz")
    contents = {name: file.read_bytes() for name, file in files.items()}
    contents |= {PROGRAM: _PROGRAM, ORDER: json.dumps(order.as_dict()).encode()}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=3) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            if name in files and os.access(files[name], os.X_OK):
                member.mode = 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@dataclass(frozen=True)
class UserCode:
    files: list[Path]
    # The folders that its modules are imported from, other than a factory's own.
    import_roots: list[Path]


def user_code(config: TrialConfig, workdir: Path) -> UserCode:
    """Each factory's or script's file, the modules that those import, and `sagemaker.files`."""
    on_path = [*config.env.paths, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    roots = [workdir, *(Path(path).absolute() for path in on_path if path)]
    files: dict[Path, None] = {}
    for key, reference in config.factories().items():
        source = split_reference(reference)[0]
        path = source_file(reference, config.env.paths) or source_file(reference, [str(workdir)])
        if path is None:
            raise InputError(f"{key}: {source} is gone. Restore it.")
        if source.endswith(".py"):
            root, parts = import_path_of(path)
            searched = [root, path.parent, *roots]
            packages = _module_files(".".join(parts[:-1]), searched) if parts[1:] else ()
            for found in (path, *packages):
                _follow(found, searched, files)
        elif not is_installed_file(path):
            roots.append(import_root(reference, path))
            for found in _module_files(source, roots):
                _follow(found, roots, files)
    if config.runs_script:
        for path in named_files(config.command(), workdir):
            packages = (
                folder / "__init__.py" for folder in path.parents if workdir in folder.parents
            )
            for found in (path, *filter(Path.is_file, packages)):
                _follow(found, [path.parent, *roots], files)
    for name in config.sagemaker.files:
        if not (path := Path(name)).exists():
            raise InputError(f"sagemaker.files: there is no {name}. Check the name.")
        files |= dict.fromkeys(filter(Path.is_file, (path, *sorted(path.rglob("*")))))
    if config.builds_model and config.weights.path:
        files[Path(config.weights.path)] = None
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        raise InputError(
            f"sagemaker.files and weights.path come to over {_MOST_BYTES // 10**6} MB, which every "
            "job would be sent. Put large files in S3, and have your code fetch them."
        )
    used = [root for root in dict.fromkeys(roots[1:]) if any(root in f.parents for f in files)]
    return UserCode(list(files), used)


def _follow(path: Path, roots: list[Path], found: dict[Path, None]) -> None:
    if path in found:
        return
    found[path] = None
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # the trial will say what is wrong, if it ever imports the file
    for node in ast.walk(tree):
        names, bases = [], roots
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            if node.level:
                bases = _namesakes(list(path.parents)[node.level - 1 : node.level], roots)
        for name in names:
            for file in _module_files(name, bases) if name.split(".")[0] != "bench" else ():
                _follow(file, roots, found)


def _namesakes(packages: list[Path], roots: list[Path]) -> list[Path]:
    """The packages, and those of their names in other roots, which env.paths may put first."""
    names = [p.relative_to(root) for p in packages for root in roots if root in p.parents]
    return list(dict.fromkeys([*packages, *(root / name for name in names for root in roots)]))


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    """The module's file and those of the packages above it."""
    for folder in roots:
        for part in name.split("."):
            candidates = (folder / f"{part}.py", folder / part / "__init__.py")
            yield from (f for f in candidates if f.is_file() and not is_installed_file(f))
            folder = folder / part
