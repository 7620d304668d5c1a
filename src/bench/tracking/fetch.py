"""Rebuilds a sweep's folder from a tracking store alone, in the cache."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.core.errors import InputError
from bench.core.spec import TrialFolder
from bench.data.cache import hash_of, locked, use
from bench.host.folders import cache_root
from bench.host.temporary import held_folder
from bench.sweep.store.bundle import unpack
from bench.sweep.store.lookup import check_unique
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.tracking.artifacts import left_out_of
from bench.tracking.client import connect, search_runs
from bench.tracking.parent import PLAN, SEEN, STOP

_EXPERIMENTS_A_SEARCH, _DOWNLOADS = 100, 8
# Several heartbeats of a running sweep, with room for clocks that differ.
SILENT_SECONDS = 120
_OF_RUN = ("config.yaml", "journal.jsonl", "log.txt", "source")


def is_fetched(sweep: SweepFolder) -> bool:
    return cache_root() / "fetched" in sweep.path.parents


class Store:
    def __init__(self, uri: str) -> None:
        self._uri, self._client = uri, connect(uri)

    def look_up(self, identifier: str) -> Any | None:
        """The run of bench's that has or had such an ID."""
        if identifier == "latest":
            newest = self._search("tags.`bench.command` != ''", 1, with_deleted=False)
            return max(newest, key=lambda run: run.info.start_time, default=None)
        if not re.fullmatch(r"[0-9a-f]{1,32}", prefix := identifier.lower()):
            return None
        test = f"= '{prefix}'" if len(prefix) == 32 else f"LIKE '{prefix}%'"
        for query in (
            f"attributes.run_id {test} AND tags.`bench.sweep` != ''",
            f"tags.`bench.original_id` {test}",
            f"tags.`bench.sweep` {test} AND tags.`bench.command` != ''",
        ):
            if runs := self._search(query, 5, with_deleted=True):
                distinct = {_place(run): run.info.run_id for run in runs}
                check_unique(identifier, list(distinct.values()))
                return runs[0]
        return None

    def latest_sweeps(self, most: int, experiment: str | None) -> list[Any]:
        """Their own runs, the newest first."""
        query = "tags.`bench.command` != ''"
        if experiment is None:
            runs = self._search(query, most, with_deleted=False)
        elif named := self._client.get_experiment_by_name(experiment):
            runs = self._client.search_runs([named.experiment_id], query, max_results=most)
        else:
            raise InputError(f"The store has no experiment {experiment!r}. Check the name.")
        return sorted(runs, key=lambda run: -run.info.start_time)[:most]

    def fetch(self, run: Any) -> tuple[SweepFolder, int | None]:
        """The sweep that the run belongs to, and the run's index if it is a trial's."""
        tags = run.data.tags
        parent = self._client.get_run(tags["mlflow.parentRunId"]) if "bench.trial" in tags else run
        if parent.info.lifecycle_stage != "active":
            raise InputError(f"The sweep {parent.info.run_id} is deleted. Restore it in MLflow.")
        _check_has(parent, PLAN)
        final = cache_root() / "fetched/sweeps" / hash_of(self._uri, parent.info.run_id)
        use(final)
        with locked(final), held_folder(final.parent) as folder:
            plan = self._client.download_artifacts(parent.info.run_id, PLAN, str(folder))
            sweep = unpack(Path(plan), folder / "sweep")
            self._add_trials(sweep, parent, SweepFolder(final))
            shutil.rmtree(final, ignore_errors=True)
            sweep.path.rename(final)
        return SweepFolder(final), _place(run)[1]

    def fetch_artifacts(self, sweep: SweepFolder) -> None:
        """The files that the user's code wrote, which may be large."""
        for index, run_id in Runs.read(sweep).trial_runs.items():
            folder = sweep.trial(int(index)).artifacts
            for file in self._client.list_artifacts(run_id):
                if file.path not in _OF_RUN:
                    folder.mkdir(exist_ok=True)
                    self._client.download_artifacts(run_id, file.path, str(folder))

    def is_running(self, sweep_run: str) -> bool:
        run = self._client.get_run(sweep_run)
        silence = time.time() - float(run.data.tags.get(SEEN, 0))
        return bool(run.info.status == "RUNNING" and silence < SILENT_SECONDS)

    def ask_to_stop(self, sweep_run: str) -> None:
        self._client.set_tag(sweep_run, STOP, "true", synchronous=True)

    def _search(self, query: str, most: int, with_deleted: bool) -> list[Any]:
        from mlflow.entities import ViewType

        view = ViewType.ALL if with_deleted else ViewType.ACTIVE_ONLY
        found, token = [], None
        while True:
            page = self._client.search_experiments(view, _EXPERIMENTS_A_SEARCH, page_token=token)
            ids = [experiment.experiment_id for experiment in page]
            found += self._client.search_runs(ids, query, view, most) if ids else []
            if not (token := page.token):
                return found

    def _add_trials(self, sweep: SweepFolder, parent: Any, earlier: SweepFolder) -> None:
        runs, experiment = Runs.read(sweep), parent.info.experiment_id
        runs.uri = self._uri
        runs.received = runs.uploaded = True
        runs.trial_runs = {}
        runs.experiment_id, runs.sweep_run = experiment, parent.info.run_id
        try:
            had = Runs.read(earlier).trial_runs
        except InputError:
            had = {}
        wanted = []
        query = f"tags.`mlflow.parentRunId` = '{runs.sweep_run}' AND tags.`bench.trial` != ''"
        for run in search_runs(self._client, experiment, query):
            tags, run_id = run.data.tags, run.info.run_id
            if (index := int(tags["bench.trial"])) not in sweep.indices:
                continue
            trial = sweep.trial(index)
            _check_has(run, trial.journal.name)
            is_whole = "bench.uploaded" in tags
            runs.trial_runs[str(index)] = run_id
            # So that a resumed trial gets a run of its own.
            for attempt in range(min(int(tags["bench.attempt"]), 1000) + (not is_whole)):
                (trial.path / f"attempt-{attempt}").mkdir(exist_ok=True)
                TrialFolder(trial.path / f"attempt-{attempt}").journal.touch()
            kept = earlier.trial(index)
            if is_whole and had.get(str(index)) == run_id and kept.journal.exists():
                for file in filter(Path.exists, (kept.journal, kept.log)):
                    shutil.copy(file, trial.path)
            elif is_whole:
                wanted.append((run_id, trial))
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(lambda pair: self._download(*pair), wanted))
        runs.write(sweep)

    def _download(self, run_id: str, trial: TrialFolder) -> None:
        self._client.download_artifacts(run_id, trial.journal.name, str(trial.path))
        if trial.log.name in [file.path for file in self._client.list_artifacts(run_id)]:
            self._client.download_artifacts(run_id, trial.log.name, str(trial.path))


def _check_has(run: Any, name: str) -> None:
    if name in left_out_of(run):
        raise InputError(
            f"The store refused {name} of the run {run.info.run_id}, so the sweep cannot be read "
            "from there. Ask whoever ran it for the file that `bench export` writes."
        )


def _place(run: Any) -> tuple[str, int | None]:
    tags = run.data.tags
    return tags["bench.sweep"], int(tags["bench.trial"]) if "bench.trial" in tags else None
