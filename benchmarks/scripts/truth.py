"""A script's own record of its steps, kept only if SCRIPT_TRUTH names a file, or is - for stdout.

Each process adds one line at exit. Import this after torch, so that it counts optimizer steps.
"""

import atexit
import json
import os
import sys
import time
from pathlib import Path

TARGET = os.environ.get("SCRIPT_TRUTH")
stretches = [[]]
optimizer_steps = []


def step(samples, tokens=None):
    if TARGET:
        stretches[-1].append((time.perf_counter(), samples, tokens))


def pause():
    """Training is interrupted here, by validation, a checkpoint or a new epoch."""
    if stretches[-1]:
        stretches.append([])


def write():
    if not stretches[0]:
        return
    record = {"stretches": stretches, "optimizer_steps": len(optimizer_steps) or None}
    line = f"\ntruth: {json.dumps(record)}\n"
    if TARGET == "-":
        print(line, flush=True)
    else:
        with Path(TARGET).open("ab", buffering=0) as file:
            file.write(line.encode())


if TARGET:
    atexit.register(write)
    if "torch" in sys.modules:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        register_optimizer_step_post_hook(lambda *_: optimizer_steps.append(1))
