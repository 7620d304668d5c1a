"""Real trials give exactly the metrics and series that the reference lists."""

import json
import re

import pytest

from accuracy import PACED
from gpu_support import paced_loader
from manual import names_under
from s3_server import BUCKET
from standin import ON_STANDIN
from support import QUICK, SMALL_DATA
from trainer import POINTS, hooks

ONCE = "sweep.rounds=1"
TOKEN_LOADER = """
import contextlib, itertools
from bench.plugins import Batch

def batches(job, split, epochs):
    return contextlib.nullcontext(itertools.repeat(Batch(None, samples=2, tokens=14)))
"""


def as_listed(name):
    name = re.sub(r"^(core|gpu)_\d+_", r"\1_N_", name.removeprefix("system/"))
    return re.sub(r"^best_.*", "best_SPLIT_METER", name)


def names_written(project):
    """The series of a training run are named by its meters, and so are not listed."""
    journals = project.path.glob("outputs/sweeps/*/trials/*/journal.jsonl")
    events = [json.loads(line) for path in journals for line in path.read_text().splitlines()]
    values = (event["values"] for event in events if event["event"] in ("metrics", "system"))
    return {as_listed(name) for names in values for name in names}


def of_gpu():
    series = {name for name in names_under("Metrics") if name.startswith("gpu_N")}
    return series | set(names_under("Of a GPU"))


def test_without_a_gpu(project, aws, s3):
    staged = [f"data_source.uri=s3://{BUCKET}/names", f"data_source.endpoint={s3}"]
    project.run(*QUICK, ONCE, "data_source=file,fastfile", *staged)
    aws.prices["ml.m5.large"] = 3.6
    project.run(*QUICK, ONCE, *ON_STANDIN, "sagemaker.instance_type=ml.m5.large")

    small = [*SMALL_DATA, "loader=fast-cpu", "image_size=32", "task=load", "sweep.check=false"]
    project.run(*small, ONCE, "stage=loader", "measure.seconds=1.5", "cost.usd_per_hour=1")
    project.run("check", *small)
    project.run(*small, ONCE, "loader.jpeg_index=prebuilt", "measure.steps=2")

    (project.path / "tokens.py").write_text(TOKEN_LOADER)
    own = ["loader.impl.entry=tokens:batches", "task=load", "measure.steps=3"]
    (trial,) = project.json(*SMALL_DATA, ONCE, *own)["trials"]
    assert (trial["metrics"]["samples"], trial["metrics"]["tokens"]) == (6, 42)

    training = [*POINTS, ONCE, "measure.epochs=2", "checkpoint.enabled=true"]
    training.append("+loader.options.test=32")  # latencies need several full batches
    project.run(*training, *hooks("Spy"), "eval.target=0.01", "device.count=2")
    (weights,) = project.path.glob("outputs/sweeps/*/trials/0000/checkpoints/final.pt")
    project.run(*training, f"weights.path={weights}")
    last_sweep = max(project.path.glob("outputs/sweeps/*"))
    (last_sweep / "trials/0000/journal.jsonl").write_text("")
    project.run("resume")
    project.run(*training, f"weights.path={weights}", "measure.epochs=1")

    of_script = set(names_under("Of a script"))  # test_script_styles has those
    of_text = {"padding_fraction"}  # test_text has it
    assert names_written(project) == set(names_under("Metrics")) - of_gpu() - of_script - of_text


@pytest.mark.simulated
def test_of_a_gpu(project):
    model = ["device=cuda", "model=custom", f"model.factory='{PACED}:gpu_model'"]
    timing = ["+model.options.kernel_ms=5", "measure.seconds=2.5", "stage=step", ONCE]
    project.run(*paced_loader(), *model, *timing)
    written = names_written(project)
    assert of_gpu() <= written <= set(names_under("Metrics"))
