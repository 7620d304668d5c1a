"""A user's own parts for a small training run, and hooks that watch or disturb it."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np

SIZES = {"train": 40, "val": 16, "test": 12}


def points(split, count=None):
    """The class is the largest of the first six values."""
    source = np.random.default_rng(list(SIZES).index(split))
    inputs = source.normal(size=(count or SIZES[split], 8)).astype("f")
    return inputs, inputs[:, :6].argmax(1)


class Points:
    def __init__(self, context):
        self.context = context
        self.inputs, self.labels = points(context.split, context.options.get(context.split))

    def __iter__(self):
        context = self.context
        order = np.arange(len(self.labels))
        if context.options.get("shuffle"):
            np.random.shuffle(order)
        if not context.options.get("undealt"):
            order = order[context.rank :: context.world_size]
        for start in range(0, len(order), context.batch_size):
            time.sleep(0.02 * (context.rank == context.options.get("slow_rank")))
            chosen = order[start : start + context.batch_size]
            yield self.inputs[chosen], self.labels[chosen]


def train_only(context):
    return Points(context) if context.split == "train" else None


def net(context):
    from torch import nn

    middle = nn.BatchNorm1d(16) if context.options.get("norm") else nn.Identity()
    dropout = nn.Dropout(context.options.get("dropout", 0))
    outputs = context.options.get("outputs", 6)
    return nn.Sequential(nn.Linear(8, 16), middle, nn.Tanh(), dropout, nn.Linear(16, outputs))


def restless(context):
    """Its forward pass changes a number, a parameter and a buffer, on which the next depends."""
    import torch

    class Restless(torch.nn.Linear):
        def __init__(self):
            super().__init__(8, 6)
            self.calls = 0
            self.register_buffer("mean", torch.zeros(8), persistent=False)

        def forward(self, inputs):
            self.calls += 1
            self.mean = 0.9 * self.mean + 0.1 * inputs.mean(0)
            self.bias.data.mul_(0.9)
            return super().forward(inputs - self.mean) / self.calls

    return Restless()


def pictures(context):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    count, side = context.options["count"], context.image_size
    samples = TensorDataset(torch.zeros(count, 3, side, side), torch.zeros(count, dtype=torch.long))
    return DataLoader(samples, context.batch_size, pin_memory=context.device != "cpu")


def ragged(context):
    sizes = [context.batch_size] * 10 + [21, 22]
    return [(np.zeros((size, 3, 32, 32), "f"), np.zeros(size, int)) for size in sizes]


class Graphs:
    """Notes how many CUDA graphs PyTorch has recorded, before the run and after it."""

    def __init__(self, context):
        self.path = context.folder / "graphs.txt"

    def before_run(self, run):
        from torch._inductor.cudagraph_trees import get_manager

        def count(nodes):
            return sum(1 + count(c for cs in node.children.values() for c in cs) for node in nodes)

        with self.path.open("a") as file:
            print(count(get_manager(0).get_roots()), file=file)

    after_run = before_run


def keras_net(context):
    import keras

    layers = keras.layers
    last = layers.Dense(
        6, name="b", kernel_regularizer=keras.regularizers.L2(context.options.get("l2", 0))
    )
    stack = [layers.Dense(16, "tanh", name="a"), layers.Dropout(0.3), last]
    return keras.Sequential([keras.Input((8,)), *stack], name="net")


def gluon_net(context):
    from mxnet.gluon import nn

    model = nn.Sequential()
    model.add(nn.Dense(16, "tanh", in_units=8), nn.Dropout(0.3), nn.Dense(6, in_units=16))
    return model


def halving(context):
    import torch

    return torch.optim.lr_scheduler.ExponentialLR(context.optimizer, 0.5)


def plateau(context):
    import torch

    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau
    return scheduler(context.optimizer, factor=0.5, patience=0, threshold=0.99)


def bypass(context):
    return lambda model, batch: (getattr(model, "module", model)(batch[0]), batch[1])


class Spy:
    """Writes down each moment, and stops the run after the step `stop`."""

    def __init__(self, context):
        self.context, self.seen = context, []
        for what in ("run", "epoch", "step", "eval"):
            for moment in (f"before_{what}", f"after_{what}"):
                setattr(self, moment, lambda run, moment=moment: self.note(moment, run))

    def note(self, moment, run):
        options = self.context.options
        rate = run.optimizer and run.optimizer.param_groups[0]["lr"]
        self.seen.append([moment, run.step, run.split, rate])
        time.sleep(options.get("sleep", {}).get(moment, 0))
        if moment == "after_step" and run.step == options.get("stop"):
            run.stop("enough")
        if moment == "after_run":
            (self.context.folder / "seen.json").write_text(json.dumps(self.seen))


class Misspelt:
    def __init__(self, context):
        pass

    def after_epochs(self, run):
        pass


class Strike:
    """Strikes one rank after the step `at`, unless the run went on from a checkpoint."""

    def __init__(self, context):
        self.options = context.options

    def before_run(self, run):
        self.is_armed = run.step == 0 and run.rank == self.options.get("rank", 0)

    def after_step(self, run):
        if self.is_armed and run.step == self.options.get("at"):
            Path("struck").touch()
            {"raise": fail, "hang": hang_here, "kill": die, "spoil": spoil}[self.options["how"]](
                run
            )


def fail(run):
    raise RuntimeError("struck")


def hang_here(run):
    time.sleep(600)


def die(run):
    os.kill(os.getpid(), signal.SIGKILL)


def spoil(run):
    next(run.model.parameters()).data.fill_(float("nan"))


class Gradients:
    """Saves the weights before each step, and the gradients that the optimiser is given."""

    def __init__(self, context):
        self.path, self.steps = context.folder / f"gradients-{context.rank}.pt", []

    def before_run(self, run):
        run.optimizer.register_step_pre_hook(lambda *_: self.note(run.model))

    def note(self, model):
        weights = {name: value.clone() for name, value in model.state_dict().items()}
        self.steps.append((weights, [weight.grad.clone() for weight in model.parameters()]))

    def after_run(self, run):
        import torch

        torch.save(self.steps, self.path)


class Counter:
    higher_is_better = False

    def __init__(self, context):
        self.reset()

    def reset(self):
        self.count = 0

    def update(self, outputs, targets):
        self.count += len(targets)

    def compute(self):
        return self.count
