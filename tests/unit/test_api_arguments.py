"""What `bench.run` and `bench.load` make of the values that programs hand them."""

import enum
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.api.running import _words
from support import QUICK, planned


class Task(enum.Enum):
    LOAD = "load"


def test_numpy_values_and_paths_mean_what_plain_ones_do(tmp_path):
    given = {
        "task": Task.LOAD,
        "batch_size": np.array([8, 16]),
        "seed": np.uint8(3),
        "optimizer": {"lr": np.float32(0.1), "weight_decay": Decimal("0.25")},
        "sweep.check": np.False_,
        "label": np.str_("a, b"),
        "env.paths": (tmp_path,),
        "loader.options.size": np.array(5),
        "sweep.cells": [{"loader.workers": np.int64(n), "loader": {"prefetch": 3}} for n in (1, 2)],
    }
    plan = planned(*(word for word in QUICK if "workers" not in word), *_words(given))
    configs = [cell.config for cell in plan.cells]
    assert [(c.loader.workers, c.batch_size) for c in configs] == [(1, 8), (1, 16), (2, 8), (2, 16)]
    first = configs[0]
    assert (first.task, first.seed, first.label, first.loader.prefetch) == ("load", 3, "a, b", 3)
    assert (first.optimizer.lr, first.optimizer.weight_decay) == (0.1, 0.25)
    assert (first.env.paths, first.loader.options) == ([str(tmp_path)], {"size": 5})
    assert not plan.settings.sweep.check


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: bench.run(None), "overrides=None"),
        (lambda: bench.run(Path("e.yaml")), "KEY=VALUE"),
        (lambda: bench.run(["seed=1", 8]), r"overrides\[1\]=8"),
        (lambda: bench.run("label=a\0"), "overrides="),
        (lambda: bench.run({"batch_size": {8, 16}}), "batch_size=.*no order"),
        (lambda: bench.run({"batch_size": []}), "at least one value"),
        (lambda: bench.run({"loader.factory": print}), "loader.factory=.*file.py:function"),
        (lambda: bench.run({"seed": [1, 2j]}), "seed=2j"),
        (lambda: bench.run(config_dirs=[None]), r"config_dirs\[0\]=None"),
        (lambda: bench.load(12345678), "id=12345678"),
        (lambda: bench.load(tracking_uri=5000), "tracking_uri=5000"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(call, said):
    with pytest.raises(bench.InputError, match=said):
        call()
