"""Running the real command in a folder of its own."""

import contextlib
import copy
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from bench.core.config import TrialConfig
from bench.core.spec import Design, TrialSpec

PARTS = Path(__file__).with_name("user_parts.py")
PLAIN = Path(__file__).with_name("plain_loader.py")
STORED = Path(__file__).with_name("stored")
TIMEOUT = 400
SMALL_DATA = ["dataset.count=24", "dataset.classes=3"]
# A trial that imports no framework, and so takes a fraction of a second.
QUICK = [
    *SMALL_DATA,
    "loader=custom",
    f"loader.factory='{PARTS}:Loader'",
    "loader.workers=0",
    "device=emulated",
    "device.step_ms=2",
    "measure.steps=5",
]


class Project:
    """Given a command server, it uses that where the environment allows."""

    def __init__(self, path, forks=None):
        self.path, self.forks = path, forks
        self.started = []

    def start(self, *arguments, env=None, prelude=""):
        """`prelude` is Python that the command's process runs first, with the module `faults`."""
        environment = os.environ | (env or {})
        if self.forks and self.forks.can_run(environment):
            process = self.forks.start(arguments, self.path, environment, prelude)
        else:
            assert not prelude
            process = subprocess.Popen(
                [sys.executable, "-m", "bench", *arguments],
                cwd=self.path,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        self.started.append(process)
        return process

    def run(self, *arguments, code=0, env=None, prelude=""):
        process = self.start(*arguments, env=env, prelude=prelude)
        printed = process.communicate(timeout=TIMEOUT)
        done = subprocess.CompletedProcess(arguments, process.returncode, *printed)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def at_each_start(self, code):
        """A prelude that runs the code in the command, and in every Python that it starts."""
        (site := self.path / "site").mkdir()
        (site / "sitecustomize.py").write_text(code)
        return f"{code}\nimport os; os.environ['PYTHONPATH'] = '{site}'"

    def hiding(self, *modules):
        """A prelude after which the modules seem not to be installed."""
        return self.at_each_start(f"import sys; sys.modules.update(dict.fromkeys({modules}))")

    def mlflow(self, uri=None):
        from mlflow import MlflowClient

        return MlflowClient(uri or f"sqlite:///{self.path}/outputs/mlflow.db")

    def hold(self):
        """Overrides for trials that stay in their loader until `release`."""
        (self.path / "held").mkdir(exist_ok=True)
        (self.path / "hold").touch()
        return [*QUICK, "+loader.options.fault=wait"]

    def await_held(self, count=1):
        wait_for(lambda: len(list(self.path.glob("held/*"))) >= count)

    def release(self):
        (self.path / "hold").unlink(missing_ok=True)

    def runs(self, uri=None):
        client = self.mlflow(uri)
        experiment = client.get_experiment_by_name("bench")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    def stop_all(self):
        self.release()
        for process in self.started:
            if process.poll() is None:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=30)
                process.kill()


def statuses(sweep):
    return [trial["status"] for trial in sweep["trials"]]


def codes(trial):
    return {warning["code"] for warning in trial["warnings"]}


def is_within(old, new):
    """Keys may have been added since."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_spec(axes=None, cell_index=0, round_=0, config=None, compare=None, order="random"):
    axes = axes or {}
    label = " ".join(f"{key}={value}" for key, value in axes.items())
    design = Design(compare or next(iter(axes), None), 0.03, order)
    return TrialSpec(
        "k", 0, round_, label, cell_index, axes, design, config or TrialConfig(), "", ""
    )


def planned(*overrides, config_dirs=()):
    from bench.sweep.control.start import start

    return start([*overrides, "dry_run=true"], config_dirs).plan


def folder(path):
    return ["dataset=folder", f"dataset.path='{path}'"]


@functools.cache
def _composed(options):
    from hydra.types import RunMode

    from bench.sweep.plan.hydra_app import CONFIG_NAME, create_hydra

    return create_hydra().compose_config(CONFIG_NAME, list(options), RunMode.RUN)


@functools.cache
def trial_config(*overrides):
    """One cell's config. Hydra is slow to compose, so it does so once for each set of options."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    from bench.sweep.plan import cell
    from bench.sweep.plan.folders import builtin_folder

    small = [] if any(word.startswith("dataset=") for word in overrides) else SMALL_DATA
    options, values = {}, []
    for override in OverridesParser.create().parse_overrides([*small, *overrides]):
        assert not override.is_sweep_override() and not override.is_delete()
        if (builtin_folder() / override.key_or_group).is_dir():
            options[override.key_or_group] = override.input_line
        else:
            values.append(override)
    composed = copy.deepcopy(_composed(tuple(sorted(options.values()))))
    for override in values:
        adds = override.is_add() or override.is_force_add()
        OmegaConf.update(composed, override.key_or_group, override.value(), force_add=adds)
    return cell.trial_config(composed)[0]


def prepared(*overrides, say=print):
    from bench.sweep.store.datasets import Datasets

    return Datasets(say).index_of(trial_config(*overrides))


class Report:
    def __init__(self):
        self.values, self.warnings = {}, {}

    def metrics(self, **values):
        self.values |= values

    def params(self, values):
        self.values |= values

    def warn(self, code, message):
        self.warnings[code] = message

    def tick(self):
        pass


@contextlib.contextmanager
def opened_job(*overrides, workers=0, device=None):
    """As a trial would have it, with its data source open."""
    from bench.core.code import load_function
    from bench.data.sources.source import Request
    from bench.workload.job import Device, Job

    config, dataset, report = trial_config(*overrides), prepared(*overrides), Report()
    scratch = Path(tempfile.mkdtemp(dir=os.environ["BENCH_CACHE"]))
    splits, is_direct = dataset.stored_splits, config.loader.opens_files
    request = Request(config.data_source, dataset, splits, scratch, report, is_direct)
    with load_function(config.data_source.option.entry)(request) as source:
        device = device or Device("cpu")
        yield Job(config, dataset, device, workers, config.seed, source, scratch, report)


def make_job(*overrides, **options):
    """On local files, which need no closing."""
    with opened_job(*overrides, **options) as job:
        return job
