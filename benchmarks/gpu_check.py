"""The GPU tests and benchmarks in under 9 minutes, with one file of results.

It needs no network, no install of bench, and none of MLflow, boto3, DALI and TensorFlow. It uses
only the standard library itself, so that it can say what else is missing.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# For all of it, and for the parts that come before the loaders, which get what is left.
SECONDS, TEST_SECONDS, ACCURACY_SECONDS = 510, 150, 170
GRACE_SECONDS = 10
# By module: the package to get it from.
NEEDED = {"torch": "torch", "torchvision": "torchvision", "hydra": "hydra-core"}
NEEDED |= {"omegaconf": "omegaconf", "antlr4": "antlr4-python3-runtime", "yaml": "pyyaml"}
NEEDED |= {"PIL": "pillow", "psutil": "psutil", "rich": "rich", "filelock": "filelock"}
NEEDED |= {"scipy": "scipy", "numpy": "numpy"}
OPTIONAL = ["pytest", "xdist", "pynvml", "mlflow", "nvidia.dali", "tensorflow", "cv2", "simplejpeg"]

FIND_MISSING = """
import sys
from bench.core.code import is_installed
print(*(name for name in sys.argv[1:] if not is_installed(name)))
"""
DESCRIBE = """
import pathlib, sys, torch
from bench.host.environment import describe_machine
if not torch.cuda.is_available():
    sys.exit(f"PyTorch {torch.__version__} finds no GPU.")
machine, card = describe_machine(pathlib.Path.cwd()), torch.cuda.get_device_properties(0)
drivers = {gpu["driver"] for gpu in machine["gpus"]} or {"unknown"}
git = machine["git"] or {"commit": "unknown", "dirty": False}
if "simulated" in drivers:
    print("**This ran on the simulated GPU. No figure here is that of a real card.**\\n")
print(f"- Card: {card.name}, {card.total_memory / 1e9:.0f} GB, driver {', '.join(drivers)}")
print(f"- Host: {machine['usable_cores']:g} cores of {machine['cpu']}")
print(f"- Python {machine['python']}, CUDA {torch.version.cuda}")
print("-", ", ".join(f"{name} {version}" for name, version in machine["packages"].items()))
print(f"- Commit: {git['commit']}{', with changes' if git['dirty'] else ''}")
"""


def environment_in(folder, wheels):
    """The checkout stands in for an install, and the wheels are unpacked beside it."""
    paths = [ROOT / "src", ROOT / "launchers", os.environ.get("PYTHONPATH"), folder / "site"]
    for wheel in sorted(wheels.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--upgrade"]
        options = ["--disable-pip-version-check", "--target", folder / "site"]
        if subprocess.run([*pip, *options, wheel], capture_output=True, check=False).returncode:
            print(f"Left out {wheel.name}, which pip cannot install for this Python.")
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        # The copies of the dataset take gigabytes.
        "BENCH_CACHE": str(folder / "cache"),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }


def run(arguments, environment, seconds):
    """Return the exit code, which is None if time ran out, and all that was printed until then."""
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            start_new_session=True,
        )
        code = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = process.wait(max(1, seconds))
        finally:
            stop(process)
        printed.seek(0)
        return code, printed.read().strip()


def stop(process):
    """pytest then still prints what it has found. A sweep's trials end with their controller."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Results:
    """It is written after each part, so that what has run survives whatever comes next."""

    def __init__(self, path, environment):
        self.path, self.environment, self.text = path, environment, ""
        self.has_passed = True

    def add(self, text):
        print(text, end="\n\n", flush=True)
        self.text += f"{text}\n\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text.rstrip() + "\n")

    def run_part(self, title, arguments, seconds, form="{}"):
        print(f"Running: {title}, for at most {seconds:.0f} s.\n", flush=True)
        began = time.monotonic()
        code, printed = run(arguments, self.environment, seconds)
        outcome = {0: "passed", None: "stopped at its time limit"}.get(code, "not passed")
        self.has_passed &= code == 0
        self.add(
            f"## {title}: {outcome} ({time.monotonic() - began:.0f} s)\n\n{form.format(printed)}"
        )


def check(results, deadline):
    environment = results.environment
    results.add(f"# GPU check, {datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC")
    code, printed = run(["-c", FIND_MISSING, *NEEDED, *OPTIONAL], environment, 60)
    missing = printed.split()
    if code != 0:
        return f"Nothing was run, since bench cannot be imported:\n{printed}"
    if lacking := [package for module, package in NEEDED.items() if module in missing]:
        return (
            f"Nothing was run, since this Python lacks {', '.join(lacking)}. Install that, or put "
            "its wheels in .gpu-wheels/, as `make gpu-wheels` does for Hydra."
        )
    code, printed = run(["-c", DESCRIBE], environment, 60)
    if code != 0:
        return f"Nothing was run. {printed}"
    results.add(f"{printed}\n- Not installed: {', '.join(missing) or 'nothing that is used'}")

    if "pytest" in missing:
        results.add("## Tests: skipped, since pytest is not installed")
    else:
        tests = ["-m", "pytest", "-m", "gpu", "-q", "--tb=short", "--disable-warnings"]
        tests += ["-p", "no:cacheprovider"]
        if "xdist" not in missing:
            tests += ["-n", str(min(4, len(os.sched_getaffinity(0))))]
        results.run_part("Tests", tests, TEST_SECONDS, "```\n{}\n```")
    results.run_part("Accuracy", ["benchmarks/gpu_accuracy.py", "--quick"], ACCURACY_SECONDS)
    left = deadline - time.monotonic()
    results.run_part("Loaders", ["benchmarks/gpu.py", f"--seconds={0.9 * left:.0f}"], left)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "outputs/gpu-check.md")
    parser.add_argument("--wheels", type=Path, default=ROOT / ".gpu-wheels")
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        results = Results(options.results, environment_in(Path(folder), options.wheels))
        if problem := check(results, began + SECONDS):
            results.add(problem)
    results.add(f"All of it took {time.monotonic() - began:.0f} s.")
    print(f"The results are in {options.results}.")
    return 2 if problem else int(not results.has_passed)


if __name__ == "__main__":
    sys.exit(main())
