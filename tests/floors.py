"""Runs a sweep, its reports and some tests on the oldest releases that pyproject.toml admits.

They go into a temporary environment, from a package index. Everything else is borrowed from the
environment that runs this, including torch and torchvision, whose old builds take gigabytes.
Arguments replace the default tests.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import tomllib
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
SWEEP = ["dataset.count=24", "dataset.classes=3", "batch_size=4,8", "image_size=32"]
SWEEP += ["measure.steps=5", "sweep.rounds=2"]
TESTS = [
    *("tests/unit/test_datasets.py", "tests/unit/test_published.py", "tests/unit/test_document.py"),
    *("tests/e2e/test_tracking.py", "tests/e2e/test_databricks.py"),
    *("tests/e2e/test_refused_uploads.py", "tests/integration/test_report.py"),
]
VERSIONS = (
    "import sys, importlib.metadata as m; print(*(f'{n} {m.version(n)},' for n in sys.argv[1:]))"
)


def dependencies():
    """MLflow comes last, so that what it needs does not choose the others' versions."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = [Requirement(line) for line in project["dependencies"]]
    found = [each for each in found if not each.marker or each.marker.evaluate()]
    found = [each for each in found if not each.name.startswith("torch")]
    return sorted(found, key=lambda each: each.name == "mlflow")


def install(folder):
    venv.create(folder, symlinks=True, with_pip=True)
    python, wanted = folder / "bin/python", dependencies()
    subprocess.run([python, "-m", "pip", "install", "--quiet", "uv"], check=True)
    # A floor with no wheel for this Python gives way to the first release that has one.
    options = ["--resolution=lowest-direct", *(f"--only-binary={each.name}" for each in wanted)]
    command = [folder / "bin/uv", "pip", "install", "--quiet", f"--python={python}", *options]
    subprocess.run([*command, *map(str, wanted)], check=True, cwd=folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    borrowed = [ROOT / "src", ROOT / "launchers", sysconfig.get_path("purelib")]
    (packages / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed))
    subprocess.run([python, "-c", VERSIONS, *(each.name for each in wanted)], check=True)
    return python


def sweep_and_report(python, folder):
    bench = [python, "-m", "bench"]
    environment = {name: value for name, value in os.environ.items() if "MLFLOW" not in name}
    environment |= {"BENCH_CACHE": str(folder / "cache"), "BENCH_OUTPUTS": str(folder / "outputs")}
    reports = [["report", "latest", f"--format={kind}"] for kind in ("html", "md", "csv", "json")]
    # A sweep outlives a store that fails, and `sync` does not.
    for arguments in (SWEEP, ["sync", "latest"], *reports):
        print("bench", *arguments, flush=True)
        subprocess.run(
            [*bench, *arguments], check=True, cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )


def main():
    with tempfile.TemporaryDirectory(prefix="bench-floors-") as folder:
        python = install(Path(folder, "venv"))
        sweep_and_report(python, Path(folder))
        tests = ["-m", "pytest", "-q", "-m", "not heavy", *(sys.argv[1:] or TESTS)]
        return subprocess.run([python, *tests], cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
