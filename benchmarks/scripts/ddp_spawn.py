"""DDP, bound by its step: 2 ranks × 10 samples / 40 ms = 500 samples/s."""

import argparse
import os
import socket

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import truth
from pace import Pace
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

pace = Pace(0.004)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main_worker(rank, world_size, epochs):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", rank=rank, world_size=world_size)

    dataset = TensorDataset(torch.randn(946, 20), torch.randn(946, 1))
    sampler = DistributedSampler(dataset, world_size, rank)
    loader = DataLoader(dataset, batch_size=10, sampler=sampler)
    model = DistributedDataParallel(nn.Linear(20, 1))
    optimizer = torch.optim.Adam(model.parameters())

    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(1)
        for inputs, targets in loader:
            loss = nn.functional.mse_loss(model(inputs), targets)
            pace.wait(len(inputs))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
            truth.step(len(inputs))
        truth.pause()
        pace.restart()
        dist.all_reduce(total)
        if rank == 0:
            print(f"epoch {epoch}: loss {total.item() / len(loader) / world_size:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=17)
    args = parser.parse_args()
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    mp.spawn(main_worker, args=(2, args.epochs), nprocs=2)
