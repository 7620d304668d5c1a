"""A user's own file, with a loader that misbehaves on request."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np


def batch(size):
    return np.ones((size, 4), np.float32), np.zeros(size, np.int64)


def leave_a_daemon():
    code = "import time; time.sleep(600)"
    daemon = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
    with Path("pids").open("a") as file:
        print(os.getpid(), os.getppid(), daemon.pid, file=file)


def hang():
    time.sleep(600)


def block_while_told():
    if Path("block").exists():
        leave_a_daemon()
        hang()


def wait_while_told():
    Path(f"held/{os.getpid()}").touch()
    while Path("hold").exists():
        time.sleep(0.05)


def raise_error():
    raise ValueError("bad [bold]luck[/bold]")


def leak():
    assert "BENCH_TEST_LEAK" not in os.environ
    os.environ["BENCH_TEST_LEAK"] = "1"


FAULTS = {
    "none": lambda: None,
    "raise": raise_error,
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "kill_worker": lambda: (os.kill(os.getppid(), signal.SIGKILL), hang()),
    "exit": lambda: sys.exit(0),
    "hard_exit": lambda: os._exit(0),
    "hang": hang,
    "daemon": leave_a_daemon,
    "thread": lambda: threading.Thread(target=hang).start(),
    "block": block_while_told,
    "leak": leak,
    "wait": wait_while_told,
    "shout": lambda: [print("x" * 999_999) for _ in range(100)],
}


class Loader:
    struck = False

    def __init__(self, context):
        self.context, self.options = context, context.options

    def __len__(self):
        return 10**6  # a lie, which must not be believed

    def __iter__(self):
        if not Loader.struck:
            Loader.struck = True
            print("last words")
            FAULTS[self.options.get("fault", "none")]()
        for size in self.options.get("sizes", [self.context.batch_size] * 1000):
            time.sleep(self.options.get("ms", 0) / 1000)
            yield batch(size)


class Opener(Loader):
    def __iter__(self):
        for path in self.context.root.glob("*/*"):
            yield batch(len(path.read_bytes()[:2]))


def generator(context):
    yield batch(2)


def dictionaries(context):
    return [({"a": 1, "b": 2}, [0, 0])]


def spy(context):
    Path("context.json").write_text(json.dumps(vars(context), default=str))
    return [batch(2)]


def model(context):
    import torch

    return torch.nn.Linear(4, context.options.get("outputs", context.num_classes))


def not_a_model(context):
    return "resnet"
