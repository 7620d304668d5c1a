"""The address of a sweep's tracking store, and the run IDs that MLflow gave the sweep."""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bench.core.errors import InputError
from bench.core.files import read_as, user_path, write_json
from bench.core.secrets import redact
from bench.sweep.store.sweep_folder import SweepFolder

SQLITE, FILES, ARN = "sqlite:///", "file:", "arn:"
RUNS, RUNS_FORMAT = "tracking.json", 1
SHORT_ID = 8


def default_uri(outputs: Path) -> str:
    return f"{SQLITE}{outputs / 'mlflow.db'}"


def chosen_uri(configured: str | None) -> str | None:
    """The store that the user asked for, in a form that means the same from any folder."""
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri is None or uri.startswith("databricks"):
        return uri
    if uri.startswith(SQLITE):
        return f"{SQLITE}{_absolute(uri.removeprefix(SQLITE))}"
    if uri.startswith(FILES):
        return _absolute(unquote(re.sub("^file:(//(localhost)?)?", "", uri))).as_uri()
    if re.match(r"arn:|[\w+.-]+://", uri) and not uri.startswith("sqlite:"):
        return uri
    is_folder = uri.startswith(("/", ".", "~")) or uri == "mlruns" or Path(uri).is_dir()
    if not is_folder or uri.endswith((".db", ".sqlite")):
        raise InputError(
            f"{redact(uri)} is no address of a tracking store. Write it as http://HOST:PORT, "
            f"{SQLITE}FILE or file:FOLDER."
        )
    return _absolute(uri).as_uri()


def _absolute(path: str) -> Path:
    return user_path(path).absolute()


@dataclass
class Runs:
    # None is the default store, which is found relative to the sweep.
    uri: str | None
    experiment: str
    experiment_id: str | None = None
    sweep_run: str | None = None
    # By trial index, as text because it is a JSON key.
    trial_runs: dict[str, str] = field(default_factory=dict)
    # Runs that have been replaced, whose IDs someone may still hold.
    former: list[str] = field(default_factory=list)
    former_trials: dict[str, int] = field(default_factory=dict)
    uploaded: bool = False
    # An imported sweep keeps the IDs that it came with: "sweep", and each trial's by index.
    original: dict[str, str] = field(default_factory=dict)
    # It came from elsewhere, so nothing in it is trusted to be run as it stands.
    received: bool = False

    @staticmethod
    def read(sweep: SweepFolder) -> "Runs":
        return read_as(Runs, sweep.path / RUNS, RUNS_FORMAT)

    def write(self, sweep: SweepFolder) -> None:
        # The URI may hold a password.
        mode = 0o666 if redact(self.uri or "") == (self.uri or "") else 0o600
        write_json(sweep.path / RUNS, asdict(self), RUNS_FORMAT, mode)

    def note_sweep(self, experiment_id: str, run_id: str) -> None:
        if self.sweep_run not in (None, run_id):  # another store, or the old run was deleted
            self.retire()
        self.experiment_id, self.sweep_run = experiment_id, run_id
        self.uploaded = False

    def retire(self) -> None:
        """Move its present run IDs to the former ones."""
        self.former += filter(None, [self.sweep_run])
        self.former_trials |= {run: int(index) for index, run in self.trial_runs.items()}
        self.experiment_id = self.sweep_run = None
        self.trial_runs = {}
        self.uploaded = False

    def note_trial(self, index: int, run_id: str | None) -> bool:
        """Return whether the trial's run has changed."""
        known = self.trial_runs.pop(str(index), None)
        if known not in (None, run_id):
            self.former_trials[str(known)] = index
        if run_id:
            self.trial_runs[str(index)] = run_id
        return known != run_id

    def sweep_id(self, sweep: SweepFolder) -> str:
        return self.original.get("sweep") or self.sweep_run or sweep.manifest.key

    def trial_id(self, index: int) -> str | None:
        return self.original.get(str(index)) or self.trial_runs.get(str(index))

    def ids(self, sweep: SweepFolder) -> dict[str, int | None]:
        """Every ID that leads to the sweep, with the index if it is a trial's."""
        of_sweep = [self.sweep_id(sweep), self.sweep_run, sweep.manifest.key, *self.former]
        pairs = [*self.original.items(), *self.trial_runs.items()]
        of_trials = {run: int(index) for index, run in pairs if index != "sweep"}
        return {**dict.fromkeys(filter(None, of_sweep)), **of_trials, **self.former_trials}

    def store_uri(self, sweep: SweepFolder) -> str:
        return self.uri or default_uri(sweep.outputs)

    def use_store(self, uri: str | None, outputs: Path) -> None:
        """The default store is not written down, so that it can move with the sweep."""
        self.uri = None if uri == default_uri(outputs) else uri

    def web_address(self) -> str | None:
        """The tracking server's own UI, if it has one."""
        if self.uri and urlsplit(self.uri).scheme in ("http", "https"):
            return re.sub(r"//[^/]*@", "//", self.uri).partition("?")[0].rstrip("/")
        return None


def id_of(sweep: SweepFolder) -> str:
    return Runs.read(sweep).sweep_id(sweep)
