"""`bench.FastLoader` in a script that forks, and with arguments that NumPy has computed."""

import subprocess
import sys

import numpy as np
import pytest

import bench
from probes import COUNT, SIZE

FORKING = """
import os, signal, sys, bench
loader = bench.FastLoader(sys.argv[1], batch_size=2, image_size=32, device=None, workers=2)
going_on, dropped = iter(loader), iter(loader)
first, _ = next(going_on), next(dropped)
if not (child := os.fork()):
    signal.alarm(60)
    try:
        list(going_on)
    except bench.InputError as error:
        print(error)
    del dropped
    print("child", sum(len(labels) for _, labels in loader))
    sys.exit()
code = os.waitpid(child, 0)[1]
print("parent", len(first[1]) + sum(len(labels) for _, labels in going_on), code)
"""


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_a_pass_from_before_a_fork_is_refused_and_a_new_one_works(probes, project, format):
    project.run("data", "prepare", str(probes), f"dataset.format={format}", "-o", "copy")
    command = [sys.executable, "-W", "ignore", "-c", FORKING, str(project.path / "copy")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    refusal, *counts = done.stdout.splitlines()
    assert "began before a fork" in refusal
    assert counts == [f"child {COUNT}", f"parent {COUNT} 0"]
    assert "Exception" not in done.stderr


def test_numpy_integers_give_the_batches_that_plain_ones_do(probes):
    numbers = {"batch_size": 8, "image_size": SIZE, "aug_load": 1, "workers": 2, "prefetch": 3}
    numbers |= {"seed": 5, "rank": 1, "world_size": 2}
    firsts = []
    for kind in (int, np.uint8):
        given = {name: kind(number) for name, number in numbers.items()}
        loader = bench.FastLoader(probes, np.str_("train"), device=None, **given)
        loader.set_epoch(kind(4))
        firsts.append(next(iter(loader))[0])
    assert firsts[0].shape == (8, SIZE, SIZE, 3) and np.array_equal(*firsts)


@pytest.mark.parametrize(
    ("name", "value"),
    [("path", None), ("split", ["train"]), ("batch_size", 8.5), ("workers", ""), ("seed", [1])],
)
def test_an_argument_of_the_wrong_type_is_named(probes, name, value):
    with pytest.raises(bench.InputError, match=f"^{name}=.* Give a "):
        bench.FastLoader(**{"path": probes, "device": None, name: value})


def test_an_epoch_is_a_whole_number(probes):
    with pytest.raises(bench.InputError, match="epoch='1'"):
        bench.FastLoader(probes, device=None).set_epoch("1")
