"""Runs a command on the simulated GPUs."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def main():
    sys.path[0] = str(Path(__file__).parents[1])
    from simulated_gpu import build

    if not sys.argv[1:]:
        return "usage: python tests/simulated_gpu COMMAND..."
    with tempfile.TemporaryDirectory(prefix="simulated-gpu-") as folder:
        environment = os.environ | build(folder)
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        with subprocess.Popen(sys.argv[1:], env=environment) as command:
            while True:
                with contextlib.suppress(KeyboardInterrupt):  # the command gets it too
                    return command.wait()


sys.exit(main())
