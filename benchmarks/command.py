"""The real command, with its sweeps in a folder of their own."""

import json
import os
import subprocess
import sys
import time


def bench(words, folder, codes=(0,)):
    """Its JSON, with the `seconds` that it took."""
    command = [sys.executable, "-m", "bench", *map(str, words), "--json"]
    environment = os.environ | {"BENCH_OUTPUTS": str(folder), "MLFLOW_TRACKING_URI": ""}
    began = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode not in codes:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout) | {"seconds": time.perf_counter() - began}
