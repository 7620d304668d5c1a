"""What bench itself costs, each figure beside its peer from the same run.

usage: harness.py [PART...], of: trial, planning, bare, sampler, scale, steps
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from accuracy import PACED, loader, step
from bench.analysis.statistics import interval, paired
from command import bench

HERE = Path(__file__).parent
TINY = [*loader("Serial"), "dataset=none", "device=cpu", "model=custom"]
TINY += [f"model.factory='{PACED}:linear'", "measure.steps=1", "sweep.rounds=1"]


def row(what, peer, figures, target, is_met):
    print(f"| {what} | {peer} | {figures} | {target} |", flush=True)
    return is_met


def journals(result):
    for path in sorted(Path(result["folder"]).glob("trials/*/journal.jsonl")):
        yield list(map(json.loads, path.read_text().splitlines()))


def one_more_trial(folder):
    """The slope from a short sweep to a long one, less what the trials spent on their steps."""

    def ours(key, count):
        result = bench([*TINY, f"{key}=range(1,{count + 1})"], folder)
        parts = ("first_batch_sec", "warmup_sec", "window_sec")
        return result["seconds"] - sum(t["metrics"][n] for t in result["trials"] for n in parts)

    def theirs(count):
        words = ["-m", f"+width=range(1,{count + 1})", f"+store='sqlite:///{folder}/mlflow.db'"]
        began = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, HERE / "peer_sweep.py", *words], cwd=folder
        )
        own = [float(line) for line in printed.splitlines() if not line.startswith(b"[")]
        return time.perf_counter() - began - sum(own)

    ours("label", 1)
    peer, met = (theirs(4) - theirs(1)) / 3, []
    for key in ("label", "seed"):
        own = (ours(key, 34) - ours(key, 4)) / 30
        figures = f"{own:.2f} s, {peer:.1f} s: {peer / own:.0f}× less"
        what = f"One more trial, along {key}", "Hydra and MLflow by hand"
        met.append(row(*what, figures, "20×", own <= peer / 20))
    return all(met)


def planning(folder):
    words = ["loader=pytorch-cpu,dali-cpu", "aug_load=range(5)", "batch_size=range(1,11)"]
    few, many = (
        bench([*words, f"seed=range({count})", "dry_run=true"], folder)["seconds"]
        for count in (1, 10)
    )
    figures = f"{many:.1f} s, {few:.1f} s: {many / few:.1f}×"
    is_met = many < 15 and many <= 10 * few
    return row("Planning 1,000 cells", "100 cells", figures, "15 s, and 10×", is_met)


def beside_bare(folder):
    cases = {
        "2 ms steps": (
            [*loader("Serial"), "dataset=none", *step(2), "measure.seconds=3"],
            "sleep",
            8,
        ),
        "ResNet-18": (
            ["device=cpu", "loader=cached", "batch_size=8", "measure.seconds=4"],
            "resnet",
            8,
        ),
    }
    met = []
    for name, (words, kind, rounds) in cases.items():
        bare, own = [], []
        for _ in range(rounds):
            bare.append(
                float(subprocess.check_output([sys.executable, HERE / "bare_loop.py", kind]))
            )
            (trial,) = bench([*words, "sweep.rounds=1"], folder, on_terminal=True)["trials"]
            own.append(trial["metrics"]["samples_per_sec"])
        low, high = interval(paired(bare, own), 1)
        figures = f"{math.sqrt(low * high):.3f} [{low:.3f}, {high:.3f}]"
        is_met = abs(math.sqrt(low * high) - 1) <= 0.01
        met.append(row(f"Throughput, {name}", "a bare loop", figures, "within 1%", is_met))
    return all(met)


def watching(work, read, seconds=0.5):
    """Also returns what `read` made of this process's descendants as the work went on."""
    seen, over = [], threading.Event()

    def watch():
        while not over.wait(seconds):
            for process in psutil.Process().children(recursive=True):
                try:
                    seen.extend(read(process))
                except psutil.Error:
                    continue

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        return work(), seen
    finally:
        over.set()
        thread.join()


def sampler(folder):
    def supervisor_time(process):
        if "bench.worker" in process.cmdline():
            yield (
                time.time(),
                int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9,
            )

    words = [*step(100), "measure.seconds=20", "sweep.rounds=1"]
    result, seen = watching(lambda: bench(words, folder), supervisor_time, 1)
    (events,) = journals(result)
    phases = {event["name"]: event["time"] for event in events if event["event"] == "phase"}
    first, *_, last = (pair for pair in seen if phases["window"] < pair[0] < phases["pause"])
    share = (last[1] - first[1]) / (last[0] - first[0])
    return row(
        "The sampler, over pytorch-cpu", "one core", f"{share:.2%}", "under 1%", share < 0.01
    )


def scale(folder):
    """The stored sweeps are copies of one real trial's journal."""
    words, seconds, peaks = [*loader("Serial"), "dataset=none", *step(20)], {}, []
    real = Path(bench([*words, "sweep.rounds=1"], folder)["folder"], "trials/0000/journal.jsonl")
    for count in (100, 1000):
        cells = [*words, f"label=range({count // 5})", "sweep.rounds=5"]
        subprocess.run([sys.executable, HERE / "fill_sweep.py", folder, real, *cells], check=True)
        commands = {"Planning": [*cells, "dry_run=true"], "show": ["show"]}
        for name, command in (commands | {"report": ["report", "-o", f"{folder}/r.html"]}).items():
            result, sizes = watching(
                lambda c=command: bench(c, folder), lambda p: [p.memory_info().rss], 0.2
            )
            seconds.setdefault(name, []).append(result["seconds"])
            peaks += sizes
    met = [
        row(
            f"{name}, 1,000 trials",
            "100 trials",
            f"{many:.1f} s, {few:.1f} s: {many / few:.1f}×",
            "11×",
            many <= 11 * few,
        )
        for name, (few, many) in seconds.items()
    ]
    peak = max(peaks) / 1e6
    return row(
        "The controller's peak in those", "", f"{peak:.0f} MB", "500 MB", peak < 500
    ) and all(met)


def million_steps(folder):
    from bench.tracking.client import connect

    words = [*loader("Serial"), "dataset=none", *step(0), "sweep.rounds=1"]
    few, many = (bench([*words, f"measure.steps={n}"], folder)["trials"][0] for n in (1000, 10**6))
    client = connect(f"sqlite:///{folder}/mlflow.db")
    points = [len(client.get_metric_history(trial["run_id"], "step_ms")) for trial in (many, few)]
    sizes = [trial["metrics"]["peak_rss_mb"] for trial in (many, few)]
    figures = "{:.0f} MB, {:.0f} MB; {} points, {}".format(*sizes, *points)
    is_met = sizes[0] < 1.2 * sizes[1] and points[0] < 10 * points[1]
    return row("A million steps", "a thousand", figures, "flat memory, bounded series", is_met)


PARTS = {
    "trial": one_more_trial,
    "planning": planning,
    "bare": beside_bare,
    "sampler": sampler,
    "scale": scale,
    "steps": million_steps,
}


def main():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    print("| What | Beside | Measured | Target |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as folder:
        return int(not all([PARTS[name](folder) for name in sys.argv[1:] or PARTS]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
