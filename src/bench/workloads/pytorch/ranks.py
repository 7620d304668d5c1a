"""Starting a trial's ranks with torchrun, and how they reach each other."""

import datetime
import os
import socket
from typing import Any, TypeVar

import torch
from torch import distributed

from bench.contract.config import TrialConfig
from bench.contract.errors import CannotRunError
from bench.host.gpus import why_no_gpu
from bench.workloads.peers import Peers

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
