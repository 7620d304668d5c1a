"""The hardware and software that a result depends on."""

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

import bench
from bench.host.cores import allowed_cores, usable_cores
from bench.host.gpus import list_gpus
from bench.host.memory import MB

_LIBRARIES = re.compile(
    r"torch|torchvision|tensorflow(_cpu)?|keras|mxnet(_cu\d+)?|numpy|pillow|triton|nvidia_(dali|cudnn)_\w+"
    r"|opencv_python(_headless)?|simplejpeg"
)


def describe_machine(workdir: Path, paths: Sequence[str] = ()) -> dict[str, Any]:
    """`paths` are searched for libraries before `sys.path`."""
    return {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "cpu": _cpu_model(),
        "cores": psutil.cpu_count(),
        "allowed_cores": len(allowed_cores()),
        "usable_cores": usable_cores(),
        "omp_num_threads": os.environ.get("OMP_NUM_THREADS"),
        "memory_mb": round(psutil.virtual_memory().total / MB),
        "gpus": [dataclasses.asdict(gpu) for gpu in list_gpus()],
        "python": platform.python_version(),
        "python_build": sys.version,
        "packages": library_versions([*paths, *sys.path]),
        "git": git_state(workdir),
    }


def _cpu_model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def library_versions(folders: list[str]) -> dict[str, str]:
    # Folder names are enough to pick the few wanted; reading every package's metadata is slow.
    names = {
        info.name.partition("-")[0].lower()
        for entry in folders
        for info in Path(entry).glob("*.dist-info")
    }
    versions = {"bench": bench.__version__}
    for name in sorted(filter(_LIBRARIES.fullmatch, names)):
        if found := next(iter(importlib.metadata.distributions(name=name, path=folders)), None):
            versions[name.replace("_", "-")] = found.version
    return versions


def git_state(workdir: Path) -> dict[str, Any] | None:
    """The commit of the user's project, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        done = subprocess.run(command, cwd=workdir, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", done.stdout, re.MULTILINE)
    if commit is None:
        return None
    dirty = any(not line.startswith(b"#") for line in done.stdout.splitlines())
    return {"commit": commit[1].decode(), "dirty": dirty}
