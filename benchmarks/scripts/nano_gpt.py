"""A language model, bound by its step: 6 sequences / 30 ms = 200 samples/s."""

import argparse
import math
import time

import numpy as np
import torch
import truth
from pace import Pace
from torch import nn
from torch.nn import functional as F

pace = Pace(0.005)

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=260, help="iterations, each of 4 batches")
max_iters = parser.parse_args().steps
batch_size = 6
block_size = 16
vocab_size = 65
gradient_accumulation_steps = 4
eval_interval = 15
eval_iters = 5
torch.set_num_threads(1)

corpus = np.random.default_rng(0).integers(vocab_size, size=20_000, dtype=np.uint16)
splits = {"train": corpus[:18_000], "val": corpus[18_000:]}


def get_batch(split):
    data = splits[split]
    starts = torch.randint(len(data) - block_size, (batch_size,)).tolist()
    rows = np.stack([data[start : start + block_size + 1] for start in starts]).astype(np.int64)
    return torch.from_numpy(rows[:, :-1].copy()), torch.from_numpy(rows[:, 1:].copy())


class GPT(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.wte = nn.Embedding(vocab_size, width)
        self.wpe = nn.Embedding(block_size, width)
        self.attention = nn.Linear(width, 3 * width)
        self.lm_head = nn.Linear(width, vocab_size)

    def forward(self, idx, targets):
        x = self.wte(idx) + self.wpe(torch.arange(idx.size(1)))
        x = x + F.scaled_dot_product_attention(*self.attention(x).chunk(3, -1), is_causal=True)
        logits = self.lm_head(x)
        return logits, F.cross_entropy(logits.view(-1, vocab_size), targets.view(-1))


@torch.no_grad()
def estimate_loss():
    model.eval()
    losses = dict.fromkeys(splits, 0.0)
    for split in splits:
        for _ in range(eval_iters):
            time.sleep(0.02)
            losses[split] += model(*get_batch(split))[1].item() / eval_iters
    model.train()
    return losses


raw_model = GPT()
optimizer = torch.optim.AdamW(raw_model.parameters())
model = torch.compile(raw_model, backend="aot_eager")

X, Y = get_batch("train")
for iter_num in range(max_iters):
    for group in optimizer.param_groups:
        group["lr"] = 5e-4 * (1 + math.cos(math.pi * iter_num / max_iters))
    if iter_num % eval_interval == 0:
        truth.pause()
        pace.restart()
        print(f"step {iter_num}: {estimate_loss()}")
        if iter_num > 0:
            torch.save({"model": raw_model.state_dict(), "iter_num": iter_num}, "ckpt.pt")
    for _ in range(gradient_accumulation_steps):
        logits, loss = model(X, Y)
        pace.wait(len(X))
        truth.step(len(X), X.numel())
        X, Y = get_batch("train")
        (loss / gradient_accumulation_steps).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
