"""Uploads a run's files one by one, and leaves out any that the store refuses for its size."""

import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from bench.tracking.client import DROPPED, describe_failure

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A tag: the names of the run's files that the store lacks, one a line.
LEFT_OUT = "bench.left_out"
_LONGEST_TAG = 5000
# nginx's default limit, and the lowest that is usual.
_LARGE_BYTES = 1_000_000


class Artifacts:
    def __init__(self, run_id: str, client: Callable[[], "MlflowClient"]) -> None:
        self._run_id, self._client = run_id, client
        # The size of each file that was refused, by its name in the run.
        self.left_out: dict[str, int] = {}

    def log_file(self, file: Path, name: str) -> None:
        """`name` ends in the file's own."""
        folder, size = str(PurePosixPath(name).parent), file.stat().st_size
        self.left_out.pop(name, None)
        try:
            self._client().log_artifact(self._run_id, str(file), None if folder == "." else folder)
        except Exception as error:
            if not _is_refusal(error, size):
                raise
            self.left_out[name] = size
            # If the connection dropped because the store is down, this raises.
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


def _is_refusal(error: Exception, size: int) -> bool:
    """Some proxies answer 413, and some close the connection before the file is through."""
    if getattr(getattr(error, "response", None), "status_code", None) == 413:
        return True
    return size > _LARGE_BYTES and describe_failure(error) == DROPPED
