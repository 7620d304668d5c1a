"""Optimisers. On a GPU they are fused: fewer kernels, and fp16 loss scaling without a sync."""

from typing import Any

import torch
import torch._dynamo  # any optimiser would import it, and so a fork server does
from torch import nn, optim

from bench.workload.job import Job


def sgd(job: Job, model: nn.Module) -> optim.Optimizer:
    momentum = job.config.optimizer.momentum or 0.0
    optimizer = optim.SGD(model.parameters(), momentum=momentum, **_shared(job))
    # The fused form leaves these uninitialised if fp16's scaler skips its first step.
    if momentum and optimizer.defaults["fused"]:
        for weight in model.parameters():
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def adam(job: Job, model: nn.Module) -> optim.Optimizer:
    return optim.Adam(model.parameters(), **_shared(job))


def adamw(job: Job, model: nn.Module) -> optim.Optimizer:
    return optim.AdamW(model.parameters(), **_shared(job))


def _shared(job: Job) -> dict[str, Any]:
    settings = job.config.optimizer
    fused = True if job.device.kind == "cuda" else None
    return {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": fused}
