"""The user's own model."""

from typing import Any

from bench.contract.code import load_function
from bench.workloads.job import Job


def build(job: Job) -> Any:
    model = job.config.model
    return load_function(model.factory)(job.context(job.timed_split, model.options))
