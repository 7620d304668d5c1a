"""An MLflow client that logs nothing, times out early and sends no telemetry."""

import contextlib
import logging
import os
import re
import shlex
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from bench.core.code import is_installed
from bench.core.errors import InputError
from bench.core.secrets import redact
from bench.sweep.store.runs import ARN, FILES, SQLITE
from bench.tracking import databricks

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACTS = "mlartifacts"
# Within MLflow's limit for one request.
_PARAMS_A_BATCH = 90
# As long as MLflow itself waits for SQLite.
_LOCK_SECONDS = 20
# Each gives way to the user's own setting.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    # MLflow's own retries block for four minutes; the journal makes giving up free.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # It would log a traceback beside each error that it raises.
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    # It is never the default, so whoever names one has chosen it.
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


LOCKED = "another program keeps its database locked"
DROPPED = "the server dropped the connection"
LOGIN = (
    "it seems to ask for a login; set MLFLOW_TRACKING_TOKEN to a token that it or its proxy "
    "accepts, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
)
_WEB_PAGE = re.compile(r"<(!doctype|html|head|body|title|h1|form|script|meta|a href)\b", re.I)
# How MLflow words a status: for its API, and for a file.
_STATUS = re.compile(r"failed with error code (\d{3})|^(\d{3}) (?:Client|Server) Error")
_CAUSES = {
    r"Exceeded \d+ redirects": LOGIN,
    "Reading Databricks credential configuration failed": (
        "Databricks' credentials are missing; set DATABRICKS_HOST and DATABRICKS_TOKEN, or name a "
        "profile of ~/.databrickscfg as databricks://PROFILE"
    ),
    "Parent directory does not exist: (.+)": (
        r"the workspace has no folder \1; create it, or give `sync` another --experiment"
    ),
    "Connection refused": "connection refused",
    "timed out": "timed out",
    "Name or service not known": "name or service not known",
    "RemoteDisconnected|Connection reset|Connection aborted|Broken pipe": DROPPED,
    r"too many (\d+) error responses": r"the server answers with error \1",
    "database is locked": LOCKED,
    "disk is full|No space left": "the disk is full",
    "readonly database|Read-only file system": "it is read-only",
    "file is not a database|disk image is malformed": "its file is damaged; move that away",
}


def set_default_environment() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


def check_plugin(uri: str | None) -> None:
    if uri and uri.startswith(ARN) and not is_installed("sagemaker_mlflow"):
        raise InputError(
            "A managed MLflow needs its plugin. Get it with: pip install sagemaker-mlflow "
            "(bench's extra `sagemaker`)."
        )


def connect(uri: str) -> "MlflowClient":
    check_plugin(uri)
    set_default_environment()
    from mlflow import MlflowClient, set_tracking_uri
    from mlflow.exceptions import MlflowException

    if uri.startswith(ARN):
        set_tracking_uri(uri)  # the plugin signs requests for this one, and not for the client's
    if databricks.is_databricks(uri):
        databricks.configure(uri)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    if os.environ["MLFLOW_LOGGING_LEVEL"] == _DEFAULTS["MLFLOW_LOGGING_LEVEL"]:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it may have been imported before
    if path := sqlite_path(uri):
        _ensure_store(path)
    other_version = InputError(
        "Another version of MLflow made the store. If that was older, back the store up and run "
        f"`mlflow db upgrade {shlex.quote(redact(uri))}`; if newer, upgrade MLflow."
    )
    if is_database(uri) and _lacks_tables(uri):
        raise other_version
    try:
        client = MlflowClient(uri)
    except MlflowException as error:
        raise other_version if "out-of-date database schema" in str(error) else error from None
    if path:
        _follow_move(path)
    return client


def is_database(uri: str) -> bool:
    return urlsplit(uri).scheme.partition("+")[0] in ("sqlite", "postgresql", "mysql", "mssql")


def _lacks_tables(uri: str) -> bool:
    """MLflow would migrate such a store unasked. That cannot be undone, and must not be cut off."""
    import sqlalchemy
    from mlflow.store.tracking.dbmodels.models import SqlRun

    waits = {"timeout": _LOCK_SECONDS} if sqlite_path(uri) else {}
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=waits)
    tables = set(sqlalchemy.inspect(engine).get_table_names())
    return SqlRun.__tablename__ in tables and not tables >= set(SqlRun.metadata.tables)


def sqlite_path(uri: str) -> Path | None:
    if not uri.startswith(SQLITE):
        return None
    return Path(uri.removeprefix(SQLITE).partition("?")[0]).absolute()


def is_absent(uri: str) -> bool:
    """Whether connecting would create the store."""
    path = _folder_of(uri) if uri.startswith(FILES) else sqlite_path(uri)
    return bool(path and not path.exists())


def _ensure_store(path: Path) -> None:
    """Create an SQLite store under another name first.

    Its tables take seconds to make, and a store that was interrupted, or made by two processes
    at once, cannot be opened again.
    """
    if path.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            for leftover in path.parent.glob(f"{partial.name}*"):
                leftover.unlink()
            artifacts = (path.parent / ARTIFACTS).as_uri()
            SqlAlchemyStore(f"{SQLITE}{partial}", artifacts).engine.dispose()
            partial.rename(path)


