"""How a run is saved and restored. Only rank 0 touches the files, so hosts share no folder."""

import dataclasses
import io
import json
import os
from pathlib import Path
from time import perf_counter
from typing import Any

from bench.core.errors import WorkloadError
from bench.host.memory import MB
from bench.measure.meter import Totals
from bench.scenarios.training.evaluation import BestSoFar
from bench.scenarios.training.progress import Progress
from bench.workload.checkpoint_io import CheckpointIO, Stored, UnreadableFileError
from bench.workload.hooks import stop_reason
from bench.workload.job import Job
from bench.workload.seeding import generator_states, restore_generators
from bench.workload.stepper import ModelStepper


class Checkpoints:
    def __init__(self, job: Job, folder: Path, checkpoint_io: CheckpointIO) -> None:
        self._job, self._folder, self._checkpoint_io = job, folder, checkpoint_io

    def save(self, name: str, notes: dict[str, Any], scheduler: Any) -> int:
        """Return its size in bytes."""
        size = 0
        if not self._job.peers.rank:
            path = self._folder / f"{name}{self._checkpoint_io.suffix}"
            partial = self._folder / ".partial"
            try:
                self._folder.mkdir(exist_ok=True)
                with partial.open("wb") as file:
                    self._checkpoint_io.save(file, notes, scheduler)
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
                if (stored := self._checkpoint_io.read(io.BytesIO(content))).notes is None:
                    raise UnreadableFileError("is no checkpoint of bench's")
            except UnreadableFileError as error:
                message = f"{path.name} {error}, so its epochs are trained again."
                self._job.report.warn("checkpoint_damaged", message)
            else:
                return stored
        return None

    def _of_epochs(self) -> list[Path]:
        """The newest first."""
        found = self._folder.glob(f"epoch-*{self._checkpoint_io.suffix}")
        numbered = [path for path in found if path.stem[6:].isdigit()]
        return sorted(numbered, key=lambda path: -int(path.stem[6:]))


class Saver:
    def __init__(self, job: Job, stepper: ModelStepper, progress: Progress, folder: Path) -> None:
        self._job, self._stepper, self._progress, self._folder = job, stepper, progress, folder
        self._settings, self._began = job.config.checkpoint, perf_counter()
        self._earlier_sec = 0.0

    def save_if_due(self, is_last: bool) -> None:
        if is_last or not self._progress.run.epoch % self._settings.every_epochs:
            self.save(f"epoch-{self._progress.run.epoch:04d}")

    def save(self, name: str) -> None:
        if not self._settings.enabled:
            return
        progress, began = self._progress, perf_counter()
        scheduler = progress.schedule and progress.schedule.scheduler
        progress.totals.count(checkpoints=1)
        size = self._files().save(name, self._notes(), scheduler)
        seconds = perf_counter() - began
        progress.totals.count(checkpoint_sec=seconds)
        progress.totals.sums["checkpoint_mb"] = size / MB
        if name.startswith("epoch"):
            progress.totals.count(pause_sec=seconds)

    def restore(self, given: Stored | None) -> None:
        """From this trial's last checkpoint, or else from the one in `weights.path`.

        Call it after the warm-up, which it undoes.
        """
        progress = self._progress
        own = self._files().latest() if self._settings.enabled else None
        if (stored := own or given) is None:
            return
        checkpoint_io = self._stepper.checkpoint_io()
        checkpoint_io.set_weights(stored.weights)
        if stored.notes:
            checkpoint_io.set_state(
                stored, progress.schedule and progress.schedule.scheduler, own is not None
            )
            progress.run.step, progress.run.epoch = stored.notes["step"], stored.notes["epoch"]
            ranks = stored.notes["ranks"]
            if len(ranks) == self._job.peers.size:
                restore_generators(ranks[self._job.peers.rank]["generators"])
        if own and own.notes:
            self._resume(own.notes)
        if progress.schedule:
            progress.schedule.go_to(
                progress.run.step if progress.schedule.by_step else progress.run.epoch
            )
        elif not own:
            self._stepper.scale_learning_rate(1)

    def _files(self) -> Checkpoints:
        # An optimiser makes its state at its first step.
        return Checkpoints(self._job, self._folder, self._stepper.checkpoint_io())

    def _notes(self) -> dict[str, Any]:
        progress = self._progress
        progress.count_hooks()
        assert progress.evaluator
        try:
            hooks = json.loads(json.dumps(progress.hooks.states()))
        except (TypeError, ValueError) as error:
            raise WorkloadError(
                f"A hook's state_dict() may hold only what JSON can ({error})."
            ) from None
        own = {
            "generators": generator_states(),
            "tally": dataclasses.asdict(progress.totals),
            "recorder": progress.meter.recorder.state(),
            "hooks": hooks,
        }
        return {
            "step": progress.run.step,
            "epoch": progress.run.epoch,
            "stopped": stop_reason(progress.run),
            "device": self._job.device.name,
            "train_sec": progress.train_sec,
            "wall_sec": self._earlier_sec + perf_counter() - self._began,
            "first_digest": progress.first_digest,
            **dataclasses.asdict(progress.evaluator.so_far),
            "records": progress.records.state(),
            "ranks": self._job.peers.gather(own),
        }

    def _resume(self, notes: dict[str, Any]) -> None:
        job, progress = self._job, self._progress
        own, run = notes["ranks"][job.peers.rank], progress.run
        assert progress.evaluator
        progress.evaluator.so_far = BestSoFar(notes["best"], notes["best_step"], notes["target"])
        progress.train_sec, progress.first_digest = notes["train_sec"], notes["first_digest"]
        progress.is_between_epochs, self._earlier_sec = True, notes["wall_sec"]
        progress.hooks.restore(own["hooks"])
        progress.records.restore(notes["records"])
        if notes["stopped"]:
            run.stop(notes["stopped"])
        is_over = notes["stopped"] or run.epoch >= progress.last_epoch
        joins = notes["device"] == self._job.device.name or bool(is_over)
        progress.meter.recorder.restore(own["recorder"], with_times=joins)
        message = f"The trial went on from its checkpoint of epoch {run.epoch}."
        if joins:
            progress.meter.totals = Totals(**own["tally"])
            message += f" Its figures join those of the epochs before, on {notes['device']}."
        else:
            message += (
                f" The epochs before ran on {notes['device']}, so the speed is of the rest alone."
            )
        job.report.metrics(resumed_epoch=run.epoch, earlier_sec=self._earlier_sec)
        job.report.warn("resumed", message)
