"""The Python that a trial runs in: bench's own, the user's, or one built once and cached."""

import functools
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import bench
from bench.core.config import TrialConfig
from bench.core.errors import InputError, WorkloadError
from bench.data.cache import built_once, hash_of
from bench.data.work import Say
from bench.executors.local import builder
from bench.worker.install import is_requirements_file, python_in

_INCLUDED = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_LOCAL_PACKAGE = re.compile(r"^\W*?(-e|--editable|\.|[\w.-]+/)|file:", re.MULTILINE)
_DEEPEST_INCLUDE = 5
_PROBE = """
import importlib.util, json, sys
lacks = [name for name in ("numpy", "PIL", "psutil") if not importlib.util.find_spec(name)]
print(json.dumps([sys.version_info[:3], sys.base_prefix, lacks]))
"""


def python_for(config: TrialConfig, say: Say) -> str:
    """Raises InputError if it cannot be had."""
    if not config.has_own_python:
        return sys.executable
    base, requirements = config.env.python or sys.executable, config.requirements
    version, home, lacks = _probe(base)
    if not requirements:
        if lacks:
            raise InputError(
                f"env.python={base} lacks {', '.join(lacks)}. Get what the worker needs with: "
                f"{shlex.quote(base)} -m pip install numpy pillow psutil"
            )
        return base
    # A wheel that is built again keeps its name. A checkout's name says all that it holds.
    times = [
        Path(line).stat().st_mtime_ns
        for line in requirements
        if line.startswith("/") and Path(line).exists() and not is_requirements_file(line)
        if not (config.code.checkout and line.startswith(config.code.checkout))
    ]

    def build(folder: Path) -> None:
        say(f"Building an environment with {' '.join(requirements)}; later runs reuse it.")
        with tempfile.TemporaryFile(buffering=0) as log:
            try:
                builder.build(folder, base, requirements, log)
            except WorkloadError as error:
                log.seek(0)
                said = log.read().decode(errors="replace").strip().splitlines()[-8:]
                raise InputError(
                    "\n    ".join([str(error), *(line[:240] for line in said)])
                ) from None

    name = f"env-{hash_of(version, home, sorted(map(_identity, requirements)), times)}"
    return str(python_in(built_once(name, build)))


def _identity(line: str, depth: int = 0) -> str:
    """Commits whose requirements files say the same share an environment."""
    if not (is_requirements_file(line) and Path(line).is_file()) or depth > _DEEPEST_INCLUDE:
        return line
    text = Path(line).read_bytes().decode(errors="replace")
    included = (str(Path(line).parent / name) for name in _INCLUDED.findall(text))
    place = line if _LOCAL_PACKAGE.search(text) else ""
    return "\n".join([place, text, *(_identity(name, depth + 1) for name in included)])


def worker_path() -> str:
    """A folder with bench alone, since the one that it is installed in holds its libraries too."""
    package = Path(bench.__file__).resolve().parent
    return str(
        built_once(f"worker-{hash_of(package)}", lambda to: (to / "bench").symlink_to(package))
    )


@functools.cache
def _probe(python: str) -> tuple[list[int], str, list[str]]:
    try:
        done = subprocess.run(
            [python, "-E", "-c", _PROBE], capture_output=True, timeout=60, check=True
        )
        version, home, lacks = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise InputError(
            f"env.python={python} does not run as a Python 3. Check the path."
        ) from None
    if version < [3, 10]:
        number = ".".join(map(str, version))
        raise InputError(f"env.python={python} is Python {number}. Give 3.10 or newer.")
    return version, home, lacks
