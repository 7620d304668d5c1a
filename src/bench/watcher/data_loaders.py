"""Watches a script's DataLoaders, and replaces the arguments that were typed."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, MutableMapping
from typing import Any

from .counting import Counter, ModelFacts, first_array
from .log import Log
from .patching import is_users_file, users_line

ARGUMENTS = ("num_workers", "prefetch_factor", "pin_memory", "persistent_workers")
# A replay holds so many batches, so that one long or short batch does not set its pace.
_HELD_BATCHES, _LONGEST_HOLDING_SECONDS = 8, 2.0


class Watched:
    """One DataLoader."""

    def __init__(self, number: int, counter: Counter) -> None:
        self.number, self.counter = number, counter
        # Only a stage that runs it alone holds it, since that keeps its workers alive.
        self.loader: Any = None
        # Where it was made, and its arguments as it was last started.
        self.origin: tuple[str | None, str | None] = (None, None)
        self.arguments: dict[str, Any] = {}
        self.is_training = self.is_described = False
        # For a replay: batches with their counts, and when the first was taken.
        self.held: list[tuple[Any, int | None, Any]] = []
        self.holding_since = 0.0
        self.is_replayed = False


class Epoch:
    """One pass through a DataLoader."""

    def __init__(self, watched: Watched, number: int) -> None:
        self.watched, self.number, self.batches = watched, number, 0


class DataLoaders:
    def __init__(self, torch: Any, log: Log, orders: dict[str, Any], facts: ModelFacts) -> None:
        self._torch, self._log, self._facts = torch, log, facts
        self._typed, self._axis = orders["loader"], orders["batch_axis"]
        self._replays = orders["stage"] == "step"
        self._runs_alone = orders["stage"] in ("loader", "transforms")
        self._watched: MutableMapping[Any, Watched] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        # By the ID of a dataset: where its loader was made. Libraries make the script's again.
        self._origins: dict[int, tuple[str | None, str | None]] = {}
        self._training_origin: object = None
        # The loader that last gave a batch with gradients on, and its iterator.
        self.latest: Watched | None = None
        self._latest_iterator: Callable[[], Any] = lambda: None
        # The batches that no backward pass has followed yet.
        self.unused = 0
        # Whether one was taken since the last backward pass.
        self.has_new_batch = False
        # Whether a thread of the script's takes the batches, and not the one that steps.
        self.is_in_background = False
        # The module on which eval() was last called.
        self.evaluated: Callable[[], Any] = lambda: None

    def wrappers(self) -> list[tuple[Any, str, Any]]:
        """Each with the class and the name that it goes under."""
        module = self._torch.utils.data.dataloader
        loader, iterator = module.DataLoader, module._BaseDataLoaderIter
        return [
            (loader, "__init__", self._wrap_init(loader.__init__)),
            (loader, "__iter__", self._wrap_iter(loader.__iter__)),
            (iterator, "__next__", self._wrap_next(iterator.__next__)),
            (iterator, "_next_index", _noting_sizes(iterator._next_index)),
        ]

    def note_training(self) -> None:
        """A backward pass has followed the latest batch."""
        if self.latest:
            self.latest.is_training, self._training_origin = True, self.latest.origin

    def stop_workers(self) -> None:
        """Those of the latest loader, unless another thread may be waiting for them."""
        iterator = self._latest_iterator()
        if hasattr(iterator, "_shutdown_workers") and not self.is_in_background:
            iterator._shutdown_workers()

    def _wrap_init(self, init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(init)
        def watched_init(loader: Any, *arguments: Any, **keywords: Any) -> None:
            init(loader, *arguments, **keywords)
            library = _making_library()
            if library is None or id(loader.dataset) not in self._origins:
                self._origins[id(loader.dataset)] = (users_line(), library)
            loader.__dict__["_bench_origin"] = self._origins[id(loader.dataset)]

        return watched_init

    def _wrap_iter(self, make_iterator: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(make_iterator)
        def watched_iter(loader: Any) -> Any:
            log = self._log
            if log.is_in_keras:
                return make_iterator(loader)
            if (watched := self._watched.get(loader)) is None:
                counter = Counter(self._facts, self._axis)
                watched = self._watched[loader] = Watched(next(self._numbers), counter)
                watched.origin = getattr(loader, "_bench_origin", (None, None))
                watched.loader = loader if self._runs_alone else None
            if self._typed and self._may_train(loader, watched):
                _set_arguments(loader, self._typed)
            if watched.is_replayed:
                _set_arguments(loader, {"num_workers": 0})
            watched.arguments = {name: getattr(loader, name) for name in ARGUMENTS}
            if loader._iterator is not None:  # persistent workers start their sampler again
                vars(loader._iterator).pop("_bench_sizes", None)
            mark = log.mark if threading.get_ident() == log.thread else time.perf_counter
            began = mark()
            iterator = make_iterator(loader)
            iterator._bench_epoch = epoch = Epoch(watched, next(self._numbers))
            log.add(("iter", began, mark(), epoch.number, watched.number))
            return iterator

        return watched_iter

    def _wrap_next(self, take: Callable[[Any], Any]) -> Callable[[Any], Any]:
        log, facts, is_grad_enabled = self._log, self._facts, self._torch.is_grad_enabled
        get_ident, now = threading.get_ident, time.perf_counter

        # After a step's wait the processor's caches are cold, so it calls as little as it can.
        @functools.wraps(take)
        def watched_next(iterator: Any) -> Any:
            epoch = getattr(iterator, "_bench_epoch", None)
            if epoch is None:
                return take(iterator)
            watched, mark = epoch.watched, log.mark
            is_own_thread = get_ident() == log.thread
            if not is_own_thread:
                self.is_in_background, mark = True, now
            elif log.stop_after is not None:
                log.at_step_edge()
            asked, tokens = mark(), 0
            try:
                if watched.is_replayed:
                    ready = None
                    batch, samples, tokens = _replay(iterator, epoch)
                else:
                    ready = _ready_batches(iterator) if iterator._num_workers else 0
                    batch = take(iterator)
                    sizes = getattr(iterator, "_bench_sizes", None)
                    if sizes and (drawn := sizes.popleft()) is not None:
                        samples = watched.counter.samples_drawn(batch, drawn)
                    else:
                        samples = watched.counter.samples_ready_made(batch)
                    if facts.has_embedding:
                        tokens = watched.counter.tokens(batch, samples, mark is not now)
            except StopIteration:
                log.add(("end", asked, mark(), epoch.number))
                raise
            epoch.batches += 1
            has_grad, number = is_grad_enabled(), epoch.number
            log.add(
                ("batch", asked, mark(), number, samples, tokens, ready, is_own_thread, has_grad)
            )
            if has_grad or not log.passes:
                self.unused, self.has_new_batch = self.unused + 1, True
                if self.latest is not watched or epoch.batches == 1:
                    self.latest, self._latest_iterator = watched, weakref.ref(iterator)
            if not watched.is_described:
                self._describe(watched, iterator, batch)
            if is_own_thread and (self.unused > 1 or not has_grad):
                log.flush_if_due()  # a long validation is progress too
            if self._replays and watched.is_training and not watched.is_replayed:
                batch = self._hold(watched, iterator, (batch, samples, tokens))
            return batch

        return watched_next

    def _may_train(self, loader: Any, watched: Watched) -> bool:
        """Its workers start before any step shows it. The trial checks that this was right."""
        if watched.is_training:
            return True
        if not self._torch.is_grad_enabled():
            return False
        if type(loader.sampler).__name__.endswith("RandomSampler"):
            return True
        model = self.evaluated()
        if model is not None and not model.training and self._log.passes:
            return False
        return not self._log.passes or watched.origin == self._training_origin

    def _hold(self, watched: Watched, iterator: Any, counted: tuple[Any, int | None, Any]) -> Any:
        watched.holding_since = watched.holding_since or time.perf_counter()
        watched.held.append(counted)
        is_late = time.perf_counter() - watched.holding_since > _LONGEST_HOLDING_SECONDS
        if is_late or len(watched.held) == _HELD_BATCHES:
            watched.is_replayed = True
            if hasattr(iterator, "_shutdown_workers"):
                iterator._shutdown_workers()
            self._log.add(("replay", self._log.mark(), self._log.mark()))
        return _fresh(counted[0])

    def _describe(self, watched: Watched, iterator: Any, batch: Any) -> None:
        watched.is_described = True
        line, library = watched.origin
        first = first_array(batch)
        self._log.note(
            "loader",
            number=watched.number,
            line=line,
            library=library,
            used=watched.arguments,
            pins=bool(iterator._pin_memory),
            shape=None if first is None else list(first.shape),
            has_mask=watched.counter.has_mask,
            batches=_length(iterator),
        )


def _noting_sizes(next_index: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(next_index)
    def noted_next_index(iterator: Any) -> Any:
        try:
            index = next_index(iterator)
        except StopIteration:
            iterator._bench_is_ending = True
            raise
        try:
            sizes = iterator._bench_sizes
        except AttributeError:
            sizes = iterator._bench_sizes = deque()
            iterator._bench_is_ending = False
        is_batch = type(index) is list or (iterator._auto_collation and hasattr(index, "__len__"))
        sizes.append(len(index) if is_batch else None)
        return index

    return noted_next_index


def _ready_batches(iterator: Any) -> int | None:
    """Those that wait in its queue. None if it is emptying anyway, at an epoch's end."""
    try:
        ready: int = iterator._send_idx - iterator._rcvd_idx - iterator._tasks_outstanding
        ready += iterator._data_queue.qsize()
        return None if ready and iterator._bench_is_ending else ready
    except (AttributeError, NotImplementedError):  # another kind of iterator, or macOS
        return None


