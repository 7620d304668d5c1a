"""The flags that name steps for a diagnosis to predict for."""

import argparse
import math
from typing import Any

from bench.analysis.diagnosis import PUBLISHED, step_of
from bench.core.errors import InputError
from bench.sweep.control.obtain import obtain
from bench.sweep.store.runs import SHORT_ID


def add_what_if(parser: argparse.ArgumentParser) -> None:
    meaning = "predict what it takes to feed a step of this length, with batch_size samples"
    parser.add_argument(
        "--step-ms", type=float, action="append", default=[], metavar="MS", help=meaning
    )
    meaning = f"the same for the step of a run, or for a published one: {', '.join(PUBLISHED)}"
    parser.add_argument("--step-of", action="append", default=[], metavar="ID", help=meaning)


def steps_asked(options: argparse.Namespace) -> list[dict[str, Any]]:
    """A step without a `batch_size` has that of the diagnosis."""
    for ms in options.step_ms:
        if not 0.001 <= ms < math.inf:
            raise InputError(f"--step-ms {ms:g} is no length of a step. Give 0.001 or more.")
    given = [{"name": "--step-ms", "step_ms": ms} for ms in options.step_ms]
    uri = options.tracking_uri
    return given + [PUBLISHED.get(name.lower()) or _of_run(name, uri) for name in options.step_of]


def _of_run(identifier: str, uri: str | None) -> dict[str, Any]:
    found = obtain(identifier, uri)
    result = found.read()
    if (step := step_of(result)) is None:
        raise InputError(
            f"--step-of {identifier} has no one step: it took none, or has several cells. Give the "
            f"ID of a trial that trained, or one of {', '.join(PUBLISHED)}."
        )
    is_real = not any(t.spec.config.emulates_device or t.on_simulated_gpu for t in result.trials)
    emulated = "" if is_real else " (emulated)"
    return {
        "name": f"run {found.id[:SHORT_ID]}{emulated}",
        "step_ms": step[0],
        "batch_size": step[1],
    }
