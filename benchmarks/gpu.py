"""The GPU loaders beside `pytorch-cpu` and `cached`: ResNet-18, batch 32, aug_load=12, 8 cores.

usage: gpu.py [OVERRIDE...], such as dataset=imagenette. It needs a CUDA GPU.
Targets: 73% less time for an epoch than pytorch-cpu, with the same work, and 90% of cached.
"""

import os
import sys
import tempfile

from bench.host.gpus import why_no_gpu
from command import bench

SWEEP = ["loader=pytorch-cpu,pytorch-gpu,dali-gpu,cached", "model=resnet18", "batch_size=32"]
SWEEP += ["aug_load=12", "device=cuda", "dataset.copies=8", "measure.epochs=1", "eval.final=false"]
CORES, TARGET_SAVING, TARGET_SHARE = 8, 0.73, 0.9


def main():
    if why := why_no_gpu():
        sys.exit(f"Nothing was measured, since {why}.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as folder:
        result = bench([*SWEEP, *sys.argv[1:]], folder)
    baseline, *on_gpu, cached = result["cells"]
    trial = next(trial for trial in result["trials"] if trial["status"] == "finished")
    print(f"{trial['params']['device.gpu']}, {trial['environment']['usable_cores']:g} cores\n")
    print("| Loader | Same work | Less time for an epoch | Of cached |\n" + "|---" * 4 + "|")
    met = []
    for cell in on_gpu:
        if not cell["n"]:
            print(f"| {cell['cell']} | skipped | | |")
            continue
        saving = 1 - cell["metrics"]["epoch_sec"] / baseline["metrics"]["epoch_sec"]
        share = cached["metrics"]["epoch_sec"] / cell["metrics"]["epoch_sec"]
        same = cell["same_work"] and baseline["same_work"]
        print(f"| {cell['cell']} | {same} | {saving:.0%} | {share:.0%} |")
        met.append(same and saving >= TARGET_SAVING and share >= TARGET_SHARE)
    return int(not (met and all(met)))


if __name__ == "__main__":
    sys.exit(main())