def _follow_move(store: Path) -> None:
    """MLflow stores the paths of artifacts as absolute, so update them if the store has moved."""
    home = store.parent / ARTIFACTS
    here, marker = home.as_uri(), f"/{ARTIFACTS}"
    # A store that is locked or read-only still opens, and the next command tries again.
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(store, timeout=5)) as database,
        database,
    ):
        for number, location in database.execute(
            "SELECT experiment_id, artifact_location FROM experiments"
        ).fetchall():
            before, found, after = str(location).rpartition(marker)
            old = before + found
            if not old.startswith("file:") or old == here:
                continue
            query = "SELECT run_uuid FROM runs WHERE experiment_id = ?"
            runs = (run for (run,) in database.execute(query, (number,)).fetchall())
            came_along = any(Path(f"{home}{after}", run).is_dir() for run in runs)
            if not came_along and Path(unquote(urlsplit(old).path)).parent.exists():
                continue  # they were put elsewhere on purpose
            for table, column in (("runs", "artifact_uri"), ("experiments", "artifact_location")):
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, :length + 1) "
                    f"WHERE experiment_id = :number AND substr({column}, 1, :length) = :old",
                    {"new": here, "old": old, "length": len(old), "number": number},
                )


def search_runs(client: "MlflowClient", experiment_id: str, query: str) -> Iterator[Any]:
    token = None
    while True:
        page = client.search_runs([experiment_id], query, page_token=token)
        yield from page
        if not (token := page.token):
            return


def log_params(client: Callable[[], "MlflowClient"], run_id: str, params: dict[str, str]) -> None:
    from mlflow.entities import Param

    pairs = [Param(*pair) for pair in params.items()]
    for start in range(0, len(pairs), _PARAMS_A_BATCH):
        client().log_batch(run_id, params=pairs[start : start + _PARAMS_A_BATCH], synchronous=True)


def log_datasets(
    client: Callable[[], "MlflowClient"], run_id: str, datasets: Iterable[dict[str, str] | None]
) -> None:
    """Logging one again changes nothing."""
    from mlflow.entities import Dataset, DatasetInput
    from mlflow.exceptions import MlflowException

    distinct = {(fields["name"], fields["digest"]): fields for fields in datasets if fields}
    for fields in distinct.values():
        inputs = [DatasetInput(Dataset(**fields), [])]
        try:
            client().log_inputs(run_id, inputs)
        except MlflowException as error:
            if error.error_code != "BAD_REQUEST":
                raise
            # MLflow looks for a dataset and then adds it, so another sweep may have added it first.
            client().log_inputs(run_id, inputs)


def set_tags(client: "MlflowClient", run_id: str, tags: dict[str, str]) -> None:
    from mlflow.entities import RunTag

    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)


def remove_partial_uploads(artifact_uri: str) -> None:
    """The hidden files of local uploads whose process was killed."""
    if artifact_uri.startswith(FILES):
        for partial in _folder_of(artifact_uri).rglob(".artifact.uploading.*"):
            partial.unlink(missing_ok=True)


def _folder_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


def clean_experiment(uri: str, name: str) -> int:
    """Soft-delete the runs that bench has put there and ended, and return how many they were."""
    client = connect(uri)
    experiment = client.get_experiment_by_name(databricks.experiment_name(uri, name))
    if experiment is None:
        return 0
    runs = list(search_runs(client, experiment.experiment_id, "tags.`bench.sweep` != ''"))
    running = {run.data.tags["bench.sweep"] for run in runs if run.info.status == "RUNNING"}
    over = [run for run in runs if run.data.tags["bench.sweep"] not in running]
    for run in over:
        client.delete_run(run.info.run_id)
    return len(over)


def describe_failure(error: BaseException) -> str:
    """One line: MLflow's own messages nest the whole chain of retries."""
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text.rstrip(".")
    # First, since a page may say anything. An error from parsing JSON has the page in `doc`.
    if _WEB_PAGE.search(text + str(getattr(error, "doc", ""))):
        return _describe_page(text)
    for sign, cause in _CAUSES.items():
        if found := re.search(sign, text):
            return found.expand(cause)
    return redact(text)[:300].rstrip(".") or type(error).__name__


def _describe_page(message: str) -> str:
    """MLflow's API answers in JSON, so a web page comes from something else."""
    found = _STATUS.search(message)
    status = int(found[1] or found[2]) if found else 200
    if status < 400 or status in (401, 403):
        return LOGIN
    return f"it answers with error {status} and a web page; check the address, and any proxy"


def check_store(uri: str) -> str | None:
    """Why the store cannot be used, or None. An SQLite store is not created just to be checked."""
    if is_absent(uri):
        return None
    try:
        connect(uri).search_experiments(max_results=1)
    except Exception as error:
        return describe_failure(error)
    return None
