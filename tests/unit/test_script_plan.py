"""A script's command and settings, before anything runs, and how its batches are counted."""

import shlex
import sys

import pytest
import torch

from bench.core.errors import InputError
from bench.sweep.plan.input.overrides import command_line, command_override
from bench.watcher.counting import Counter, ModelFacts
from support import planned

PYTHON = sys.executable


def configs(overrides, command):
    plan = planned(*overrides.split(), command_override([PYTHON, *shlex.split(command)]))
    return [cell.config for cell in plan.cells]


def test_untyped_settings_leave_the_script_alone():
    (config,) = configs("", "train.py")
    assert (config.loader.workers, config.loader.prefetch, config.loader.own_keys) == (
        None,
        None,
        {},
    )
    assert config.determinism.is_left_to_script and config.dataset.is_absent
    assert not {"model", "batch_size", "seed", "dataset"} & config.params().keys()
    (config,) = configs("loader.prefetch=2 seed=1", "train.py")
    assert (config.loader.prefetch, config.determinism.name) == (2, "seeded")


def test_values_reach_the_script_as_they_were_typed():
    found = configs("args.v=007,True,1e-3,1.10,$(id) args.flag=", "t.py --v={v} {flag} {{epoch}}")
    values = ["007", "True", "1e-3", "1.10", "$(id)"]
    assert [c.command()[2:] for c in found] == [[f"--v={value}", "{epoch}"] for value in values]


def test_a_command_stays_text():
    words = [
        PYTHON,
        "-m",
        "a b",
        "it's",
        "${oc.env:HOME}",
        "a\\",
        "\\${x}",
        "x=1,2",
        "",
        '{"a": 1}',
    ]
    plan = planned(command_override(words))
    assert plan.cells[0].config.command() == words
    assert shlex.split(command_line([*plan.arguments, "label=a"]))[-len(words) - 2 :] == [
        "label=a",
        "--",
        *words,
    ]


def test_a_credential_in_the_command_is_hidden():
    (config,) = configs("", "train.py --api-key Zx81kQp0vB7nM2 --max-tokens 512")
    assert config.params()["script.command"].endswith("--api-key *** --max-tokens 512")
    assert "Zx81kQp0vB7nM2" in config.command()


def test_workers_settings_are_dropped_only_where_there_are_none():
    found = configs("loader.workers=0,2 loader.prefetch=4,8", "train.py")
    assert [(c.loader.workers, c.loader.prefetch) for c in found] == [(0, None), (2, 4), (2, 8)]


@pytest.mark.parametrize(
    ("overrides", "command", "message"),
    [
        ("batch_size=32", "t.py", "batch_size has no effect on a script.*args.batch_size"),
        ("model=resnet50", "t.py", "model has no effect on a script"),
        ("loader=pytorch-cpu", "t.py", "loader has no effect on a script"),
        ("args.bs=1", "t.py {batch}", "args.bs has no effect"),
        ("", "t.py {bs}", "Add args.bs=VALUE"),
        ("data_source=throttled", "t.py", "command has no {data}"),
        ("loader.workers=0 loader.prefetch=4", "t.py", "no effect with loader.workers=0"),
        ("sweep.parallelism=2", "t.py", "each other's checkpoints"),
        ("stage=transfer", "t.py", "cannot run a script"),
    ],
)
def test_what_would_have_no_effect_is_refused(overrides, command, message):
    with pytest.raises(InputError, match=message):
        configs(overrides, command)


@pytest.mark.parametrize("word", ["args.bs=2", "loader.pin_memory=true", "script.guard=false"])
def test_a_scripts_keys_need_a_script(word):
    with pytest.raises(InputError, match="is for a script"):
        planned(word)


def test_a_glob_leaves_out_the_option_for_scripts():
    modes = [cell.config.determinism.name for cell in planned("determinism=glob(s*)").cells]
    assert modes == ["seeded", "strict"]


def counter(**facts):
    known = ModelFacts()
    vars(known).update(facts)
    return Counter(known, None)


@pytest.mark.parametrize(
    ("batch", "samples"),
    [
        ((torch.ones(8, 3), torch.ones(8)), 8),
        ((torch.ones(7, 8), torch.ones(7)), 7),  # the collate function dropped one
        ((torch.ones(5, 8), torch.ones(8)), 8),  # time comes first
        (torch.ones(5, 8), 8),
        ((torch.ones(16, 3), torch.ones(16)), 8),  # two views of each
        (([torch.ones(3, 9, 9)] * 8, [{"boxes": torch.ones(2, 4)}] * 8), 8),
        ({"input_ids": torch.ones(1, 70).long(), "position_ids": torch.ones(1, 70).long()}, 8),
        ({"nodes": torch.ones(90, 4), "edges": torch.ones(2, 300), "y": torch.ones(8)}, 8),
    ],
)
def test_samples_of_a_batch_that_was_drawn_as_eight(batch, samples):
    assert counter().samples_drawn(batch, 8) == samples


def test_a_ready_made_batch_is_counted_only_if_its_parts_agree():
    assert counter().samples_ready_made((torch.ones(6, 3), ["name"] * 6)) == 6
    assert counter().samples_ready_made((torch.ones(3, 9, 9), 7)) is None
    assert counter(takes_time_first=True).samples_ready_made(torch.ones(35, 6)) is None


def test_tokens():
    ids, mask = torch.full((2, 5), 9), torch.tensor([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    types = torch.tensor([[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]])
    for batch, tokens in [
        ({"labels": ids, "input_ids": ids, "attention_mask": mask}, 8),
        ((ids, types, mask), 8),
        ((ids, ids.clone()), 10),
        ((ids.float(), mask), 0),
        ((ids[:, :2], mask), 0),  # a user and an item
    ]:
        assert counter(has_embedding=True).tokens(batch, 2) == tokens
    assert counter().tokens((ids, mask), 2) == 0
