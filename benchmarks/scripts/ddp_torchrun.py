"""DDP, bound by its step: 2 ranks × 16 samples / 40 ms = 800 samples/s."""

import argparse

import torch
import torch.distributed as dist
import truth
from pace import Pace
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

pace = Pace(0.0025)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=18)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo")

    dataset = TensorDataset(torch.randn(1394, 20), torch.randint(4, (1394,)))
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=16, sampler=sampler, num_workers=1)
    model = DistributedDataParallel(nn.Linear(20, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for source, targets in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(source), targets)
            pace.wait(len(source))
            loss.backward()
            optimizer.step()
            truth.step(len(source))
        truth.pause()
        pace.restart()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")
            torch.save(model.module.state_dict(), "snapshot.pt")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
