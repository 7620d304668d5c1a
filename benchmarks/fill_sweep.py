"""Stores a sweep without running it, with one journal for all its trials, at speeds of their own.

usage: fill_sweep.py OUTPUTS JOURNAL OVERRIDE...
"""

import json
import os
import random
import sys
from pathlib import Path

from bench.core.events import parse_event
from bench.core.journal import JournalWriter
from bench.sweep.control.start import start
from bench.sweep.store.create import create_sweep
from bench.sweep.store.datasets import Datasets

if __name__ == "__main__":
    os.environ["BENCH_OUTPUTS"], journal, *words = sys.argv[1:]
    plan, rng = start([*words, "dry_run=true"], []).plan, random.Random(0)
    sweep = create_sweep(plan, [None] * len(plan.cells), Datasets(print), print)
    for trial in map(sweep.trial, sweep.indices):
        with JournalWriter(trial.journal, trial.read_spec()) as writer:
            for event in map(json.loads, Path(journal).read_text().splitlines()[1:]):
                if "samples_per_sec" in event.get("values", ()):
                    event["values"]["samples_per_sec"] *= rng.gauss(1, 0.02)
                writer.write(parse_event(event))
