"""A training run: timed windows of the loop, and all that is done between them.

A plain run has one window. One with callbacks starts a new loader for each epoch, so that nothing
is prefetched while it evaluates or saves, and so that an epoch's data depends on none before it.
"""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter

from bench.core.config import MeasureConfig
from bench.core.errors import WorkloadError
from bench.data.index import Split
from bench.measure.meter import Meter, Unreported
from bench.measure.reporter import Reporter
from bench.measure.stalls import Stalls
from bench.scenarios import turn_check
from bench.scenarios.lockstep import Lockstep
from bench.scenarios.loop import Start, take_steps
from bench.scenarios.shapes import ShapeWatcher, tunes_for_each_shape
from bench.scenarios.storage_check import StorageCheck
from bench.scenarios.tracing import Tracing
from bench.scenarios.training.checkpoints import Saver
from bench.scenarios.training.evaluation import Evaluator, Pass
from bench.scenarios.training.pretrained import load_pretrained
from bench.scenarios.training.progress import Progress, Records, WithCallbacks
from bench.scenarios.training.results import Pace, report_results
from bench.scenarios.warmup import first_epochs, lead_in, warm_up_apart
from bench.workload.batches import Batches
from bench.workload.hooks import Hooks, Run, stop_reason
from bench.workload.job import Job, OpenLoader, evaluates_at_end, makes_labels_up
from bench.workload.meters import Meters
from bench.workload.schedules import Schedule
from bench.workload.seeding import seed_unsaved_generators
from bench.workload.stepper import ModelStepper, Stepper

_TO_THE_END = MeasureConfig(epochs=1)


