"""Runs a function of this file in MXNet's own environment, on a copy of a job."""

import dataclasses
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np

from bench.workload.batches import counted


def call(job, function, *arguments):
    """The function returns a list of arrays."""
    from bench.executors.local.environments import python_for, worker_path

    job.dataset.write(job.scratch / "index.json")
    order = [function.__name__, arguments, dataclasses.asdict(job.config), job.workers]
    subprocess.run(
        [python_for(job.config, print), __file__, job.scratch, json.dumps(order)],
        env=os.environ | {"PYTHONPATH": worker_path()},
        check=True,
    )
    with np.load(job.scratch / "result.npz") as result:
        return list(result.values())


def loaded(job, epochs, count):
    from bench.vision.loaders.gluon import batches

    with batches(job, job.timed_split, epochs) as stream:
        held = list(itertools.islice(stream, count))
    return [x if isinstance(x, np.ndarray) else x.asnumpy() for batch in held for x in batch]


def sizes(job, names):
    import mxnet as mx

    from bench.vision.models import gluon

    counts = []
    for model in (getattr(gluon, name)(job) for name in names):
        model.initialize(mx.init.Zero(), force_reinit=True)
        model.infer_shape(mx.nd.zeros((1, 3, job.config.image_size, job.config.image_size)))
        trained = [p for p in model.collect_params().values() if p.grad_req != "null"]
        counts.append(sum(np.prod(weight.shape) for weight in trained))
    return counts


def first_losses(job, path):
    """Of two steps, from the weights and on the batch in the file."""
    import mxnet as mx

    from bench.frameworks.mxnet.stepper import GluonStepper

    stepper = GluonStepper(job)
    with np.load(path) as given:
        images, labels, *weights = given.values()
    own = [p for p in stepper.model.collect_params().values() if p.grad_req != "null"]
    for weight, values in zip(own, weights, strict=True):
        weight.set_data(mx.nd.array(values))
    return [stepper.step(counted((images, labels))) for _ in range(2)]


def digests_around_a_rehearsal(job):
    from bench.frameworks.mxnet.stepper import GluonStepper

    stepper, images = GluonStepper(job), np.random.default_rng(0).normal(size=(6, 3, 32, 32))
    stepper.step(counted((images, np.arange(6) % 3)))
    before = stepper.digest()
    stepper.rehearse(counted((images[:2], np.arange(2))))
    return [before, stepper.digest()]


if __name__ == "__main__":
    from bench.core.config import TrialConfig
    from bench.core.settings import from_dict
    from bench.data.index import DatasetIndex
    from bench.data.sources.source import Source
    from bench.workload.job import Device, Job

    scratch, (name, given, settings, workers) = Path(sys.argv[1]), json.loads(sys.argv[2])
    config, index = from_dict(TrialConfig, settings), DatasetIndex.read(scratch / "index.json")
    copy = Job(
        config, index, Device("cpu"), workers, config.seed, Source(index.root), scratch, Mock()
    )
    np.savez(scratch / "result.npz", *globals()[name](copy, *given))
