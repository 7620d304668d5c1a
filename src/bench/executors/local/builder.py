"""Builds an environment in a process of its own, which takes all that it started with it.

venv and pip start programs in turn, such as compilers, which would outlive a stopped command.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NoReturn

from bench.core.errors import WorkloadError
from bench.host.processes import adopt_orphans, describe_exit, die_with_parent, kill_descendants
from bench.worker.install import build_environment

# With -m, a bench.py in the current folder would be found first.
_START = """
import sys
sys.path[0] = sys.argv.pop(1)
from bench.executors.local.builder import main
main(*sys.argv[1:])
"""


def build(folder: Path, python: str, requirements: Sequence[str], log: BinaryIO) -> None:
    """Raises WorkloadError if it fails. However it ends, none of its processes is left."""
    home = Path(__file__).parents[3]
    command = [sys.executable, "-c", _START, str(home), str(folder), python, *requirements]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, errors="replace") as builder:
        try:
            problem, _ = builder.communicate()
        except BaseException:
            builder.terminate()
            builder.wait()
            raise
    if code := builder.returncode:
        raise WorkloadError(problem.strip() or f"The environment's build {describe_exit(code)}.")


def main(folder: str, python: str, *requirements: str) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: _end(128 + received))
    adopt_orphans()
    die_with_parent(signal.SIGTERM)
    try:
        build_environment(Path(folder), python, requirements, sys.stderr.buffer)
    except WorkloadError as error:
        print(error, flush=True)
        _end(1)
    _end(0)


def _end(code: int) -> NoReturn:
    kill_descendants()
    os._exit(code)