def _set_arguments(loader: Any, arguments: dict[str, Any]) -> None:
    """The loader's own __setattr__ refuses some of them."""
    values = vars(loader)
    values.update(arguments)
    if values["num_workers"]:
        values["prefetch_factor"] = values["prefetch_factor"] or 2
    else:
        values.update(prefetch_factor=None, persistent_workers=False, timeout=0)


def _making_library() -> str | None:
    """The package that calls DataLoader(), if the script does not do that itself."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("watched_init", "__init__", "wrapper", "_fn"):
        if is_users_file(frame.f_code.co_filename):
            return None
        frame = frame.f_back
    if is_users_file(frame.f_code.co_filename):
        return None
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _length(iterator: Any) -> int | None:
    try:
        return len(iterator)
    except TypeError:
        return None


def _replay(iterator: Any, epoch: Epoch) -> tuple[Any, int | None, Any]:
    """Epochs keep their length, since a schedule of learning rates may count on it."""
    if not hasattr(iterator, "_bench_length"):
        iterator._bench_length = _length(iterator)
    if iterator._bench_length is not None and epoch.batches >= iterator._bench_length:
        raise StopIteration
    held = epoch.watched.held
    batch, samples, tokens = held[epoch.batches % len(held)]
    return _fresh(batch), samples, tokens


def _fresh(batch: Any) -> Any:
    """New containers around the same tensors, since a step may take a batch apart."""
    if isinstance(batch, MutableMapping):
        copied = copy.copy(batch)
        for key, member in batch.items():
            copied[key] = _fresh(member)
        return copied
    if type(batch) in (list, tuple):
        return type(batch)(map(_fresh, batch))
    if hasattr(batch, "detach") and hasattr(batch, "shape"):
        return batch.detach()  # so that a reshaping in place leaves the held one alone
    return copy.copy(batch)
