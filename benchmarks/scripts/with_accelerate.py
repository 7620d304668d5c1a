"""Accelerate, bound by its step: 12 samples / 30 ms = 400 samples/s."""

import argparse
import time

import torch
import truth
from accelerate import Accelerator
from pace import Pace
from torch import nn
from torch.utils.data import DataLoader

pace = Pace(0.0025)


def rows(count):
    return [{"features": torch.randn(20), "target": torch.randn(1)} for _ in range(count)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    torch.set_num_threads(1)

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    train_loader = DataLoader(rows(559), batch_size=12, shuffle=True)
    eval_loader = DataLoader(rows(100), batch_size=24)
    model, optimizer, scheduler, train_loader, eval_loader = accelerator.prepare(
        model, optimizer, scheduler, train_loader, eval_loader
    )

    for epoch in range(args.epochs):
        model.train()
        for batch in train_loader:
            with accelerator.accumulate(model):
                loss = nn.functional.mse_loss(model(batch["features"]), batch["target"])
                pace.wait(len(batch["target"]))
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            truth.step(len(batch["target"]))
        truth.pause()
        pace.restart()

        model.eval()
        errors = []
        for batch in eval_loader:
            time.sleep(0.04)
            with torch.no_grad():
                error = model(batch["features"]) - batch["target"]
            errors.append(accelerator.gather_for_metrics(error))
        accelerator.print(f"epoch {epoch}: error {torch.cat(errors).abs().mean():.3f}")
        accelerator.save_state("state")
    accelerator.end_training()


if __name__ == "__main__":
    main()
