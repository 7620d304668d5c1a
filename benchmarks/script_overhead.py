"""What watching adds to a script's steps of 5 ms, by the script's own clock. Target: under 1%.

The bare script and the whole of bench with its script are alive together, and run in short turns,
so that both meet the same noise.
"""

import argparse
import contextlib
import json
import signal
import subprocess
import sys
import time
import timeit

import numpy as np
import psutil
import torch
from scipy import stats

from script_runs import RunError, copy_of_scripts, environment, read_truth

SCRIPT = ["python", "short_steps.py"]
TURN_SECONDS, SETTLE_SECONDS = 0.15, 0.015
FIRST_STEPS = 20
WORK_MS = 4.5  # the rest of a step is the model's
TARGET = 1.01


def signal_tree(process, number):
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                each.send_signal(number)


def has_started_script(process):
    with contextlib.suppress(psutil.Error):
        return any(SCRIPT[1] in each.cmdline() for each in process.children(recursive=True))
    return False


def take_turns(processes):
    """Each one's turns, as pairs of times, until one of them has ended."""
    turns = [[], []]
    try:
        while all(process.poll() is None for process in processes):
            for own, process in enumerate(processes):
                signal_tree(processes[1 - own], signal.SIGSTOP)
                signal_tree(process, signal.SIGCONT)
                began = time.perf_counter()
                time.sleep(TURN_SECONDS)
                turns[own].append((began + SETTLE_SECONDS, time.perf_counter()))
    finally:
        for process in processes:
            signal_tree(process, signal.SIGCONT)
    return turns


def step_ms_by_turn(record, turns):
    """NaN for a turn in which the script did not step throughout."""
    times = np.array([step[0] for stretch in record["stretches"] for step in stretch])
    inside = (times[(times >= start) & (times <= end)] for start, end in turns)
    whole = (start > times[FIRST_STEPS] and end < times[-1] for start, end in turns)
    return [
        1000 * np.diff(steps).mean() if is_whole and len(steps) > 1 else np.nan
        for steps, is_whole in zip(inside, whole, strict=True)
    ]


def one_round(command):
    """The mean milliseconds of a step, bare and watched."""
    command = [*command, "--epochs", "3"]
    # The window stays open until the script ends.
    sweep = [sys.executable, "-m", "bench", "sweep.rounds=1", "measure.seconds=1000", "--json"]
    with copy_of_scripts() as folder:
        options = {"cwd": folder, "env": environment(SCRIPT_TRUTH="-"), "text": True}
        outputs = [folder.with_name("bare.txt"), folder.with_name("sweep.json")]
        with outputs[0].open("w") as bare_output, outputs[1].open("w") as sweep_output:
            watched = psutil.Popen(
                [*sweep, "--", *command], stdout=sweep_output, stderr=subprocess.DEVNULL, **options
            )
            while watched.poll() is None and not has_started_script(watched):
                time.sleep(0.1)
            bare = psutil.Popen(command, stdout=bare_output, **options)
            turns = take_turns([bare, watched])
            if bare.wait() or watched.wait():
                raise RunError(outputs[1].read_text()[-2000:])
        log = folder / json.loads(outputs[1].read_text())["folder"] / "trials/0000/log.txt"
        records = [read_truth(path.read_text())[0] for path in (outputs[0], log)]
    pairs = np.array(list(map(step_ms_by_turn, records, turns)))
    return pairs[:, ~np.isnan(pairs).any(axis=0)].mean(axis=1)


def cpu_work():
    """The command whose steps have WORK_MS of matrix products, when this CPU is at its fastest."""
    torch.set_num_threads(1)
    matrix = torch.randn(128, 128)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=10, repeat=200)) / 10
    return [*SCRIPT, "--sleep-ms", "0", "--products", str(round(WORK_MS / 1000 / seconds))]


def compare(name, command, rounds):
    bare, watched = np.array([one_round(command) for _ in range(rounds)]).T
    logs = np.log(watched / bare)
    margin = stats.t.ppf(0.975, rounds - 1) * stats.sem(logs)
    low, ratio, high = np.exp(logs.mean() + np.array([-margin, 0, margin]))
    print(
        f"| {name} | {bare.mean():.3f} | {watched.mean():.3f} "
        f"| {ratio:.4f} [{low:.4f}, {high:.4f}] |",
        flush=True,
    )
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    if rounds < 2:
        parser.error("an interval needs at least 2 rounds")
    print("| Step | Bare ms | Watched ms | Ratio, with 95% interval |\n|---|---|---|---|")
    ratios = [compare("A sleep", SCRIPT, rounds), compare("CPU work", cpu_work(), rounds)]
    return int(max(ratios) >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
