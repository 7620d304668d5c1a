"""Uploads a run's files one by one, and leaves out any that the store or its proxy refuses."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from bench.tracking.client import DROPPED, LOGIN, describe_failure

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A tag: the names of the run's files that the store lacks, one a line.
LEFT_OUT = "bench.left_out"
_LONGEST_TAG = 5000
# nginx's default limit, and the lowest that is usual.
_LARGE_BYTES = 1_000_000


@dataclass(frozen=True)
class Refusal:
    size: int
    # Otherwise it is forbidden, as by a firewall that dislikes HTML or source code.
    is_too_large: bool


class Artifacts:
    def __init__(self, run_id: str, client: Callable[[], "MlflowClient"]) -> None:
        self._run_id, self._client = run_id, client
        # By the file's name in the run.
        self.left_out: dict[str, Refusal] = {}

    def log_file(self, file: Path, name: str) -> None:
        """`name` ends in the file's own."""
        folder, size = str(PurePosixPath(name).parent), file.stat().st_size
        self.left_out.pop(name, None)
        try:
            self._client().log_artifact(self._run_id, str(file), None if folder == "." else folder)
        except Exception as error:
            if not (refusal := _refusal(error, size)):
                raise
            self.left_out[name] = refusal
            # If the store is down or a login has expired, this raises.
            self.write_tag()

    def log_text(self, text: str, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, PurePosixPath(name).name)
            file.write_text(text, encoding="utf-8", errors="replace")
            self.log_file(file, name)

    def log_folder(self, folder: Path) -> None:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            self.log_file(file, file.relative_to(folder).as_posix())

    def write_tag(self) -> None:
        names = "\n".join(self.left_out)[:_LONGEST_TAG]
        self._client().set_tag(self._run_id, LEFT_OUT, names, synchronous=True)


def left_out_of(run: Any) -> list[str]:
    return str(run.data.tags.get(LEFT_OUT, "")).splitlines()


def check_no_login_page(client: "MlflowClient", run: Any) -> None:
    """A proxy may guard only the files. MLflow then takes its login page for a file's receipt, but
    cannot take it for a list of files."""
    if not run.info.artifact_uri.startswith(("mlflow-artifacts:", "http:", "https:")):
        return
    try:
        client.list_artifacts(run.info.run_id)
    except Exception as error:  # a store may allow writing and not listing
        if describe_failure(error) == LOGIN and _status_of(error) != 403:
            raise


def _refusal(error: Exception, size: int) -> Refusal | None:
    # Some proxies answer 413, and some close the connection before the file is through.
    if _status_of(error) == 413 or (size > _LARGE_BYTES and describe_failure(error) == DROPPED):
        return Refusal(size, is_too_large=True)
    if _status_of(error) == 403:
        return Refusal(size, is_too_large=False)
    return None


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
