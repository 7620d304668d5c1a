"""A trial's checkpoints on disk. Only rank 0 touches them, so hosts need share no folder."""

import io
import os
from pathlib import Path
from typing import Any

from bench.contract.errors import WorkloadError
from bench.workloads.job import Job
from bench.workloads.keeper import Keeper, Stored, UnreadableFileError


class Checkpoints:
    def __init__(self, job: Job, folder: Path, keeper: Keeper) -> None:
        self._job, self._folder, self._keeper = job, folder, keeper

    def save(self, name: str, notes: dict[str, Any], scheduler: Any) -> int:
        """Return its size in bytes."""
        size = 0
        if not self._job.peers.rank:
            path = self._folder / f"{name}{self._keeper.suffix}"
            partial = self._folder / ".partial"
            try:
                self._folder.mkdir(exist_ok=True)
                with partial.open("wb") as file:
                    self._keeper.save(file, notes, scheduler)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
                for old in self._of_epochs()[self._job.config.checkpoint.keep :]:
                    old.unlink()
                size = path.stat().st_size
            except OSError as error:
                raise WorkloadError(
                    f"Cannot write {path} ({error.strerror}). Make room, or set BENCH_OUTPUTS."
                ) from None
        self._job.report.tick()
        return self._job.peers.share(size)

    def latest(self) -> Stored | None:
        """The last epoch's that can be read."""
        peers = self._job.peers
        for path in peers.share(self._of_epochs()):
            content = peers.share(b"" if peers.rank else path.read_bytes())
            try:
                if (stored := self._keeper.read(io.BytesIO(content))).notes is None:
                    raise UnreadableFileError("is no checkpoint of bench's")
            except UnreadableFileError as error:
                message = f"{path.name} {error}, so its epochs are trained again."
                self._job.report.warn("checkpoint_damaged", message)
            else:
                return stored
        return None

    def _of_epochs(self) -> list[Path]:
        """The newest first."""
        found = self._folder.glob(f"epoch-*{self._keeper.suffix}")
        numbered = [path for path in found if path.stem[6:].isdigit()]
        return sorted(numbered, key=lambda path: -int(path.stem[6:]))
