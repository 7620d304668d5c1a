import gc
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import simulated_gpu
from bench.core.code import is_installed
from command_client import CommandServer
from s3_server import seaweedfs
from servers import mlflow_server
from support import Project

pytest.register_assert_rewrite("probes", "recipe_checks")
if is_installed("hypothesis"):
    from hypothesis import settings

    settings.register_profile(
        "quick", derandomize=True, max_examples=60, deadline=None, database=None
    )
    settings.load_profile("quick")

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    LITDATA_DISABLE_VERSION_CHECK="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    WANDB_BASE_URL="http://127.0.0.1:9",
    WANDB_ERROR_REPORTING="false",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    BENCH_NO_WRAP="1",  # so that a sentence can be looked for; test_readability.py leaves it out
    PIP_CONFIG_FILE=os.devnull,
    PIP_NO_INDEX="1",
    PIP_DISABLE_PIP_VERSION_CHECK="1",
    PIP_FIND_LINKS=f"{sys.prefix}/wheels",  # `make tools` fills it
)
_OF_PYTHON = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_OF_MLFLOW = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
for name in ("BENCH_OUTPUTS", "FORCE_COLOR", *_OF_MLFLOW, *_OF_PYTHON):
    os.environ.pop(name, None)
# As in an activated environment, so that `-- python train.py` finds this Python however pytest ran.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# Idle threads would spin on the cores that the other tests need.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
# The frameworks bring millions of objects, which the collector would walk again and again.
gc.set_threshold(50_000)

if simulated_gpu.is_active():  # each of pytest's workers has cards of its own
    os.environ.update(simulated_gpu.new_machine(f"{os.environ[simulated_gpu.STATE]}-{os.getpid()}"))

# What `make test` runs, less the tests marked `heavy`. It needs no extra and no system program.
QUICK_TESTS = [
    *("e2e/test_readme.py", "e2e/test_release.py", "e2e/test_plugins.py"),
    *("integration/test_training_run.py", "unit"),
]
# Files of short tests, the longest first. Run last, they let the workers end together.
FILLERS = ["loader_formats", "plan", "loaders", "shards", "datasets", "models", "published"]


def pytest_addoption(parser):
    meaning = "quick: the tests of `make test`; rest: all others that need no simulated GPU"
    parser.addoption("--only", choices=("quick", "rest"), help=meaning)


def is_among_quick(path):
    return any(path.is_relative_to(Path(__file__).parent / name) for name in QUICK_TESTS)


def pytest_ignore_collect(collection_path, config):
    """The other files import extras that may not be installed."""
    if config.option.only == "quick" and collection_path.is_file():
        return not is_among_quick(collection_path) or None
    return None


def part_of(item):
    if item.get_closest_marker("simulated"):
        return "simulated"
    return "quick" if is_among_quick(item.path) and not item.get_closest_marker("heavy") else "rest"


def pytest_collection_modifyitems(config, items):
    if config.option.only:
        items[:] = [item for item in items if part_of(item) == config.option.only]
    places = {f"test_{name}.py": place for place, name in enumerate(FILLERS)}
    items.sort(key=lambda item: places.get(item.path.name, -1))


def pytest_collection_finish():
    gc.freeze()


def runs_only_gpu_tests(config):
    return config.option.markexpr in ("gpu", "simulated")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A machine with a GPU may lack packages. A file that imports one is then skipped by name."""
    report = yield
    if report.failed and runs_only_gpu_tests(collector.config):
        missing = re.search(r"No module named '((\w+)[\w.]*)'", str(report.longrepr))
        if missing and missing[2] != "bench":
            report.outcome = "skipped"
            report.longrepr = str(collector.path), 0, f"Skipped: needs {missing[1]}"
    return report


def pytest_runtest_setup(item):
    for_real, for_simulated = (item.get_closest_marker(name) for name in ("gpu", "simulated"))
    if runs_only_gpu_tests(item.config):
        for name in (name for marker in item.iter_markers("needs") for name in marker.args):
            if not is_installed(name):
                pytest.skip(f"needs {name}")
    if simulated_gpu.is_active():
        if for_real and not for_simulated:
            pytest.skip("needs a real GPU")
    elif for_real:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
    elif for_simulated:
        pytest.skip("needs the simulated GPU, on which `make test-gpu` runs it")


@pytest.fixture
def machine():
    """The controls of the simulated GPUs."""
    yield simulated_gpu.controls()
    simulated_gpu.controls().reset()


@pytest.fixture
def restore_torch():
    """For tests that choose a determinism mode in this process."""
    yield
    import torch

    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["BENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Makes project folders, each with a copy of one empty store: creating it takes seconds."""
    if not is_installed("mlflow"):
        yield lambda: Project(tmp_path_factory.mktemp("project"))
        return
    from bench.tracking.client import connect

    empty = tmp_path_factory.mktemp("store") / "mlflow.db"
    connect(f"sqlite:///{empty}")
    forks = CommandServer(empty)

    def make():
        project = Project(tmp_path_factory.mktemp("project"), forks)
        (project.path / "outputs").mkdir()
        shutil.copy(empty, project.path / "outputs")
        return project

    yield make
    forks.stop()


@pytest.fixture(scope="session")
def probes(tmp_path_factory):
    from probes import write_probes

    return write_probes(tmp_path_factory.mktemp("probes"))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def served(new_project):
    folder = new_project().path / "outputs"
    with mlflow_server(folder) as address:
        yield address, folder


@pytest.fixture
def server(served):
    """The address of an MLflow server that has no experiment of bench's."""
    from mlflow import MlflowClient

    address, _ = served
    yield address
    if used := MlflowClient(address).get_experiment_by_name("bench"):
        MlflowClient(address).rename_experiment(used.experiment_id, f"used {used.experiment_id}")


@pytest.fixture
def project(new_project):
    made = new_project()
    yield made
    made.stop_all()


@pytest.fixture
def aws(s3, tmp_path, monkeypatch):
    from standin.server import Aws

    made = Aws(tmp_path, s3)
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    yield made
    made.close()
