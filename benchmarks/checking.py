"""`check` on planted faults and on honest loaders, through the real command.

Targets: every fault is named, no false alarm in 20 seeds, and under 10 s a loader.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from command import bench
from planted import FAULTS

CUSTOM = ["loader=custom", f"loader.factory='{Path(__file__).with_name('planted.py')}:loader'"]
HONEST = "pytorch-cpu,dali-cpu,tf-data,fast-cpu,custom"
TARGET_SECONDS = 10


def main():
    with tempfile.TemporaryDirectory() as folder:
        faults = f"+loader.options.fault={','.join(FAULTS)}"
        found = bench(["check", *CUSTOM, faults, "aug_load=12", "image_size=64"], folder, (1,))
        missed = 0
        for (fault, codes), loader in zip(FAULTS.items(), found["loaders"], strict=True):
            named = {difference["code"] for difference in loader["differences"]}
            missed += not codes <= named
            print(f"{fault}: {', '.join(sorted(named))}", flush=True)
        words = ["check", *CUSTOM[1:], f"loader={HONEST}", "aug_load=12"]
        seeds = bench([*words, "seed=range(1,21)", "image_size=64"], folder, (0, 1))["loaders"]
        alarms = [loader for loader in seeds if not loader["same_work"]]
        print(f"\n{missed} of {len(FAULTS)} missed; {len(alarms)} of {len(seeds)} alarms.")
        print(*alarms, sep="\n")
        timed = bench(words, folder)
    print("| Loader | Import s | Check s |\n|---|---|---|")
    for trial in timed["trials"]:
        print(
            "| {0} | {setup_sec:.1f} | {check_sec:.1f} |".format(trial["cell"], **trial["metrics"])
        )
    each = timed["seconds"] / len(timed["trials"])
    checks = statistics.fmean(trial["metrics"]["check_sec"] for trial in timed["trials"])
    print(f"\nThe whole command took {each:.1f} s a loader, of which {checks:.1f} s checking.")
    return int(bool(missed or alarms) or each > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
