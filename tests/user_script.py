"""A training script that prints what it finds, and misbehaves on request."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--fault", default="")
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--data")
parser.add_argument("--checkpoints", type=Path)
parser.add_argument("--slow-ms", type=float, default=0)
parser.add_argument("--steps", type=int, default=10**6)
args = parser.parse_args()

if args.fault == "crash":
    raise ValueError("no split named trian")
if args.fault == "package":
    import no_such_package  # noqa: F401
if args.fault == "hang":
    time.sleep(1000)
if args.fault == "no-step":
    sys.exit(0)
if args.fault == "usage":
    parser.error("--data is needed")

import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

torch.set_num_threads(1)


def tell(**facts):
    print("told:", json.dumps(facts))


class Samples:
    def __init__(self, count):
        self.count = count
        self.files = sorted(Path(args.data).rglob("*.txt")) if args.data else []

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        if self.files:
            self.files[number % len(self.files)].read_text()
        time.sleep(args.slow_ms / 1000)
        return torch.full((4,), float(number))


def arguments_of(loader):
    return [loader.num_workers, loader.prefetch_factor, loader.persistent_workers]


def main():
    if args.fault == "own-seed":
        torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    train = DataLoader(Samples(400), args.batch_size, num_workers=args.workers)
    validation = DataLoader(Samples(8), 8)
    if args.checkpoints:
        tell(found=sorted(path.name for path in args.checkpoints.iterdir()))
        (args.checkpoints / "old.pt").unlink()
        torch.save(model.state_dict(), args.checkpoints / "best.pt")
        torch.save(model.state_dict(), args.checkpoints / "new.pt")
    step = 0
    while True:
        for inputs in train:
            time.sleep(0.003)
            model(inputs).sum().backward()
            step += 1
            if step == 3:
                with torch.no_grad():
                    list(validation)
                tell(
                    pid=os.getpid(),
                    python=sys.executable,
                    weight=model.weight[0, 0].item(),
                    train=arguments_of(train),
                    validation=arguments_of(validation),
                    strict=torch.are_deterministic_algorithms_enabled(),
                )
            if step == 30 and args.fault == "late-crash":
                torch.ones(2) @ torch.ones(3)
            if step == 60 and args.fault == "late-hang":
                time.sleep(1000)
            if step == args.steps:
                return


if __name__ == "__main__":
    try:
        main()
    finally:
        tell(cleaned_up=True)
