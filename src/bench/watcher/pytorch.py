"""Watches a script that trains with PyTorch: its backward passes, optimizer steps and loaders."""

from __future__ import annotations

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from . import determinism
from .counting import ModelFacts
from .data_loaders import DataLoaders
from .log import GpuMarks, Log
from .model_calls import ModelCalls
from .patching import is_users_file

# With so many backward passes on no new batch, the batches do not come from a DataLoader. L-BFGS
# takes up to 25 on one.
_MOST_PASSES_A_BATCH = 48
# A diagnosis lets so many backward passes go by, and then on a GPU looks for synchronising lines.
_WARM_PASSES, _SYNC_PASSES = 4, 8


class PyTorchWatcher:
    def __init__(self, torch: Any, log: Log, orders: dict[str, Any]) -> None:
        self._torch, self._log, self._orders = torch, log, orders
        self._facts = ModelFacts()
        self._loaders = DataLoaders(torch, log, orders, self._facts)
        self._calls = ModelCalls(torch, log, orders, self._facts)
        self._wrappers: list[tuple[Any, str, Any]] = []
        self._is_users_code: dict[Any, bool] = {}
        self._passes_without_batch = 0
        self._has_backward = self._on_gpu = False
        # Whether a backward pass needs only to be recorded.
        self._is_plain = False
        # The first weights of the optimizers that have stepped since the last backward pass.
        self._stepped: tuple[int, ...] = ()
        # Set once the script uses torch.compile.
        self._compiler_counts: Any = None
        self._graphs = 0
        self._syncs: Any = None
        # The sampler of the loop's stack, when it is to end, and the samples before it began.
        self._sampling: tuple[Any, float, int] | None = None

    def install(self) -> None:
        torch = self._torch
        backward = (torch.autograd, "backward", self._wrap_backward(torch.autograd.backward))
        self._wrappers = [backward, *self._loaders.wrappers()]
        for owner, name, wrapper in self._wrappers:
            setattr(owner, name, wrapper)
        torch.nn.Module.eval = self._wrap_eval(torch.nn.Module.eval)
        torch.nn.modules.module.register_module_module_registration_hook(self._on_new_layer)
        self._register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        self._optimizer_hook = self._register(self._on_optimizer_step)
        torch.compile = self._wrap_compile(torch.compile)

    def _on_new_layer(self, parent: Any, name: str, layer: Any) -> None:
        if isinstance(layer, self._torch.nn.Embedding):
            self._facts.has_embedding = True
        elif isinstance(layer, (self._torch.nn.RNNBase, self._torch.nn.MultiheadAttention)):
            self._facts.takes_time_first |= not layer.batch_first

    def _wrap_eval(self, set_eval: Callable[[Any], Any]) -> Callable[[Any], Any]:
        is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", bool)

        @functools.wraps(set_eval)
        def watched_eval(module: Any) -> Any:
            if not is_compiling() and self._log.passes:
                self._loaders.evaluated = weakref.ref(module)
                now = self._log.mark()
                self._log.add(("eval", now, now))
            return set_eval(module)

        return watched_eval

    def _wrap_compile(self, compile_: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compile_)
        def watched_compile(model: Any = None, **options: Any) -> Any:
            if model is None:  # as a decorator with options
                return functools.partial(watched_compile, **options)
            compiled = compile_(model, **options)
            if self._compiler_counts is None:
                self._keep_out_of_compiler()
            code = getattr(model, "__code__", None)
            if code and is_users_file(code.co_filename):
                return self._calls.watching(compiled)
            return compiled

        return watched_compile

    def _keep_out_of_compiler(self) -> None:
        """It would trace the wrappers that a compiled function reaches, and compile each call."""
        dynamo = self._torch._dynamo
        self._compiler_counts, self._is_plain = dynamo.utils.counters, False
        for owner, name, wrapper in self._wrappers:
            if name != "__init__" and getattr(owner, name) is wrapper:
                setattr(owner, name, dynamo.disable(wrapper))
        self._optimizer_hook.remove()
        self._register(dynamo.disable(self._on_optimizer_step))

    def _wrap_backward(self, backward: Callable[..., None]) -> Callable[..., None]:
        log, calls, loaders = self._log, self._calls, self._loaders

        @functools.wraps(backward)
        def watched_backward(*arguments: Any, **keywords: Any) -> None:
            if calls.is_in_backward or log.is_in_keras:
                return backward(*arguments, **keywords)
            calls.is_in_backward = True
            try:
                backward(*arguments, **keywords)
            finally:
                calls.is_in_backward = False
            if self._is_plain and loaders.unused == 1 and loaders.has_new_batch:
                # The usual step, on the one batch in hand, in as few calls as can be.
                loaders.unused, loaders.has_new_batch = 0, False
                self._stepped, self._passes_without_batch = (), 0
                log.passes += 1
                now = log.mark()
                log.add(("backward", now, now, 0))
                if now >= log.flush_at:
                    log.flush()
                return None
            self._has_backward = True
            return self._on_pass(arguments[0] if arguments else keywords["tensors"])

        return watched_backward

    def _on_pass(self, tensors: Any) -> None:
        log, loaders = self._log, self._loaders
        if self._on_gpu and self._torch.cuda.is_current_stream_capturing():
            return
        log.passes += 1
        if log.passes == 1:
            self._on_first_pass(tensors if hasattr(tensors, "device") else tensors[0])
        now = log.mark()
        if self._compiler_counts and self._compiler_counts["stats"]["unique_graphs"] > self._graphs:
            self._graphs = self._compiler_counts["stats"]["unique_graphs"]
            log.add(("compile", now, now))
        log.add(("backward", now, now, self._site()))
        self._stepped, loaders.has_new_batch = (), False
        if loaders.unused:
            loaders.unused -= 1
            self._passes_without_batch = 0
            loaders.note_training()
        elif self._calls.model is None and not self._calls.is_searching:
            self._passes_without_batch += 1
            if loaders.latest is None or self._passes_without_batch > _MOST_PASSES_A_BATCH:
                self._calls.search()
        needs_more = self._on_gpu or loaders.is_in_background or self._compiler_counts is not None
        self._is_plain = not needs_more and self._orders["stage"] == "all"
        if self._orders["stage"] != "all":
            self._run_stage(self._orders["stage"])
        log.flush_if_due()

    def _on_optimizer_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        log = self._log
        if log.is_in_keras or (self._on_gpu and self._torch.cuda.is_current_stream_capturing()):
            return
        weights = optimizer.param_groups[0]["params"] or optimizer.param_groups[-1]["params"]
        if weights and not self._has_backward:  # its gradients are from torch.autograd.grad
            self._on_pass(weights[0])
        # One optimizer may wrap another, or call its base class.
        if weights and id(weights[0]) not in self._stepped:
            self._stepped += (id(weights[0]),)
            now = log.mark()
            log.add(("optimizer", now, now))
        if self._loaders.is_in_background:
            log.at_step_edge()

    def _site(self) -> int:
        """Tells apart the backward passes of one step, by the two innermost lines of the user's."""
        frame: Any = sys._getframe(3)
        site, found, known = 0, 0, self._is_users_code
        while frame is not None and found < 2:
            file = frame.f_code.co_filename
            if (is_users := known.get(file)) is None:
                is_users = known[file] = is_users_file(file)
            if is_users:
                site, found = hash((site, frame.f_code.co_firstlineno, frame.f_lasti)), found + 1
            frame = frame.f_back
        return site

    def _on_first_pass(self, tensor: Any) -> None:
        torch, facts = self._torch, {"device": tensor.device.type, "rank": 0, "ranks": 1}
        if self._orders["determinism"]:
            determinism.set_flags(torch, self._orders["determinism"])
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            facts.update(
                rank=torch.distributed.get_rank(), ranks=torch.distributed.get_world_size()
            )
        if tensor.is_cuda:
            card = torch.cuda.get_device_properties(tensor.device)
            facts.update(gpu=card.name, gpu_uuid=str(getattr(card, "uuid", "")))
        self._log.note_first_step(**facts)
        if tensor.is_cuda and self._orders["stage"] != "loader":
            self._on_gpu = True
            self._log.use_gpu(GpuMarks(torch, tensor.device))

    def _run_stage(self, stage: str) -> None:
        """After each backward pass of a trial that times only a part of the script."""
        log, watched = self._log, self._loaders.latest
        if stage == "transforms" and self._on_gpu and not self._has_found_syncs():
            return
        if watched is None or self._calls.is_searching or self._calls.model is not None:
            if stage == "transforms":
                self._sample_loop()
                return
            log.note("skipped", reason="no_loader")
            log.stop()
        elif stage == "loader":
            self._run_loader_alone(watched.loader)
        elif stage == "transforms":
            from .transforms import split_time

            def count(batch: Any) -> int:
                return watched.counter.samples_ready_made(batch) or 1

            self._loaders.stop_workers()
            split = split_time(watched.loader, self._orders["seconds"], count, log.flush_if_due)
            log.note("time_split", **split)
            log.stop()

    def _sample_loop(self) -> None:
        from .stack_samples import StackSampler
        from .transforms import split_loop

        log, now = self._log, time.perf_counter()
        if self._sampling is None and log.passes >= _WARM_PASSES:
            sampler = StackSampler(lambda thread: thread == log.thread, counts_waits=True)
            sampler.start()
            self._sampling = sampler, now + self._orders["seconds"], self._calls.samples
        elif self._sampling and now >= self._sampling[1]:
            sampler, _, samples_before = self._sampling
            sampler.stop()
            log.note(
                "time_split", **split_loop(sampler.seconds, self._calls.samples - samples_before)
            )
            log.stop()

    def _has_found_syncs(self) -> bool:
        from .synchronizing import SyncLog

        if self._log.passes == _WARM_PASSES:
            self._syncs = SyncLog(self._torch)
            self._syncs.start()
        elif self._log.passes == _WARM_PASSES + _SYNC_PASSES:
            self._log.note("synchronizations", lines=self._syncs.stop(_SYNC_PASSES))
        return self._log.passes >= _WARM_PASSES + _SYNC_PASSES

    def _run_loader_alone(self, loader: Any) -> NoReturn:
        log = self._log
        self._loaders.stop_workers()
        loader._iterator = None
        log.thread = threading.get_ident()
        log.add(("replay", log.mark(), log.mark()))
        while True:
            before = log.passes
            for _ in self._torch.utils.data.DataLoader.__iter__(loader):
                log.passes += 1
                log.add(("backward", log.mark(), log.mark(), 0))
            if log.passes == before:
                log.note("skipped", reason="one_epoch")
                log.stop()
