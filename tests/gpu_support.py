"""Trials on a GPU, real or simulated."""

import pytest

import accuracy
from bench.measure.reporter import Reporter

SMALL_MODEL = ["device=cuda", "model=small-cnn", "image_size=32", "batch_size=8"]
COUNTERS = ("launches", "synchronizations", "pageable_copies", "tunings")


def any_gpu(test):
    """For a test that needs no computed values, and no control over the card."""
    return pytest.mark.gpu(pytest.mark.simulated(test))


def paced_loader(**options):
    return ["dataset=none", *accuracy.loader("Serial", **options)]


def count_in_windows(machine, monkeypatch):
    """What the simulated GPU is asked to do in the windows of this process's trials."""
    counts, opened, send = dict.fromkeys(COUNTERS, 0), {}, Reporter.phase

    def phase(reporter, name):
        for counter in list(opened):
            counts[counter] += getattr(machine, counter) - opened.pop(counter)
        if name == "window":
            opened.update({counter: getattr(machine, counter) for counter in COUNTERS})
        send(reporter, name)

    monkeypatch.setattr(Reporter, "phase", phase)
    return counts
