"""Comparisons of loaders with random known costs: how often is one wrong without a warning?

Targets: at most 5% of all miss the truth with no warning about the cause, and at most 5% of the
steady ones are warned of. By default the real trials run in this process, on a clock that skips
their sleeps. With --real, each comparison is a sweep of the real command.
"""

import argparse
import collections
import dataclasses
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import random_costs
import without_sleeping
from bench.analysis.warnings import trial_warnings
from bench.core.config import MeasureConfig
from command import bench

TARGET = 0.05
# bench's accuracy in the best case: a miss by less is also counted apart.
NEAR = 0.005
CAUSES = {
    "steady": set(),
    "stalls": {"short_window", "same_order"},
    "bursts": {"short_window"},
    "drift": {"drift"},
    "heavy tails": {"short_window", "same_order"},
    "eager set-up": {"hidden_work", "loader_setup"},
}
OF_WINDOW = set().union(*CAUSES.values(), {"epoch_restarts", "paused"})
COLUMNS = ("Comparisons", "Warned of", "No verdict", "Missed unwarned", f"by over {NEAR:.1%}")


@dataclasses.dataclass
class Case:
    kind: str
    cells: list
    truth: float
    shared: list
    row: str


def draw_case(number, seed):
    """The baseline is steady, or of the same kind with other costs."""
    rng = random.Random(f"{seed} {number}")
    kind = random_costs.KINDS[number % len(random_costs.KINDS)]
    first, second = (random_costs.draw(k, rng) for k in (rng.choice(["steady", kind]), kind))
    first["sec"] = second["sec"] * random_costs.between(rng, 0.7, 1.4)
    step_ms = rng.choice([0, round(random_costs.between(rng, 2, 40), 1)])
    shared = ["device=emulated", f"device.step_ms={step_ms}"] if step_ms else ["task=load"]
    if kind == "eager set-up":
        first["batches"] = second["batches"]
        shared += rng.choice([[], ["measure.epochs=1"]])
    shared += ["loader=custom", f"loader.factory='{random_costs.__file__}:Loader'"]
    shared += ["loader.workers=2", f"seed={rng.randrange(10**6)}", "sweep.seed=0"]
    seconds = [random_costs.true_seconds(options, step_ms / 1000) for options in (first, second)]
    is_beyond = any(map(is_beyond_window, (first, second), seconds))
    row = f"{kind}, too slow for a window" if is_beyond else kind
    return Case(kind, [first, second], seconds[0] / seconds[1], shared, row)


def is_beyond_window(options, batch_sec):
    """Stalls further apart than it is long, or a drift of under 1% within it."""
    batches = MeasureConfig().seconds / batch_sec
    if options["kind"] == "drift":
        change = options["sec"] * abs(options["at_first"] - 1) * batches / options["settles_in"]
        return change < 0.01 * batch_sec
    return options.get("every", 0) > batches


def overrides_of(case):
    def as_mapping(options):
        return "{" + ",".join(f"{key}:{value!r}" for key, value in options.items()) + "}"

    return [*case.shared, f"+loader.options={','.join(map(as_mapping, case.cells))}"]


def by_command(case):
    with tempfile.TemporaryDirectory() as folder:
        sweep = bench(["dataset=none", *overrides_of(case)], folder)
    warnings = [*sweep["warnings"], *(w for trial in sweep["trials"] for w in trial["warnings"])]
    seconds = [trial["metrics"]["window_sec"] for trial in sweep["trials"]]
    return sweep["cells"][1]["comparison"], {warning["code"] for warning in warnings}, seconds


def in_process(case):
    result = without_sleeping.sweep(overrides_of(case))
    warnings = [*result.warnings, *(w for trial in result.trials for w in trial_warnings(trial))]
    seconds = [trial.metrics["window_sec"] for trial in result.trials]
    return dataclasses.asdict(result.cells[1].comparison), {w.code for w in warnings}, seconds


def counts_of(case, found, codes):
    miss = 0.0
    if found["low"] is not None and not codes & CAUSES[case.kind]:
        miss = max(found["low"] / case.truth, case.truth / found["high"]) - 1
    values = 1, bool(codes & OF_WINDOW), bool(found["withheld"]), miss > 0, miss > NEAR
    return collections.Counter(dict(zip(COLUMNS, map(int, values), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--real", type=int, metavar="N", help="run N sweeps at a time")
    parser.add_argument("--misses", action="store_true", help="list them")
    options = parser.parse_args()
    cases = [draw_case(number, options.seed) for number in range(options.count)]
    if options.real:
        results = ThreadPoolExecutor(options.real).map(by_command, cases)
    else:
        results = map(in_process, cases)
    rows = collections.defaultdict(collections.Counter)
    windows = collections.defaultdict(list)
    for case, (found, codes, seconds) in zip(cases, results, strict=True):
        counts = counts_of(case, found, codes)
        for name in (case.row, "all"):
            rows[name] += counts
            windows[name] += seconds
        is_false_alarm = case.kind == "steady" and counts["Warned of"]
        if options.misses and (counts["Missed unwarned"] or is_false_alarm):
            interval = f"[{found['low']:.4f}, {found['high']:.4f}]"
            print(f"{case.truth:.4f} {interval} {codes} {overrides_of(case)}", flush=True)
    print(f"| Kind | {' | '.join(COLUMNS)} | Mean window, s |\n{'|---' * (len(COLUMNS) + 2)}|")
    for name in sorted(rows, key=lambda name: (name == "all", name)):
        figures = " | ".join(str(rows[name][column]) for column in COLUMNS)
        print(f"| {name} | {figures} | {sum(windows[name]) / len(windows[name]):.1f} |")
    missed = rows["all"]["Missed unwarned"] / options.count
    alarms = rows["steady"]["Warned of"] / rows["steady"]["Comparisons"]
    print(f"\nMissed unwarned: {missed:.1%}. Steady and warned of: {alarms:.1%}.")
    return int(max(missed, alarms) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