class TrainingRun:
    def __init__(
        self, job: Job, loader: OpenLoader, stepper: Stepper, reporter: Reporter, saves: Path
    ) -> None:
        config = job.config
        if job.turns:
            stepper.clock.follow(job.turns)
        self._job, self._loader, self._stepper, self._reporter = job, loader, stepper, reporter
        model = self._model = stepper if isinstance(stepper, ModelStepper) else None
        self._given_checkpoint = None
        if model and config.weights.source:
            self._given_checkpoint = load_pretrained(job, model.checkpoint_io())
        run = self._run = Run(stepper.model, stepper.optimizer, job.peers.rank)
        if self._given_checkpoint and self._given_checkpoint.epoch:
            run.epoch = self._given_checkpoint.epoch
        self._evaluator = Evaluator(job, loader, model) if model else None
        self._evaluated: tuple[int, Pass] | None = None
        self._meters = schedule = None
        if model and config.trains and config.has_callbacks:
            own = [] if makes_labels_up(config, job.dataset) else ["loss"]
            self._meters = Meters(job, [*own, *(config.meters.train or ())], model.model)
            schedule = Schedule(job, model, run.epoch) if config.schedule.varies else None
        has_latencies = config.task == "infer" and model is not None
        self._progress = progress = Progress(
            run,
            Hooks(job, run),
            Records(job, run, reporter),
            Meter(stepper.clock, reporter, has_latencies, job.source.helpers),
            schedule,
            self._evaluator,
            last_epoch=run.epoch + (config.measure.epochs or 0),
        )
        self._timed, self._shapes = stepper, None
        if tunes_for_each_shape(job):
            self._timed = self._shapes = ShapeWatcher(stepper, job.now)
        if config.measure.fixed_work and config.trains:
            self._timed = Tracing(self._timed, shares_stream=stepper.clock.marks_torch_stream)
            progress.first_digest = stepper.digest()
        if config.has_callbacks:
            self._timed = WithCallbacks(
                stepper, self._timed, run, progress.hooks, self._meters, schedule
            )
        self._saver = Saver(job, model, progress, saves) if model and config.trains else None
        self._lockstep = Lockstep(job, lambda: bool(stop_reason(run)))
        self._storage = StorageCheck(job)
        self._alone_before = self._seconds_here = 0.0

    def run(self) -> None:
        config, progress = self._job.config, self._progress
        self._find_splits()
        if config.restarts_loader:
            self._with_a_loader_each_epoch()
        else:
            self._with_one_loader()
        if not progress.totals.steps:
            raise WorkloadError(f"The run was stopped before a step: {stop_reason(self._run)}.")
        self._note_training()
        if self._model and config.plots and config.trains and not config.has_callbacks:
            self._record_from_series(self._model)
        final = self._final_passes()
        self._reporter.phase("finish")
        progress.hooks.fire("after_run")
        progress.records.send(progress.train_sec, ends_epoch=progress.is_between_epochs)
        if self._saver:
            self._saver.save("final")
        progress.records.close()
        self._is_stopping()  # so that every rank knows why
        alone = self._stepper.seconds_alone()
        worked = None if alone is None else alone - self._alone_before
        pace = Pace(self._seconds_here, self._lockstep.waited, worked)
        self._storage.report(progress.totals)
        report_results(self._job, progress, final, pace, self._reporter)
        if self._shapes:
            self._shapes.warn_of_slow_ones(self._reporter, self._seconds_here)

    def _with_one_loader(self) -> None:
        job = self._job
        with lead_in(job, self._loader, self._stepper, self._reporter, self._begin) as start:
            self._progress.totals.spent = start.spent
            self._time(start, job.config.measure)
            self._note_loader()
        every = job.config.eval.every_steps
        if every and job.config.trains and self._run.step % every == 0:
            self._validate()
        if job.config.measure.epochs:
            self._run.epoch, self._progress.is_between_epochs = self._progress.last_epoch, True
            self._progress.totals.end_epochs(job.config.measure.epochs)

    def _with_a_loader_each_epoch(self) -> None:
        job, run, progress = self._job, self._run, self._progress
        warm_up_apart(job, self._loader, self._stepper, self._reporter)
        if self._saver:
            self._saver.restore(self._given_checkpoint)
        self._begin()
        while run.epoch < self._progress.last_epoch and not self._is_stopping():
            with self._paused():
                progress.hooks.fire("before_epoch")
            if self._is_stopping():
                return
            of_epoch = dataclasses.replace(job, epoch=run.epoch)
            seed_unsaved_generators(of_epoch.data_seed)
            self._stepper.drop_gradients()  # which a checkpoint does not hold
            is_first = not progress.totals.steps
            with ExitStack() as loader:
                with self._paused():
                    if is_first:
                        batches = first_epochs(of_epoch, self._loader, 1, loader)
                    else:
                        batches = loader.enter_context(self._loader(of_epoch, job.timed_split, 1))
                    job.peers.wait()
                progress.is_between_epochs = self._time(Start(batches), _TO_THE_END)
                with self._paused():
                    loader.close()
                if is_first:
                    self._note_loader()
            if progress.is_between_epochs:
                with self._paused():
                    self._end_epoch()
                if self._saver:
                    self._saver.save_if_due(is_last=self._is_stopping())

    def _note_loader(self) -> None:
        """Before an evaluation or a later epoch builds the user's loader again."""
        if logs := list(self._job.loader_logs):
            self._progress.loader_logs = logs
            self._progress.totals.count(loader_setup_sec=logs[-1].setup_sec)

    def _begin(self) -> None:
        self._storage.begin()
        self._stepper.drop_gradients()
        self._given_checkpoint = None
        self._alone_before = self._stepper.seconds_alone() or 0.0
        self._progress.hooks.fire("before_run")

    def _time(self, start: Start, length: MeasureConfig) -> bool:
        """Time a loader, with breaks to evaluate. Return whether it came to its end."""
        job, run, progress = self._job, self._run, self._progress
        every = job.config.eval.every_steps if job.config.trains else None
        remaining = None if length.epochs else length.steps
        together = job.config.steps_together
        ended: list[bool] = []
        start = dataclasses.replace(start, batches=self._until_stopped(start, ended))
        if job.peers.size > 1 and not length.fixed_work:
            length = _TO_THE_END  # the ranks agree on when that is
        while True:
            if every:
                length = MeasureConfig(steps=min(every - run.step % every, remaining or every))
            self._storage.window_opens()
            log = job.loader_logs[-1] if job.loader_logs else None
            stalls = Stalls(job.workers, log, start.spent, job.turns)
            updates = self._stepper.optimizer_steps
            progress.meter.open(length, start.stall, start.workers, stalls, together)
            in_hand = take_steps(start, self._timed, progress.meter)
            steps, seconds = progress.meter.close()
            if together > 1 or job.config.step.factory:
                progress.totals.count(optimizer_steps=self._stepper.optimizer_steps - updates)
            self._storage.window_closed()
            if in_hand and turn_check.is_wanted(job.turns):
                self._check_turns(dataclasses.replace(start, batch=in_hand))
            progress.train_sec += seconds
            self._seconds_here += seconds
            if not job.config.has_callbacks:  # which count them as they go
                run.step += steps
            if remaining is not None:
                remaining -= steps
            if not every or in_hand is None or remaining == 0:
                return job.peers.add_up(not ended) == [0]
            progress.totals.breaks += 1
            with self._paused():
                self._note_training()
                self._validate()
                progress.records.send(progress.train_sec, ends_epoch=False)
            if self._is_stopping():
                return False
            start = Start(start.batches, in_hand)

    def _check_turns(self, start: Start) -> None:
        def stretch(seconds: float) -> Meter:
            nonlocal start
            meter = Meter(self._stepper.clock, Unreported())
            length, together = MeasureConfig(seconds, 2 * seconds), self._job.config.steps_together
            meter.open(length, start.stall, start.workers, together=together)
            start = dataclasses.replace(start, batch=take_steps(start, self._stepper, meter))
            meter.close()
            self._reporter.tick()
            return meter

        if checked := turn_check.check_turns(self._progress.meter, start.workers, stretch):
            self._reporter.send(checked)

    def _until_stopped(self, start: Start, ended: list[bool]) -> Batches:
        """The loader's batches until the run is stopped. `ended` is filled if they ran out."""
        job, run = self._job, self._run
        if not job.config.has_callbacks and job.peers.size == 1:
            return start.batches

        def own() -> Batches:
            yield from start.batches
            ended.append(True)

        if job.peers.size > 1:
            return self._lockstep.batches(own(), start.batch)
        return itertools.takewhile(lambda _: not stop_reason(run), own())

    def _end_epoch(self) -> None:
        run, progress, settings = self._run, self._progress, self._job.config.eval
        run.epoch += 1
        progress.totals.end_epochs(1)
        self._note_training()
        by_epoch = settings.every_epochs and not run.epoch % settings.every_epochs
        by_step = settings.every_steps and not run.step % settings.every_steps
        if self._evaluator and self._job.config.trains and (by_epoch or by_step):
            self._validate()
        progress.hooks.fire("after_epoch")
        if progress.schedule and not progress.schedule.by_step:
            progress.schedule.advance(run.epoch)
        progress.records.send(progress.train_sec, ends_epoch=True)

    def _note_training(self) -> None:
        meters = self._meters
        if self._model and meters and self._job.peers.add_up(meters.samples) != [0]:
            self._progress.records.note_training(meters)
            self._progress.records.note({"lr": self._model.learning_rate()})

    def _record_from_series(self, model: ModelStepper) -> None:
        """The records that plots need, made afterwards so that the training is as without them."""
        job, progress = self._job, self._progress
        epochs, steps = job.config.measure.epochs or 0, progress.totals.steps
        ends = [steps * (number + 1) // epochs for number in range(epochs)] or [steps]
        if epochs and progress.loader_logs and job.peers.size == 1:
            ends = progress.loader_logs[-1].epoch_ends
        spans = progress.meter.recorder.mean_losses(ends)
        for number, (step, (seconds, loss)) in enumerate(zip(ends, spans, strict=True), 1):
            values = {"lr": model.learning_rate()}
            if not makes_labels_up(job.config, job.dataset):
                values["train_loss"] = statistics.fmean(job.peers.gather(loss))
            progress.records.note(values)
            progress.records.send_at(step, seconds, number if epochs else None)

    def _find_splits(self) -> None:
        if evaluator := self._evaluator:
            evaluator.splits = list(filter(evaluator.has, evaluator.splits))
            if self._job.config.must_evaluate and not evaluator.splits:
                raise WorkloadError(
                    "loader.factory returned None for every held-out split, so there is nothing to "
                    "evaluate. Have it load val or test, or leave out eval.*."
                )

    def _validate(self) -> Pass:
        assert self._evaluator
        run = self._run
        if self._evaluated is None or self._evaluated[0] != run.step:
            self._evaluated = run.step, self._evaluate(self._evaluator.splits[0], is_judged=True)
            if self._progress.schedule and self._evaluator.latest is not None:
                self._progress.schedule.follow_metric(self._evaluator.latest)
            is_best = self._evaluator.so_far.best_step == run.step
            if self._saver and is_best and self._job.config.eval.is_periodic:
                self._saver.save("best")
            if self._evaluator.so_far.target and self._job.config.eval.stop_at_target:
                run.stop("it reached eval.target")
        return self._evaluated[1]

    def _evaluate(self, split: Split, is_judged: bool) -> Pass:
        assert self._evaluator
        run, progress = self._run, self._progress
        self._reporter.phase("eval")
        run.split = split.name
        progress.hooks.fire("before_eval")
        began = perf_counter()
        done = self._evaluator.evaluate_split(split)
        progress.totals.count(eval_sec=perf_counter() - began)
        progress.records.note(done.series, all_of=split.name)
        if is_judged:
            self._evaluator.judge(done, run.step, progress.train_sec)
        progress.hooks.fire("after_eval")
        run.split = None
        return done

    def _final_passes(self) -> list[Pass]:
        job, evaluator = self._job, self._evaluator
        if not evaluator or not evaluator.splits or not evaluates_at_end(job.config, job.dataset):
            return []
        first = self._validate()
        return [first, *(self._evaluate(split, is_judged=False) for split in evaluator.splits[1:])]

    def _is_stopping(self) -> bool:
        reasons = filter(None, self._job.peers.gather(stop_reason(self._run)))
        if reason := next(reasons, None):
            self._run.stop(reason)
        return bool(reason)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        began = perf_counter()
        yield
        self._progress.totals.count(pause_sec=perf_counter() - began)
