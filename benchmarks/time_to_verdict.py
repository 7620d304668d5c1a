"""How soon the real command gives a right verdict on a JPEG loader.

Run it on a shared machine, such as a cloud's. `--other-work` adds a process that is busy and idle
by turns, for 3 s on average.
"""

import argparse
import contextlib
import math
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.analysis.comparison import Question, judge
from bench.analysis.statistics import for_every_round, interval, paired
from bench.sweep.store.sweep_folder import SweepFolder
from command import bench

LOADER = Path(__file__).with_name("jpeg_loader.py")
REPEATS, MOST_ROUNDS = 10, 1000


def other_work():
    rng = random.Random()
    while True:
        until = time.monotonic() + rng.expovariate(1 / 3)
        while time.monotonic() < until:
            pass
        time.sleep(rng.expovariate(1 / 3))


@contextlib.contextmanager
def with_other_work():
    process = multiprocessing.Process(target=other_work, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def rates(sweep):
    """The baseline's in each round, and the other cell's."""
    trials = sorted(sweep["trials"], key=lambda trial: trial["round"])
    return [
        [trial["metrics"]["samples_per_sec"] for trial in trials if trial["cell"] == cell["cell"]]
        for cell in sweep["cells"]
    ]


def log_ratios(sweep):
    return [math.log(second / first) for first, second in zip(*rates(sweep), strict=True)]


def in_turns(run, extra, budget):
    sweep = run(f"+loader.options.extra=0,{extra}", f"sweep.budget={budget}")
    found = sweep["cells"][1]["comparison"]
    took_turns = sum(bool(trial["turns"] and trial["turns"]["count"]) for trial in sweep["trials"])
    print(
        f"{extra:.0%} more work: {found['verdict']}, {found['ratio']:.3f}×, in {found['rounds']} "
        f"rounds and {sweep['seconds']:.0f} s; {took_turns} trials took turns",
        flush=True,
    )
    return sweep | {"is_right": found["verdict"] == "slower"}


def rounds_to_verdict(deviations, true_ratio, rng):
    """Of a sweep whose rounds are drawn from those that were measured."""
    drawn = [math.exp(true_ratio + rng.choice(deviations)) for _ in range(MOST_ROUNDS)]
    for count in range(3, MOST_ROUNDS):
        if interval(paired([1] * count, drawn[:count]), for_every_round(count))[1] < 1:
            return count
    return MOST_ROUNDS


def ten_percent(run, options):
    """Ten verdicts in whole windows would take hours, so their rounds are drawn from a sample.

    That sample is measured between the sweeps in turns, and so on the same machine.
    """
    sweeps, whole = [], []
    for _ in range(REPEATS):
        sweeps.append(in_turns(run, 0.1, "5m"))
        words = "+loader.options.extra=0,0.1", f"sweep.rounds={options.whole_rounds}"
        whole.append(run(*words, "sweep.turns=false"))
    of_turns, of_whole = ([r for s in each for r in log_ratios(s)] for each in (sweeps, whole))
    true_ratio, rng = statistics.fmean(of_turns), random.Random(0)
    deviations = [ratio - statistics.fmean(of_whole) for ratio in of_whole]
    rounds = statistics.median(rounds_to_verdict(deviations, true_ratio, rng) for _ in range(200))
    trials = [trial for sweep in whole for trial in read(sweep).trials]
    peer = rounds * 2 * statistics.fmean(trial.own_sec for trial in trials)
    own = statistics.median(s["seconds"] if s["is_right"] else math.inf for s in sweeps)
    speeds = [statistics.fmean(r for s in each for r in rates(s)[0]) for each in (sweeps, whole)]
    print(
        f"\nThe baseline's speed in turns over that in whole windows: {speeds[0] / speeds[1]:.3f}."
        f"\nIn turns: {own:.0f} s, right in {sum(s['is_right'] for s in sweeps)} of {REPEATS}. "
        f"A round's ratio: {math.exp(true_ratio):.3f} ± {statistics.stdev(of_turns):.1%}.\n"
        f"In whole windows: {peer:.0f} s for {rounds:.0f} rounds. A round's ratio: "
        f"{math.exp(statistics.fmean(of_whole)):.3f} ± {statistics.stdev(of_whole):.1%}.\n"
        f"{peer / own:.1f}× less; target 10×.\n"
    )
    return peer / own >= 10


def five_percent(run, options):
    right = sum(in_turns(run, 0.05, "2m")["is_right"] for _ in range(REPEATS))
    print(f"\nRight in {right} of {REPEATS}; target 9.\n")
    return right >= 9


def read(sweep):
    return SweepFolder(Path(sweep["folder"])).read()


def same_cell(run, options):
    """Two sweeps run at once. Each comparison is judged as if it were its sweep's only one."""
    brief = "label=a,b", "loader.workers=0", "batch_size=8", "measure.seconds=1"
    seeds = [f"seed=range({first},{first + 50})" for first in (0, 50)]
    with ThreadPoolExecutor() as pool:
        results = list(map(read, pool.map(lambda each: run(*brief, each), seeds)))
    cells = [cell for result in results for cell in result.cells if cell.baseline]
    verdicts = [judge([(c.baseline.trials, c.trials)], Question(0.03))[0].verdict for c in cells]
    false = sum(verdict in ("faster", "slower") for verdict in verdicts)
    took_turns = statistics.fmean(t.took_turns for result in results for t in result.trials)
    print(f"False verdicts: {false} of {len(verdicts)}; target 5%. In turns: {took_turns:.0%}.\n")
    return false <= 0.05 * len(verdicts)


PARTS = {"ten": ten_percent, "five": five_percent, "same": same_cell}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(PARTS)}")
    parser.add_argument("--photos", help="a folder of JPEGs; default: the sample dataset")
    parser.add_argument("--whole-rounds", type=int, default=3, help="after each sweep in turns")
    parser.add_argument("--keep", help="a folder to keep the sweeps in")
    parser.add_argument("--other-work", action="store_true")
    options = parser.parse_args()
    words = ["task=load", "batch_size=20", "loader=custom", f"loader.factory='{LOADER}:make'"]
    if options.photos:
        words += ["dataset=folder", f"dataset.path='{options.photos}'"]
    beside = with_other_work() if options.other_work else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as temporary, beside:
        folder = options.keep or temporary

        def run(*more):
            return bench([*words, *more], folder)

        run("measure.steps=1", "sweep.rounds=1")  # makes the store and the dataset
        met = [PARTS[name](run, options) for name in options.parts or PARTS]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
