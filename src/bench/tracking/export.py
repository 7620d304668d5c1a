"""Copies a sweep's journals to MLflow. Doing it again, from any point, adds no duplicates.

Runs are recognised by their tags, so the store itself says what it already has.
"""

import getpass
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.analysis.sweep import SweepResult
from bench.analysis.trial import TrialResult
from bench.core.errors import InputError
from bench.core.events import UNFINISHED, SourceCode
from bench.core.journal import DamagedJournalError, JournalReader
from bench.core.spec import LONG_LOG_BYTES
from bench.sweep.store.bundle import public_artifacts
from bench.sweep.store.naming import sweep_name
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking import databricks, records
from bench.tracking.artifacts import Artifacts, Refusal, check_no_login_page, left_out_of
from bench.tracking.client import (
    ARTIFACTS,
    connect,
    is_database,
    log_datasets,
    log_params,
    remove_partial_uploads,
    search_runs,
    set_tags,
    sqlite_path,
)
from bench.tracking.parent import Parent, Summary

if TYPE_CHECKING:
    from mlflow import MlflowClient

# Within MLflow's limit for one request.
_POINTS_A_BATCH = 1000
# Without this tag, MLflow may take the experiment for one of generative AI.
_FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


@dataclass
class _Upload:
    """How far one trial's run has got."""

    run_id: str
    attempt: int
    reader: JournalReader
    result: TrialResult
    series: records.Series = field(default_factory=records.Series)
    sources: dict[str, str] = field(default_factory=dict)
    # Points that an interrupted export left in the store.
    present: set[tuple[str, int, int]] = field(default_factory=set)
    # Whether the store refused some of its files before.
    lacked_files: bool = False


