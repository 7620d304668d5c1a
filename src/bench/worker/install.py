"""Installs what a trial needs, in a container or a new environment. Standard library only."""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from bench.core.code import is_installed
from bench.core.errors import WorkloadError
from bench.core.job_order import NVML_MODULE, RECORD_MODULES, WORKER_MODULES
from bench.host.gpus import driver_cuda_version

_OF_WORKER = (*WORKER_MODULES, NVML_MODULE, *RECORD_MODULES)
# Where a module's name is not its package's.
_PACKAGES = {
    "PIL": "pillow>=10",
    "cv2": "opencv-python-headless>=4.8",
    "google.protobuf": "protobuf>=4.25",
    "google_crc32c": "google-crc32c>=1.6",
    "spdl.pipeline": "spdl",
    "litdata": "litdata<0.3",
    "pynvml": "nvidia-ml-py>=12",
    "torchvision": "torchvision>=0.20,<0.30",
}


def install_requirements(requirements: Sequence[str], log: BinaryIO) -> None:
    _pip(requirements, log)
    importlib.invalidate_caches()


def install_missing(modules: Sequence[str], log: BinaryIO, newest_cuda: int | None) -> None:
    missing = [module for module in modules if not is_installed(module)]
    install_requirements([package_of(module, newest_cuda) for module in missing], log)


def build_environment(
    folder: Path, python: str, requirements: Sequence[str], log: BinaryIO
) -> None:
    """A virtual environment with these and the worker's own needs. It can be moved."""
    # pip would take whatever is on that path for installed. SageMaker puts the whole image there.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [python, "-m", "venv", str(folder)]
    if subprocess.run(command, stdout=log, stderr=log, env=variables, check=False).returncode:
        raise WorkloadError(
            f"{python} could not make a virtual environment. Install its venv module."
        )
    # Without versions, so that the user's own decide.
    own = [re.split("[<>]", package_of(module))[0] for module in _OF_WORKER]
    _pip([*requirements, *own], log, str(python_in(folder)), variables)


def is_requirements_file(line: str) -> bool:
    return line.startswith("/") and line.endswith(".txt")


def python_in(environment: Path) -> Path:
    return environment / "bin" / "python"


def package_of(module: str, newest_cuda: int | None = None) -> str:
    if module == "nvidia.dali":
        # Each build brings its own CUDA libraries, and needs a driver at least as new.
        major, _ = driver_cuda_version() or (0, 0)
        return (
            "nvidia-dali-cuda130"
            if min(major, newest_cuda or major) >= 13
            else "nvidia-dali-cuda120"
        )
    return _PACKAGES.get(module, module)


def _pip(
    packages: Sequence[str],
    log: BinaryIO,
    python: str = sys.executable,
    variables: dict[str, str] | None = None,
) -> None:
    if not packages:
        return
    files = [line for line in packages if is_requirements_file(line)]
    command = [python, "-m", "pip", "install", "--no-input", "--retries=2"]
    command += [f"--requirement={file}" for file in files]
    command += ["--", *(line for line in packages if line not in files)]
    # A `.` in such a file is meant to be its own folder.
    folder = Path(files[0]).parent if files and Path(files[0]).exists() else None
    done = subprocess.run(command, stdout=log, stderr=log, env=variables, cwd=folder, check=False)
    if done.returncode:
        raise WorkloadError(
            f"pip could not install {' '.join(packages)}. Check the names and versions, and that "
            "there is a route to a package index, which a VPC may lack."
        )
