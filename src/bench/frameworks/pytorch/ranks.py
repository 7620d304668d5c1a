"""A trial's ranks: starting them with torchrun, how they communicate, and each one's model."""

import collections
import datetime
import os
import socket
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.host.gpus import why_no_gpu
from bench.measure.clock import Clock
from bench.workload.job import Job, Peers

T = TypeVar("T")

# A hang is for bench's own timeout to find, which can say where it is.
_PATIENCE = datetime.timedelta(days=7)


def torchrun(config: TrialConfig, arguments: list[str]) -> dict[int, int]:
    """Run a module for each of this host's devices. Return the exit codes that were not 0."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    _check_gpus(config)
    parallel = config.parallel
    host, _, port = (parallel.rendezvous or f"127.0.0.1:{_free_port()}").rpartition(":")
    if host.startswith("127."):
        # Gloo would look the machine's name up, which need not lead anywhere.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])
    options = {
        "nnodes": parallel.hosts,
        "node-rank": parallel.host_index,
        "nproc-per-node": config.device.count,
        "master-addr": host,
        "master-port": port,
        "local-addr": host if not parallel.host_index else socket.gethostname(),
        "monitor-interval": 0.5,
        "rdzv-conf": f"timeout={_PATIENCE.total_seconds():.0f}",
    }
    try:
        run.run(run.parse_args([*(f"--{k}={v}" for k, v in options.items()), *arguments]))
    except ChildFailedError as error:
        return {rank: failure.exitcode for rank, failure in error.failures.items()}
    return {}


def _check_gpus(config: TrialConfig) -> None:
    if config.device.index is None or why_no_gpu():
        return
    wanted, found = config.device.index + config.device.count, torch.cuda.device_count()
    if 0 < found < wanted:
        raise CannotRunError(
            f"device.count={config.device.count} from device.index={config.device.index} needs "
            f"{wanted} GPUs, and {found} can be seen here. Lower it, or use device=cpu."
        )


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class TorchPeers(Peers):
    def __init__(self, on_gpu: bool) -> None:
        distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=_PATIENCE)
        # Apart from the gradients, and never waiting for a GPU.
        self._group: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        distributed.all_gather_object(values, value, self._group)
        return values

    def share(self, value: T) -> T:
        holder = [value]
        distributed.broadcast_object_list(holder, 0, self._group, torch.device("cpu"))
        return holder[0]

    def add_up(self, *numbers: int) -> list[int]:
        sums = torch.tensor(numbers)
        distributed.all_reduce(sums, group=self._group)
        return sums.tolist()


class Replica:
    def __init__(self, job: Job, model: nn.Module, clock: Clock) -> None:
        settings, on_gpu = job.config.parallel, job.device.kind == "cuda"
        if settings.sync_batch_norm:
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model) if on_gpu else _joint(model)
        self.model, self._clock = model, clock
        self.wrapped = DistributedDataParallel(
            model,
            device_ids=[job.gpu_index] if on_gpu else None,
            find_unused_parameters=settings.find_unused,
        )
        # All ranks' steps last as long. What tells them apart is how soon their gradients are
        # ready, and the first layer's come last.
        self._began: Any = None
        self._spans: collections.deque[tuple[Any, Any]] = collections.deque()
        self._seconds = 0.0
        model.register_forward_pre_hook(torch.compiler.disable(self._begin))
        first = next(weight for weight in model.parameters() if weight.requires_grad)
        first.register_post_accumulate_grad_hook(self._end)

    def _begin(self, module: nn.Module, inputs: Any) -> None:
        if module.training and self._began is None:
            self._began = self._clock.mark()

    def _end(self, weight: Tensor) -> None:
        if self._began is not None:
            self._spans.append((self._began, self._clock.mark()))
            self._began = None
            self.seconds_alone()

    def seconds_alone(self) -> float:
        while self._spans and self._clock.ready(self._spans[0][1]):
            self._seconds += self._clock.seconds(*self._spans.popleft())
        return self._seconds

    def share_buffers(self) -> None:
        """As DDP does before each step, so that all ranks evaluate one model."""
        for buffer in self.model.buffers():
            distributed.broadcast(buffer, 0)


def _joint(model: nn.Module) -> nn.Module:
    """PyTorch's SyncBatchNorm runs only on GPUs."""
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            vars(module)["forward"] = _JointNorm(module)
    return model


class _JointNorm:
    def __init__(self, norm: Any) -> None:
        self._norm, self._alone = norm, norm.forward

    def __call__(self, inputs: Tensor) -> Any:
        norm = self._norm
        if not norm.training:
            return self._alone(inputs)
        channels, wide = inputs.shape[1], inputs.double()
        others = [axis for axis in range(inputs.dim()) if axis != 1]
        own = [
            wide.sum(others),
            wide.square().sum(others),
            wide.new_tensor([wide.numel() / channels]),
        ]
        total, squares, count = all_reduce(torch.cat(own)).split([channels, channels, 1])
        mean = total / count
        variance = squares / count - mean.square()
        if norm.track_running_stats:
            with torch.no_grad():
                norm.num_batches_tracked += 1
                share = norm.momentum or 1 / float(norm.num_batches_tracked)
                norm.running_mean.lerp_(mean.float(), share)
                norm.running_var.lerp_((variance * count / (count - 1)).float(), share)
        scale, shift = (variance + norm.eps).rsqrt(), 0.0
        if norm.affine:
            scale, shift = scale * norm.weight, norm.bias
        shape = [-1] + [1] * (inputs.dim() - 2)
        return (wide * scale.view(shape) + (shift - mean * scale).view(shape)).to(inputs.dtype)
