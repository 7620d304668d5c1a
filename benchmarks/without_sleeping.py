"""Sweeps of real trials in this process, on a clock that skips their sleeps.

Only sleeps and readings of the clock take time, so the truth is exact and a seed repeats it.
"""

import contextlib
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest.mock import patch

import bench.scenarios.training.run  # noqa: F401 - now, so that its clock is replaced too
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import reduce_trial
from bench.core.events import End, Header
from bench.core.journal import JOURNAL_FORMAT, JournalReader
from bench.core.spec import TrialFolder
from bench.data.index import DatasetIndex
from bench.host.folders import clear_scratch, scratch_folder
from bench.measure.reporter import Reporter
from bench.scenarios.trial import run_trial
from bench.sweep.control.start import Setup
from bench.sweep.store.create import specs_of

READING_SEC = 5e-6
# A real sleep ends about so late.
LATE_SEC = 1e-4


@contextlib.contextmanager
def skipped_sleeps():
    """Those of the main thread."""
    rng, now, real_sleep = random.Random(0), 0.0, time.sleep

    def clock():
        nonlocal now
        if threading.current_thread() is threading.main_thread():
            now += READING_SEC
        return now

    def sleep(seconds):
        nonlocal now
        if threading.current_thread() is not threading.main_thread():
            real_sleep(seconds)
        elif seconds:
            now += seconds + rng.expovariate(1 / LATE_SEC)

    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("bench.") and hasattr(module, "perf_counter"):
                stack.enter_context(patch.object(module, "perf_counter", clock))
        stack.enter_context(patch.multiple(time, perf_counter=clock, sleep=sleep))
        yield


def sweep(overrides):
    """For loaders that need no dataset."""
    plan = Setup.of(["dataset=none", *overrides]).plan()
    trials = []
    with tempfile.TemporaryDirectory() as folder, skipped_sleeps():
        Path(folder, "datasets").mkdir()
        DatasetIndex.of_nothing().write(Path(folder, "datasets/0.json"))
        for spec in specs_of(plan, Path(folder).name, [0] * len(plan.cells)):
            trial = TrialFolder(Path(folder, "trials", str(spec.index)))
            trial.path.mkdir(parents=True)
            trial.write_spec(spec)
            _run(trial)
            clear_scratch(scratch_folder(spec))
            trials.append(reduce_trial(spec, JournalReader(trial.journal).events()))
    return reduce_sweep(trials)


def _run(trial):
    journal = os.open(trial.journal, os.O_WRONLY | os.O_CREAT)
    others = set(threading.enumerate())
    reporter = Reporter(journal)
    (sender,) = set(threading.enumerate()) - others
    reporter.send(Header(JOURNAL_FORMAT))
    try:
        with patch.object(sys, "path", list(sys.path)), patch.object(sys, "argv", list(sys.argv)):
            reporter.send(End("finished", digest=run_trial(trial, reporter)))
    finally:
        reporter.stop()
        sender.join()
        os.close(journal)