class Exporter:
    """After any error it must be replaced by a new one, which asks the store where things stand."""

    def __init__(
        self, sweep: SweepFolder, runs: Runs, before_request: Callable[[], object] = lambda: None
    ) -> None:
        self._sweep, self._runs = sweep, runs
        self._before_request = before_request
        self._connection = connect(self._runs.store_uri(sweep))
        self._uploads: dict[int, _Upload] = {}
        # By the file's name in a run.
        self.left_out: dict[str, Refusal] = {}
        self._experiment = self._open_experiment()
        found = list(self._search())
        parent = next((run for run in found if "bench.trial" not in run.data.tags), None)
        self._found: dict[tuple[int, int], Any] = {
            (int(run.data.tags["bench.trial"]), int(run.data.tags["bench.attempt"])): run
            for run in found
            if "bench.trial" in run.data.tags
        }
        self._check_not_behind()
        for run in (run for run in found if "bench.uploaded" not in run.data.tags):
            remove_partial_uploads(run.info.artifact_uri)
        self._params = {run.info.run_id: set(run.data.params) for run in found}
        parent_id = parent.info.run_id if parent else self._create_parent()
        self.parent = Parent(sweep, parent_id, lambda: self._client)
        self._runs.note_sweep(self._experiment, parent_id)
        self._runs.write(sweep)
        run = parent or self._client.get_run(parent_id)
        check_no_login_page(self._client, run)

    @property
    def _client(self) -> "MlflowClient":
        self._before_request()
        return self._connection

    def update(self, index: int, is_over: bool, with_series: bool = True) -> None:
        """Bring a trial's run up to date with its journal, and close it if the trial is over."""
        upload = self._uploads.get(index)
        if upload and upload.attempt != self._sweep.attempt(index):  # a cluster ran it again
            self._found[index, upload.attempt] = self._client.get_run(upload.run_id)
            upload = None
        upload = upload or self._open_trial(index, is_over)
        if upload is None:
            return
        points: list[records.Point] = []
        try:
            for event in upload.reader.events() if with_series else ():
                upload.result.absorb(event)
                if isinstance(event, SourceCode):
                    upload.sources |= event.files
                points += upload.series.points(event)
                if len(points) > 10 * _POINTS_A_BATCH:
                    self._log_points(upload, points)
        except DamagedJournalError:
            upload.result = self._sweep.read_trial(index)
            points.clear()
        self._log_points(upload, points)
        self._log_params(upload.run_id, records.trial_params(upload.result))
        if is_over:
            self._close_trial(index, upload)
            del self._uploads[index]

    def close(self, result: SweepResult, summary: Summary) -> None:
        """End the sweep's own run. Every trial that has started must have been closed."""
        # MLflow's parallel coordinates can show only the params that all runs have.
        over = [t for t in result.trials if t.status not in UNFINISHED]
        run_ids = [self._runs.trial_runs[str(trial.spec.index)] for trial in over]
        unset = dict.fromkeys((key for run in run_ids for key in self._params[run]), records.UNSET)
        for run_id in run_ids:
            self._log_params(run_id, unset)
        self.parent.close(result, summary)
        self.left_out |= self.parent.files.left_out
        self._runs.uploaded = True
        self._runs.write(self._sweep)

    def _check_not_behind(self) -> None:
        for (index, attempt), run in self._found.items():
            attempts = self._sweep.attempt(index) + self._sweep.trial(index).journal.exists()
            if "bench.uploaded" in run.data.tags and attempt >= attempts:
                raise InputError(
                    "another copy of this sweep has gone on further there; move this folder away "
                    "to get that one by its ID, or give `sync` another --experiment"
                )

    def _open_experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        uri = self._runs.store_uri(self._sweep)
        name = self._runs.experiment = databricks.experiment_name(uri, self._runs.experiment)
        if self._client.get_experiment_by_name(name) is None:
            # A bare database would put artifacts in ./mlruns; a server has its own place for them.
            home = (sqlite_path(uri) or self._sweep.outputs / "store").with_name(ARTIFACTS)
            local = home.as_uri() if is_database(uri) else None
            try:
                self._client.create_experiment(name, local, _FOR_TRAINING)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = self._client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"the experiment {name!r} is deleted; restore it, or give `sync` another with "
                "--experiment"
            )
        return str(experiment.experiment_id)

    def _search(self) -> Iterator[Any]:
        query = f"tags.`bench.sweep` = '{self._sweep.manifest.key}'"
        return search_runs(self._client, self._experiment, query)

    def _create_run(self, name: str, started: float | None, tags: dict[str, str]) -> str:
        tags = tags | {
            "bench.sweep": self._sweep.manifest.key,
            "mlflow.source.name": "bench",
            "mlflow.source.type": "LOCAL",
            "mlflow.user": _user(),
        }
        start = records.milliseconds(started) if started else None
        return str(self._client.create_run(self._experiment, start, tags, name).info.run_id)

    def _create_parent(self) -> str:
        manifest = self._sweep.manifest
        tags = {"bench.command": records.command(manifest)} | self._origin("sweep")
        if manifest.rerun_of:
            tags["bench.rerun_of"] = manifest.rerun_of
        name = sweep_name(manifest, self._sweep.cell_specs())
        return self._create_run(name, manifest.created, tags)

    def _origin(self, key: str) -> dict[str, str]:
        return {"bench.original_id": known} if (known := self._runs.original.get(key)) else {}

    def _open_trial(self, index: int, is_over: bool) -> _Upload | None:
        """None if the trial needs no run, or its run is complete."""
        folder, attempt = self._sweep.trial(index), self._sweep.attempt(index)
        for earlier in range(attempt):
            if replaced := self._found.pop((index, earlier), None):
                # Its series would interleave with the new attempt's. Deleting only hides a run.
                self._client.set_terminated(replaced.info.run_id, "KILLED")
                self._client.delete_run(replaced.info.run_id)
        spec = folder.read_spec().public()
        run = self._found.get((index, attempt))
        if is_over and not run and not folder.journal.exists():
            self._remember(index, None)
            return None
        lacked_files = bool(run and left_out_of(run))
        if run and "bench.uploaded" in run.data.tags and not lacked_files:
            self._remember(index, run.info.run_id)
            return None
        result = TrialResult(spec, spec.config.params())
        if run:
            run_id = run.info.run_id
            if not is_over and run.info.status != "RUNNING":
                self._client.update_run(run_id, "RUNNING")
        else:
            tags = {
                "mlflow.parentRunId": self.parent.id,
                **self._origin(str(index)),
                "bench.trial": str(index),
                "bench.attempt": str(attempt),
                "bench.round": str(spec.round),
                "bench.cell": records.as_params({"cell": spec.cell})["cell"],
            }
            so_far = self._sweep.read_trial(index)
            run_id = self._create_run(self._run_name(so_far), so_far.started, tags)
        upload = _Upload(run_id, attempt, JournalReader(folder.journal), result)
        upload.lacked_files = lacked_files
        self._uploads[index] = upload
        self._remember(index, run_id)
        for key in run.data.metrics if run else ():
            history = self._client.get_metric_history(run_id, key)
            upload.present.update((key, point.timestamp, point.step) for point in history)
        return upload

    def _run_name(self, trial: TrialResult) -> str:
        return records.run_name(trial, self._sweep.cell_name(trial.spec))

    def _remember(self, index: int, run_id: str | None) -> None:
        if self._runs.note_trial(index, run_id):
            self._runs.write(self._sweep)

    def _close_trial(self, index: int, upload: _Upload) -> None:
        folder, result, run_id = self._sweep.trial(index), upload.result, upload.run_id
        if result.status == "pending":  # stopped before it had written anything
            result.status = "interrupted"
        tags = records.trial_tags(result) | {"mlflow.runName": self._run_name(result)}
        set_tags(self._client, run_id, tags)
        log_datasets(lambda: self._client, run_id, [records.dataset_of(result)])
        if not result.has_end and folder.log.exists():  # its supervisor never got to do this
            folder.read_spec().hider().rewrite(folder.log)
        files = Artifacts(run_id, lambda: self._client)
        for file in filter(Path.exists, (folder.config, folder.journal, folder.log)):
            if file == folder.log and file.stat().st_size > LONG_LOG_BYTES:
                files.log_text(_both_ends(file), file.name)
            else:
                files.log_file(file, file.name)
        if any(folder.artifacts.glob("*")):
            with public_artifacts(folder) as artifacts:
                files.log_folder(artifacts)
        for name, text in upload.sources.items():
            files.log_text(text, f"source/{name}")
        if upload.lacked_files:
            files.write_tag()
        self.left_out |= files.left_out
        ended = records.milliseconds(result.ended) if result.ended else None
        self._client.set_terminated(run_id, records.RUN_STATUS[result.status], ended)
        if folder.journal.exists():
            self._client.set_tag(run_id, "bench.uploaded", "true", synchronous=True)

    def _log_points(self, upload: _Upload, points: list[records.Point]) -> None:
        from mlflow.entities import Metric

        new = [Metric(*p) for p in points if (p.key, p.timestamp, p.step) not in upload.present]
        # MLflow's parallel coordinates open on the metric that a run was given first.
        new.sort(key=lambda point: (point.key != "samples_per_sec", point.key != "step_ms"))
        for start in range(0, len(new), _POINTS_A_BATCH):
            batch = new[start : start + _POINTS_A_BATCH]
            self._client.log_batch(upload.run_id, metrics=batch, synchronous=True)
        points.clear()

    def _log_params(self, run_id: str, params: dict[str, str]) -> None:
        known = self._params.setdefault(run_id, set())
        log_params(lambda: self._client, run_id, {k: params[k] for k in params if k not in known})
        known.update(params)


def _both_ends(log: Path) -> str:
    half = LONG_LOG_BYTES // 2
    gap = f"\n… {log.stat().st_size - 2 * half} bytes are only in the sweep's own folder …\n"
    with log.open("rb") as file:
        start = file.read(half)
        file.seek(-half, os.SEEK_END)
        return gap.join(part.decode(errors="replace") for part in (start, file.read(half)))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
