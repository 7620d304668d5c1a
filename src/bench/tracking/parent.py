"""A sweep's own run in MLflow: its result, and all that another machine needs to rebuild it."""

import json
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.analysis.ranking import highest
from bench.analysis.sweep import SweepResult
from bench.sweep.store.bundle import pack
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking import records
from bench.tracking.artifacts import Artifacts, left_out_of
from bench.tracking.client import log_datasets, log_params, set_tags

if TYPE_CHECKING:
    from mlflow import MlflowClient

PLAN = "plan.zip"
# Tags: the time of the sweep's last heartbeat, and whether someone has asked it to stop.
SEEN, STOP = "bench.seen", "bench.stop"
_LONGEST_ANSWER = 1000


@dataclass(frozen=True)
class Summary:
    content: dict[str, Any]
    markdown: str
    html: str


class Parent:
    def __init__(self, sweep: SweepFolder, run_id: str, client: Callable[[], "MlflowClient"]):
        self.id, self._sweep, self._client = run_id, sweep, client
        self.files = Artifacts(run_id, client)
        self._is_open = False

    def open(self) -> None:
        """Mark the sweep as running."""
        if not self._is_open:
            self._client().update_run(self.id, "RUNNING")
            set_tags(self._client(), self.id, {SEEN: str(time.time()), STOP: ""})
            self._log_plan()
            self._is_open = True

    def is_told_to_stop(self) -> bool:
        """Publish a heartbeat, and check for a stop request."""
        set_tags(self._client(), self.id, {SEEN: str(time.time())})
        return bool(self._client().get_run(self.id).data.tags.get(STOP))

    def close(self, result: SweepResult, summary: Summary) -> None:
        trials, manifest = result.trials, self._sweep.manifest
        # Params cannot change, and on another machine the paths in them do.
        run = self._client().get_run(self.id)
        known = run.data.params
        params = records.sweep_params(trials)
        log_params(self._client, self.id, {k: v for k, v in params.items() if k not in known})
        self._log_plan()
        self.files.log_text(json.dumps(summary.content, indent=2, default=str), "summary.json")
        self.files.log_text(summary.html, "report.html")
        if left_out_of(run):
            self.files.write_tag()
        ended = records.milliseconds(max(trial.ended or manifest.created for trial in trials))
        self._log_headline(result, run.data.metrics, ended)
        log_datasets(self._client, self.id, map(records.dataset_of, trials))
        top = highest(result)
        tags = {
            "bench.answer": summary.content["answer"][:_LONGEST_ANSWER],
            "bench.best_cell": str(top.short_name) if top else "",
            "bench.status": result.status,
            "bench.command": records.command(manifest),
            "bench.rounds": str(1 + max(trial.spec.round for trial in trials)),
            "mlflow.note.content": summary.markdown,
        }
        if result.gate:
            tags["bench.gate"] = result.gate
        if top and top.emulated:
            tags["bench.emulated"] = "true"
        # A sweep that was resumed at another commit has none of its own.
        commits = [records.git_tags(trial) for trial in result.finished]
        if commits and all(each == commits[0] for each in commits):
            tags |= commits[0]
        set_tags(self._client(), self.id, tags)
        self._client().set_terminated(self.id, records.RUN_STATUS[result.status], ended)

    def _log_headline(self, result: SweepResult, logged: dict[str, float], time: int) -> None:
        """A metric cannot be removed, so one that no longer holds after more rounds becomes NaN."""
        from mlflow.entities import Metric

        own = [key for key in logged if key in records.HEADLINE_NAMES]
        stale = {key: math.nan for key in own if not math.isnan(logged[key])}
        values = stale | records.headline_metrics(result)
        step = len(result.finished)
        if new := [Metric(k, v, time, step) for k, v in values.items() if logged.get(k) != v]:
            self._client().log_batch(self.id, metrics=new, synchronous=True)

    def _log_plan(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            pack(self._sweep, Path(folder, PLAN), with_results=False)
            self.files.log_file(Path(folder, PLAN), PLAN)
