"""Sweeps whose journals are written by hand, for results that would take long to measure."""

import dataclasses
import random
import time
import uuid
from pathlib import Path

from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import TrialResult
from bench.core.config import TrialConfig
from bench.core.events import (
    End,
    Environment,
    Metrics,
    Phase,
    Resolved,
    Steps,
    SystemSample,
    WindowEvidence,
)
from bench.core.journal import JournalWriter
from bench.host.environment import describe_machine
from bench.sweep.store.create import write_trials
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import Manifest, SweepFolder
from support import make_spec, trial_config

WINDOW = {"longest_wait_sec": 0, "closing_wait_sec": 0}


def result_of(values, metric="samples_per_sec", look=1):
    """`values` are each round's by label; a word in place of a number is a status."""
    trials = []
    for cell, (label, points) in enumerate(values.items()):
        for round_, value in enumerate(points):
            spec = make_spec({"label": str(label)}, cell, round_, TrialConfig(label=str(label)))
            spec = dataclasses.replace(spec, design=dataclasses.replace(spec.design, look=look))
            trial = TrialResult(spec, spec.config.params() | {"round_seed": round_}, value)
            if not isinstance(value, str):
                trial.status, trial.metrics = "finished", {"samples_per_sec": 1, metric: value}
            trials.append(trial)
    return reduce_sweep(trials)


def sweep_in(outputs, labels, rounds=3, cores=2, gpus=0):
    """A cell whose label starts with `failed` or `skipped` has that status."""
    key, rng = uuid.uuid4().hex, random.Random(0)
    manifest = Manifest(
        key, time.time(), [f"label={labels[0]}"], len(labels) * rounds, {}, [labels[0]]
    )
    sweep = SweepFolder(outputs / "sweeps" / manifest.folder_name)
    machine = describe_machine(Path.cwd())
    for index in range(manifest.trials):
        round_, cell = divmod(index, len(labels))
        config = dataclasses.replace(trial_config(), label=labels[cell])
        spec = make_spec({"label": labels[cell]}, cell, round_, config)
        spec = dataclasses.replace(
            spec, sweep_key=key, index=index, dataset_index="../../datasets/0.json"
        )
        write_trials(sweep, [spec])
        with JournalWriter(sweep.trial(index).journal, spec) as journal:
            if (status := labels[cell].partition(" ")[0]) in ("failed", "skipped"):
                journal.write(End(status, labels[cell], log_tail=labels[cell]))
                continue
            journal.write(Environment(machine))
            speed = 100 * (1 + cell % 7) * rng.gauss(1, 0.02)
            _measure(journal, 100.0 * index, speed, rng, cores, gpus)
    manifest.write(sweep.path)
    Runs(None, "bench").write(sweep)
    return sweep


def _measure(journal, began, speed, rng, cores, gpus):
    card = {"device.gpu": "a made-up card"} if gpus else {}
    journal.write(Resolved(params={"device.kind": "cpu", "loader.workers": 1} | card))
    units = [*(f"core_{n}" for n in range(cores)), "cpu", *(f"gpu_{n}" for n in range(gpus))]
    for start, phase in ((0, "setup"), (2, "window")):
        journal.write(Phase(time=began + start, name=phase))
        for tick in range(1, 9):
            loads = {f"system/{unit}_percent": rng.uniform(20 * start, 100) for unit in units}
            journal.write(SystemSample(time=began + start + tick / 4, values=loads))
    journal.write(Phase(time=began + 4, name="finish"))
    ms = 32000 / speed
    points = [
        {"step": n, "step_ms": ms, "data_wait_ms": ms / 4, "step_loss": 1 / n} for n in range(1, 30)
    ]
    journal.write(Steps(points=[point | {"time": began + 3} for point in points]))
    journal.write(WindowEvidence(**WINDOW))
    values = {"samples_per_sec": speed, "steps": 29, "window_sec": 2, "data_wait_fraction": 0.25}
    costs = {"cost_overhead_usd": speed / 100, "cost_per_epoch_usd": 100 / speed}
    journal.write(Metrics(values=values | costs | {"setup_sec": 2}))
    journal.write(End("finished"))
