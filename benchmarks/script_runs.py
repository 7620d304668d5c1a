"""Runs a script of scripts/ in a fresh copy of that folder, bare or under the real command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from script_cases import SCRIPTS

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_TRACKING_URI": "",
}


class RunError(Exception):
    pass


@contextmanager
def copy_of_scripts():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copytree(SCRIPTS, Path(folder) / "scripts"))


def environment(**variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | OFFLINE | variables | {"PATH": path, "KERAS_BACKEND": "tensorflow"}


def run(command, folder, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RunError(f"{' '.join(command)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def read_truth(text):
    lines = [line for line in text.splitlines() if line.startswith("truth: ")]
    if not lines:
        raise RunError(f"The script gave no record of its steps.\n{text[-2000:]}")
    return [json.loads(line.removeprefix("truth: ")) for line in lines]


def run_bare(command):
    """Each rank's own record of its steps."""
    with copy_of_scripts() as folder:
        run(command, folder, SCRIPT_TRUTH=str(folder / "truth.txt"))
        return read_truth((folder / "truth.txt").read_text())


def run_under_bench(command, overrides=(), **variables):
    """The metrics and the log of one trial."""
    words = [sys.executable, "-m", "bench", "sweep.rounds=1", *overrides, "--json", "--", *command]
    with copy_of_scripts() as folder:
        outputs = str(folder.with_name("outputs"))
        sweep = json.loads(run(words, folder, BENCH_OUTPUTS=outputs, **variables))
        log = folder / sweep["folder"] / "trials/0000/log.txt"
        return sweep["trials"][0]["metrics"], log.read_text(errors="replace")


def steady_rate(record, batch_size, settle=2, cycle=1):
    """One rank's samples a second, over whole cycles of full batches.

    It leaves out everything before the first pause, and `settle` steps after each pause.
    """
    samples = seconds = 0
    for stretch in record["stretches"][1:]:
        times = [time for time, size, _ in stretch[settle:] if size == batch_size]
        steps = (len(times) - 1) // cycle * cycle
        if steps > 0:
            samples += steps * batch_size
            seconds += times[steps] - times[0]
    if not samples:
        raise RunError("The script ended before it was steady.")
    return samples / seconds
