"""The real command, with its sweeps in a folder of their own."""

import json
import os
import subprocess
import sys
import time


def bench(words, folder, codes=(0,), on_terminal=False):
    """Its JSON, with the `seconds` that it took. On a terminal, it shows its live progress."""
    words = list(map(str, words))
    own = words.index("--") if "--" in words else len(words)
    command = [sys.executable, "-m", "bench", *words[:own], "--json", *words[own:]]
    environment = os.environ | {
        "BENCH_OUTPUTS": str(folder),
        "MLFLOW_TRACKING_URI": "",
        "TERM": "xterm",
    }
    screen, errors = os.openpty() if on_terminal else (None, subprocess.PIPE)
    began = time.perf_counter()
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True, check=False
    )
    seconds = time.perf_counter() - began
    if on_terminal:
        os.close(screen)
        os.close(errors)
    if done.returncode not in codes:
        sys.exit(done.stdout + (done.stderr or ""))
    return json.loads(done.stdout) | {"seconds": seconds}


def require_gpu():
    from bench.host.gpus import why_no_gpu

    if why := why_no_gpu():
        sys.exit(f"Nothing was measured, since {why}.")


def describe_gpu(sweep):
    trial = next(trial for trial in sweep["trials"] if trial["status"] == "finished")
    cores, cpu = trial["environment"]["usable_cores"], trial["environment"]["cpu"]
    return f"{trial['params']['device.gpu']}, with {cores:g} cores of {cpu}"
