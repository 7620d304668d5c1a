"""Makes steps out of the records of one of a script's processes.

| Record | Its fields after the start and the end |
|---|---|
| iter | the number of a pass through a DataLoader, and the loader's number |
| batch | that pass, samples, tokens, batches ready in the queue, is the stepping thread, has grad |
| end | that pass |
| forward | samples and tokens of the model's input. Only where no DataLoader gives the batches |
| backward | a number for the lines that called it |
| step | from Keras: samples, batches, optimizer steps |
| optimizer, epoch, eval, evaluation, save, compile, replay | none |

A loop may take batches ahead of their steps, and make several backward passes on one. So each
pass through a loader has a queue of the batches that were taken, and a backward pass takes the next
from it if it begins a step: if a batch was taken since the last one, or its lines have already had
their turn in this step.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A loop holds no more batches ahead as an epoch ends. Any more were passed over.
_MOST_AHEAD = 64


@dataclass
class Step:
    """A training batch. Its turn lasts from the end of the step before to its own."""

    start: float
    end: float
    samples: int | None
    tokens: int
    # "loader", "model" or "keras": what gave its counts. None if nothing did.
    counted_by: str | None
    # The numbers of the DataLoaders that fed it.
    loaders: tuple[int, ...] = ()
    epoch: int = 0
    optimizer_steps: int = 0
    # For its batches. None if that cannot be seen.
    waited: float | None = None
    # The fewest batches that were ready as one was asked for, if that is known.
    ready: int | None = None
    # The batches that its turn took, which may be for later steps.
    taken: int = 0
    # What else happened in its turn.
    eval_sec: float = 0.0
    checkpoint_sec: float = 0.0
    # Whether a loader or Keras shows the evaluation. If not, the model only seemed to evaluate.
    surely_evaluated: bool = False
    # Set if what seemed an evaluation turns out to be a part of the training.
    is_evaluation_routine: bool = False
    starts_epoch: bool = False
    # Whether the script was still settling: compiling, or changing to a replay.
    is_warmup: bool = False
    # The batches that were taken and had no backward pass of their own.
    unused_batches: int = 0
    # The calls of the model before its first backward pass, if the model gave its counts.
    model_calls: int = 0

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def validation_sec(self) -> float:
        return 0.0 if self.is_evaluation_routine else self.eval_sec

    @property
    def paused_sec(self) -> float:
        return min(self.seconds, self.validation_sec + self.checkpoint_sec)


class _Batch(NamedTuple):
    asked: float
    got: float
    samples: int | None
    tokens: int
    ready: int | None
    is_own_thread: bool
    has_grad: bool


@dataclass
class _Pass:
    """Through a DataLoader."""

    loader: int
    started: float
    queue: deque[_Batch] = field(default_factory=deque)
    # Those that were taken in the present turn.
    taken: list[_Batch] = field(default_factory=list)
    last_seen: float = 0.0
    has_ended: bool = False
    # Set once it has fed a step.
    epoch: int | None = None


class Steps:
    """`done` grows as records are added. A step is done once the next has begun."""

    def __init__(self) -> None:
        self.done: list[Step] = []
        # In a stage that replays batches or runs the loader alone: the first step that does.
        self.replayed_from: int | None = None
        self._step: Step | None = None
        self._sites: set[int] = set()
        self._passes: dict[int, _Pass] = {}
        # The epochs that each training loader has begun.
        self._epochs: dict[int, int] = {}
        # How many of its batches the loop keeps in hand between two steps.
        self._ahead: dict[int, int] = {}
        # The records since the last backward pass or optimizer step.
        self._since: list[list[Any]] = []
        self._unused = self._keras_epoch = 0

    def add(self, record: list[Any]) -> None:
        kind, start, end, *fields = record
        if kind == "backward":
            self._on_backward(end, fields[0])
        elif kind == "optimizer" and self._step:
            self._step.optimizer_steps += 1
            self._extend(self._step, end)
        elif kind == "step":
            self._on_keras_step(end, *fields)
        else:
            self._since.append(record)
            if kind == "iter":
                self._passes[fields[0]] = _Pass(fields[1], start)
            elif kind in ("batch", "end") and fields[0] in self._passes:
                self._on_taking(self._passes[fields[0]], start, end, fields[1:])

    def finish(self) -> None:
        """The process has ended."""
        if self._step:
            self.done.append(self._step)
            self._step = None

    def _on_taking(self, through: _Pass, asked: float, got: float, fields: list[Any]) -> None:
        through.last_seen = got
        if not fields:
            through.has_ended = True
            return
        batch = _Batch(asked, got, *fields)
        if through.loader in self._epochs and batch.is_own_thread and not through.taken:
            self._drop_unused(through.loader)
        through.queue.append(batch)
        through.taken.append(batch)

    def _drop_unused(self, loader: int) -> None:
        """As a turn takes its first batch, a loop has as many in hand as it had the first time."""
        passes = [through for through in self._passes.values() if through.loader == loader]
        if any(through.taken for through in passes):
            return
        in_hand = sum(len(through.queue) for through in passes)
        surplus = in_hand - self._ahead.setdefault(loader, in_hand)
        for through in passes:
            while surplus > 0 and through.queue:
                through.queue.popleft()
                surplus, self._unused = surplus - 1, self._unused + 1

    def _on_backward(self, now: float, site: int) -> None:
        feeding = self._feeding_pass()
        calls = [record for record in self._since if record[0] == "forward"]
        has_new_batch = feeding is not None and any(b.is_own_thread for b in feeding.taken)
        is_repeat = site in self._sites and bool(feeding or calls)
        if self._step and not has_new_batch and not is_repeat:
            self._sites.add(site)
            self._extend(self._step, now)
            return
        before, self._sites = self._step, {site}
        step = Step(before.end if before else now, now, None, 0, None)
        if feeding:
            self._feed(step, feeding, is_first=before is None)
        elif calls:
            step.samples, step.tokens = calls[0][3:]
            step.counted_by, step.model_calls = "model", len(calls)
            # What came before it was not counted in this way.
            if before and before.counted_by != "model":
                before.is_warmup = step.is_warmup = True
        self._begin(step)

    def _on_keras_step(self, now: float, samples: int | None, batches: int, updates: int) -> None:
        """With steps_per_execution, one call holds several steps."""
        epochs = [record[1] for record in self._since if record[0] == "epoch"]
        self._keras_epoch += len(epochs)
        start = self._step.end if self._step else min(epochs, default=now)
        has_pause = bool(self._since)
        for number in range(batches):
            share = None if samples is None else (samples + number) // batches
            end = now if has_pause else start + (now - start) / (batches - number)
            step = Step(start, end, share, 0, "keras", epoch=self._keras_epoch)
            step.starts_epoch = bool(epochs) and not number
            step.is_warmup = has_pause and bool(number)  # its time is all in the first one's
            step.optimizer_steps = (updates + number) // batches
            self._begin(step)
            start = end

    def _feeding_pass(self) -> _Pass | None:
        """The pass whose batch a new step would be on."""
        waiting = [through for through in self._passes.values() if through.queue]
        for through in waiting:
            if through.has_ended and through.epoch is not None:
                if len(through.queue) <= _MOST_AHEAD or not through.queue[0].is_own_thread:
                    return through
                through.queue.clear()

        def likelihood(through: _Pass) -> tuple[bool, bool, float]:
            is_known = through.epoch is not None or through.loader in self._epochs
            return through.queue[-1].has_grad, is_known, through.last_seen

        return max((through for through in waiting if through.queue), key=likelihood, default=None)

    def _feed(self, step: Step, main: _Pass, is_first: bool) -> None:
        # As from zip(labelled, unlabelled).
        others = [
            through
            for through in self._passes.values()
            if through.loader != main.loader and not through.has_ended and len(through.taken) == 1
            if through.taken[0].has_grad and through.taken[0].asked > main.started and main.taken
            if not self._follows_eval(through.taken[0].asked)
        ]
        batches = [through.queue.popleft() for through in (main, *others)]
        counts = [batch.samples for batch in batches]
        step.samples = None if None in counts else sum(filter(None, counts))
        step.tokens = sum(batch.tokens for batch in batches)
        step.counted_by, step.loaders = "loader", tuple(each.loader for each in (main, *others))
        step.unused_batches, self._unused = self._unused, 0
        for through in (main, *others):
            if through.epoch is None:
                through.epoch = self._epochs[through.loader] = (
                    self._epochs.get(through.loader, 0) + 1
                )
                step.starts_epoch = True
        step.epoch = main.epoch or 0
        if is_first:
            step.start = main.started
        step.waited = 0.0
        if not batches[0].is_own_thread:
            step.waited = max(0.0, min(batches[0].got, step.end) - step.start)
            in_hand = sum(batch.got <= step.start for batch in (batches[0], *main.queue))
            if (queued := (main.queue or batches)[-1].ready) is not None:
                step.ready = in_hand + queued

    def _follows_eval(self, time: float) -> bool:
        return any(record[0] == "eval" and record[1] <= time for record in self._since)

    def _begin(self, step: Step) -> None:
        self.finish()
        self._step = step
        self._extend(step, step.end)

    def _extend(self, step: Step, end: float) -> None:
        """Give the step what has happened since its last backward pass or optimizer step."""
        step.end = max(step.end, end)
        evaluating: list[float] = []

        def end_evaluation(at: float) -> None:
            if evaluating:
                step.eval_sec += max(at, evaluating[-1]) - evaluating[0]
                evaluating.clear()

        for kind, start, stop, *fields in self._since:
            through = self._passes.get(fields[0]) if kind in ("iter", "batch", "end") else None
            is_in_background = kind == "batch" and not fields[4]
            if (stop < step.start and kind != "replay") or is_in_background:
                continue
            if through and self._trains(through):
                end_evaluation(start)
                if step.waited is not None and kind == "batch":
                    step.waited += stop - start
                    step.taken += 1
                    if fields[3] is not None and (step.ready is None or fields[3] < step.ready):
                        step.ready = fields[3]
                # With batches in hand, the loop starts an epoch before its first step.
                step.starts_epoch |= kind == "iter"
            elif through or kind in ("eval", "evaluation"):
                evaluating += [start, stop]
                step.surely_evaluated |= kind in ("batch", "evaluation")
            elif kind == "save":
                end_evaluation(start)
                step.checkpoint_sec += stop - start
            elif kind == "forward":
                end_evaluation(start)
            elif kind in ("compile", "replay"):
                step.is_warmup = True
                if kind == "replay" and self.replayed_from is None:
                    self.replayed_from = len(self.done)
        end_evaluation(0.0)
        self._since.clear()
        self._forget_passes()

    def _trains(self, through: _Pass) -> bool:
        """A loop with batches in hand begins its next pass while the last still feeds the steps."""
        if through.epoch is not None:
            return True
        is_next = through.loader in self._epochs and not through.has_ended
        return is_next and all(batch.has_grad for batch in through.taken)

    def _forget_passes(self) -> None:
        newest = {through.loader: through for through in self._passes.values() if through.epoch}
        for number, through in list(self._passes.items()):
            if not self._trains(through):
                through.queue.clear()
            is_abandoned = through.epoch is not None and newest[through.loader] is not through
            if is_abandoned or (through.has_ended and not through.queue):
                del self._passes[number]
            through.taken.clear()


def in_lockstep(ranks: list[list[Step]]) -> list[Step]:
    """The steps that all ranks have taken, on the first one's clock and with all their samples."""
    if len(ranks) == 1:
        return ranks[0]
    merged = []
    for steps in zip(*ranks, strict=False):
        step = Step(**vars(steps[0]))
        counts = [each.samples for each in steps]
        step.samples = None if None in counts else sum(filter(None, counts))
        step.tokens = sum(each.tokens for each in steps)
        if step.waited is not None:
            step.waited = min(step.seconds, max(each.waited or 0.0 for each in steps))
        step.ready = min((each.ready for each in steps if each.ready is not None), default=None)
        step.eval_sec = max(each.eval_sec for each in steps)
        step.checkpoint_sec = max(each.checkpoint_sec for each in steps)
        step.surely_evaluated = any(each.surely_evaluated for each in steps)
        step.is_warmup = any(each.is_warmup for each in steps)
        merged.append(step)
    return merged
