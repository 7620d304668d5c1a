"""One training or inference step in PyTorch."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
import torch
from torch import Tensor, nn

from bench.core.code import load_function
from bench.core.errors import CannotRunError, WorkloadError
from bench.core.groups import DeterminismConfig
from bench.frameworks.pytorch.checkpoint_io import TorchCheckpointIO
from bench.frameworks.pytorch.gpu import CudaClock
from bench.frameworks.pytorch.handover import borrowed
from bench.frameworks.pytorch.ranks import Replica
from bench.host.cores import whole_cores
from bench.workload.batches import Batch, map_arrays
from bench.workload.checkpoint_io import CheckpointIO
from bench.workload.custom_parts import forward_of, loss_of, step_of
from bench.workload.job import Job
from bench.workload.stepper import ModelStepper, Result, Span, expect

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
# More steps than can wait to be recorded.
_LOSS_SLOTS = 16384


class TorchStepper(ModelStepper):
    copies_apart = True

    def __init__(self, job: Job) -> None:
        super().__init__()
        config = job.config
        _configure(config.determinism)
        self._device = torch.device(job.device.target)
        on_gpu = self._device.type == "cuda"
        if on_gpu and config.precision == "bf16" and not torch.cuda.is_bf16_supported(False):
            raise CannotRunError(f"{torch.cuda.get_device_name()} has no bf16. Use precision=fp16.")
        if config.cuda_graphs and not on_gpu:
            raise CannotRunError("cuda_graphs=true needs a GPU. Use device=cuda, or compile=true.")
        self._job, self._training = job, config.task == "train"
        self._channels_last = config.channels_last and not config.is_text
        self._dtype = _AUTOCAST.get(config.precision)
        self._loss_slots = None
        if on_gpu:
            self.clock = CudaClock()
            self._loss_slots = itertools.cycle(torch.empty(_LOSS_SLOTS, pin_memory=True).unbind())
        self.model = self._build_model(job)
        self._replica = None
        if self._training and job.peers.size > 1:
            self._replica = Replica(job, self.model, self.clock)
            self.model = self._replica.model
        stepped = self._replica.wrapped if self._replica else self.model
        self._stepped: Any = stepped
        if config.compiles:
            mode = "reduce-overhead" if config.cuda_graphs else None
            self._stepped = torch.compile(stepped, mode=mode)
        self._forward = forward_of(job, self.model)
        self._loss = loss_of(job, self.model, _token_loss if config.is_text else _cross_entropy)
        self._scaler = torch.GradScaler(self._device.type, enabled=config.precision == "fp16")
        if self._training:
            self.optimizer = load_function(config.entry(config.optimizer))(job, self.model)
            expect("optimizer", self.optimizer, torch.optim.Optimizer, "a torch.optim.Optimizer")
            self._rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        self._accumulate, self._accumulated = config.accumulate, 0
        self._clip_norm = config.optimizer.clip_norm
        self._own_step = step_of(job, self._stepped, self.optimizer) if self._training else None
        if self._own_step or (self._training and self._accumulate > 1):
            self.optimizer.register_step_post_hook(self._count_optimizer_step)

    def _count_optimizer_step(self, *_: Any) -> None:
        self.optimizer_steps += 1

    def _build_model(self, job: Job) -> nn.Module:
        model: nn.Module = load_function(job.config.entry(job.config.model))(job)
        expect("model", model, nn.Module, "a torch.nn.Module")
        model.to(self._device).train(self._training)
        if self._channels_last:
            # Module.to would refuse the whole model for one 5-dimensional weight.
            for weight in model.parameters():
                if weight.dim() == 4:
                    weight.data = weight.data.to(memory_format=torch.channels_last)
        return model

    def step(self, batch: Batch) -> SupportsFloat | None:
        if not self._training:
            self._infer(batch)
            return None
        if self._own_step:
            outputs, targets, loss = None, None, self._own_step(self._to_device(batch))
        else:
            outputs, targets, loss = self._train(batch)
        plain: Tensor = loss.detach() if not loss.dim() else loss.detach()[0]
        if self.keeps_results:
            self.last = map_arrays(_detached, Result(outputs, targets, plain.float()))
        if self._loss_slots is None:
            return plain
        # Copied in the stream's own time, so that reading it later never stalls the GPU.
        return next(self._loss_slots).copy_(plain, non_blocking=True)

    def _train(self, batch: Batch) -> Result:
        self._accumulated = (self._accumulated + 1) % self._accumulate
        if self._accumulated:
            # Ranks exchange their gradients only before the optimiser's step.
            with self._replica.wrapped.no_sync() if self._replica else contextlib.nullcontext():
                return self._find_gradients(batch)
        result = self._find_gradients(batch)
        if self._clip_norm:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self._clip_norm)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return result

    def drop_gradients(self) -> None:
        if self._accumulated:
            self._accumulated = 0
            self.optimizer.zero_grad()

    def rehearse(self, batch: Batch) -> None:
        with _restoring(self.model), contextlib.ExitStack() as stack:
            if self._job.config.compiles:
                # Else this would get a graph for any size, and full batches would use that too.
                stack.enter_context(torch._dynamo.config.patch(automatic_dynamic_shapes=False))
            if self._training:
                stack.callback(self.optimizer.zero_grad)
                self._find_gradients(batch)
            else:
                self._infer(batch)

    def _infer(self, batch: Batch) -> None:
        content = self._to_device(batch)
        with torch.inference_mode(), self._autocast():
            self._stepped_forward(content)

    def _find_gradients(self, batch: Batch) -> Result:
        content = self._to_device(batch)
        with self._autocast():
            outputs, targets = self._stepped_forward(content)
            loss = self._loss(outputs, targets)
        # DDP takes the mean over ranks, which is that over samples only if they have as many.
        weight = self._job.peers.weight / self._accumulate
        self._scaler.scale(loss if weight == 1 else loss * weight).backward()
        return Result(outputs, targets, loss)

    def _stepped_forward(self, content: Any) -> tuple[Any, Any]:
        if not self._job.config.cuda_graphs:
            return self._forward(self._stepped, content)
        torch.compiler.cudagraph_mark_step_begin()
        result = self._forward(self._stepped, content)
        if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
            self._job.report.warn(
                "graphs_skipped",
                "PyTorch ran some or all of the model without CUDA graphs, so this is not their "
                "speed. The trial's log says why, after 'skipping cudagraphs'.",
            )
        return result

    def placed(self, batch: Batch) -> Batch:
        return replace(batch, data=self._to_device(batch))

    @contextlib.contextmanager
    def profiling(self, stem: Path) -> Iterator[Span]:
        kinds = torch.profiler.ProfilerActivity
        watched = [kinds.CPU]
        if self._device.type == "cuda":
            watched.append(kinds.CUDA)
        with torch.profiler.profile(activities=watched) as profiler:
            yield torch.profiler.record_function
        profiler.export_chrome_trace(f"{stem}.json")

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        if self._replica:
            self._replica.share_buffers()
        # The user may have left some layers frozen.
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes:
                module.training = mode

    def evaluate(self, batch: Batch) -> Result:
        with self._autocast():
            outputs, targets = self._forward(self.model, self._to_device(batch))
            loss = self._loss(outputs, targets)
        return Result(outputs, targets, float(loss))

    def learning_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def scale_learning_rate(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=False):
            group["lr"] = rate * factor

    def checkpoint_io(self) -> CheckpointIO:
        return TorchCheckpointIO(self.model, self.optimizer, self._scaler)

    def seconds_alone(self) -> float | None:
        return self._replica.seconds_alone() if self._replica else None

    def digest(self) -> str | None:
        if not self._training:
            return None
        # Buffers are each rank's own between steps.
        if (
            self._replica
            and len(set(self._job.peers.gather(_hash(self.model.named_parameters())))) > 1
        ):
            raise WorkloadError(
                "The ranks' weights differ, so their gradients were not exchanged. The forward "
                "pass must call the model that it is given, and not its `module`."
            )
        return _hash(self.model.state_dict().items())

    def _autocast(self) -> Any:
        return torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None)

    def _to_device(self, batch: Batch) -> Any:
        if not batch.is_pair:
            return map_arrays(self._moved_if_numbers, batch.content)
        inputs, labels = map(self._moved, batch.content)
        if self._job.is_turned(inputs.shape):
            inputs = inputs.permute(0, 3, 1, 2)
        if self._channels_last and inputs.dim() == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        elif inputs.dim() == 4:
            inputs = inputs.contiguous()
        return inputs, labels if labels.is_floating_point() else labels.long()

    def _moved_if_numbers(self, values: Any) -> Any:
        is_text = isinstance(values, np.ndarray) and values.dtype.kind in "OSU"
        return values if is_text else self._moved(values)

    def _moved(self, values: Any) -> Tensor:
        # A copy from the GPU that does not block could be read before it has arrived.
        moved = borrowed(values).to(self._device, non_blocking=self._device.type == "cuda")
        return moved.float() if moved.dtype == torch.float64 else moved  # NumPy's default


def _hash(tensors: Iterable[tuple[str, Any]]) -> str:
    digest = hashlib.sha256()
    for name, value in tensors:
        if isinstance(value, Tensor):
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    """The classes are the last axis, also where each sample is a sequence."""
    if scores.dim() > 2 and scores.shape[:-1] == labels.shape:
        scores, labels = scores.flatten(0, -2), labels.flatten()
    return nn.functional.cross_entropy(
        scores, labels if labels.is_floating_point() else labels.long()
    )


def _token_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The mean would be NaN for a batch with no token to predict."""
    total = nn.functional.cross_entropy(scores.flatten(0, -2), labels.flatten(), reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


def _detached(values: Any) -> Any:
    return values.detach() if isinstance(values, Tensor) else values


@contextlib.contextmanager
def _restoring(model: nn.Module) -> Iterator[None]:
    """Undo what forward passes do to a model, such as to batch norm's running means."""
    tables = [table for module in model.modules() for table in (vars(module), module._buffers)]
    entries = [dict(table) for table in tables]
    tensors = [*model.parameters(), *model.buffers()]
    values = [tensor.detach().to("cpu", copy=True) for tensor in tensors]
    try:
        yield
    finally:
        for table, saved in zip(tables, entries, strict=True):
            table.update(saved)
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data.copy_(value)


def _configure(determinism: DeterminismConfig) -> None:
    torch.backends.cudnn.deterministic = determinism.cudnn
    torch.backends.cudnn.benchmark = not determinism.cudnn
    if determinism.algorithms:
        torch.use_deterministic_algorithms(True)
        fills = determinism.fill_memory is not False
        setattr(torch.utils.deterministic, "fill_uninitialized_memory", fills)  # noqa: B010
    # PyTorch counts the host's cores, not a container's share of them.
    torch.set_num_threads(min(torch.get_num_threads(), whole_cores()))
