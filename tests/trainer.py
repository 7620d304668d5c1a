"""Small training runs. `ran` does one in this process, which has imported the framework already."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import trainer_parts
from bench.analysis.series import curve, rows_of
from bench.analysis.trial import reduce_trial
from bench.core.events import Header, Phase
from bench.core.journal import JOURNAL_FORMAT, JournalReader
from bench.core.spec import TrialFolder
from bench.host.folders import clear_scratch, scratch_folder
from bench.measure.reporter import Reporter
from bench.scenarios.trial import run_trial
from support import make_spec, prepared, trial_config

PARTS = Path(__file__).with_name("trainer_parts.py")
# Five steps an epoch.
POINTS = [
    *("dataset=none", "loader=custom", f"loader.factory='{PARTS}:Points'", "loader.workers=0"),
    *("model=custom", f"model.factory='{PARTS}:net'", "device=cpu", "batch_size=8"),
]


def hooks(*names, **options):
    factories = ",".join(f"'{PARTS}:{name}'" for name in names)
    return [
        f"hooks.factories=[{factories}]",
        *(f"+hooks.options.{k}={v}" for k, v in options.items()),
    ]


class Ran:
    def __init__(self, folder, digest):
        self.folder, self.digest = folder, digest
        self.events = list(JournalReader(folder.journal).events())
        self.phases = [event for event in self.events if isinstance(event, Phase)]
        self.result = reduce_trial(folder.read_spec(), self.events)
        self.metrics = self.result.metrics
        self.warnings = {caveat.code: caveat.message for caveat in self.result.reported}

    def series(self, y, x="step"):
        return dict(curve(rows_of(self.events), x, y))

    @property
    def seen(self):
        return json.loads((self.folder.artifacts / "seen.json").read_text())


def ran(path, *overrides):
    """A second run in the same folder is a resumed one."""
    folder = TrialFolder(path / "0000")
    folder.path.mkdir(parents=True, exist_ok=True)
    prepared(*overrides).write(path / "index.json")
    spec = make_spec(config=trial_config(*overrides))
    folder.write_spec(dataclasses.replace(spec, workdir=str(path), dataset_index="../index.json"))
    reporter = Reporter(os.open(folder.journal, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    reporter.send(Header(JOURNAL_FORMAT, spec.as_dict()))
    here, paths = Path.cwd(), list(sys.path)
    try:
        return Ran(folder, run_trial(folder, reporter))
    finally:
        reporter.stop()
        clear_scratch(scratch_folder(spec))
        os.chdir(here)
        sys.path[:] = paths


def net(**options):
    return trainer_parts.net(type("Context", (), {"options": options}))
