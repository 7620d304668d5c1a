"""`check` names what a loader does differently, and nothing in an honest one."""

import shutil
from pathlib import Path

import pytest

import planted
from bench.core.code import load_function
from bench.core.errors import CannotRunError, InputError
from bench.vision.probes.check import check_loader
from bench.workload.job import counting
from bench.workload.seeding import seed_generators
from probes import LOADERS, entry_of
from support import PLAIN, QUICK, SMALL_DATA, opened_job, planned

CIFAR = [
    "dataset=synthetic",
    "dataset.count=10",
    "dataset.shape=[3,32,32]",
    "dataset.recipe=cifar10",
]


def checked(*overrides, loader=None):
    seed_generators(0)
    with opened_job("image_size=32", *overrides, workers=2) as job:
        entry = loader or load_function(job.config.loader.option.entry)
        return check_loader(job, counting(entry)).content()


def custom(reference):
    return ["loader=custom", f"loader.factory='{reference}'"]


def codes(found):
    return {difference["code"] for difference in found["differences"]}


@pytest.mark.parametrize(
    "settings", [["dataset.format=tfrecord"], ["aug_load=3"], [*CIFAR, "aug_load=1"]], ids=" ".join
)
@pytest.mark.parametrize("name", LOADERS)
def test_every_built_in_loader_passes(name, settings):
    option, entry = entry_of(name)
    found = checked(f"loader={option}", *settings, loader=entry)
    assert (found["differences"], found["samples"]) == ([], 384)
    assert found["pixel_error"] < 2


@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_planted_fault_is_named_and_nothing_else(fault):
    settings = [f"+loader.options.fault={fault}", f"aug_load={2 + 2 * (fault == 'half-the-load')}"]
    found = checked(*custom(f"{planted.__file__}:loader"), *settings)
    assert found["same_work"] is False
    of_crops = {"crop_area", "crop_place"} - planted.FAULTS[fault]
    follows = of_crops if fault in ("published", "growing-canvas", "large-crops") else set()
    assert codes(found) - follows == planted.FAULTS[fault]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("Endless", [], set()),
        ("Jittered", [], {"normalisation"}),
        ("Unshuffled", ["task=infer"], set()),
        ("Unshuffled", [], {"same_order", "same_draws"}),
    ],
)
def test_loaders_of_other_kinds(name, settings, expected):
    found = codes(checked(*custom(f"{PLAIN}:{name}"), *settings))
    assert found <= expected and bool(found) == bool(expected)


def test_what_was_not_looked_at_is_said():
    found = checked(*custom(f"{PLAIN}:train_only"))
    assert found["same_work"] and found["pixel_error"] is None
    assert "evaluation" in found["left_out"][0]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (custom(f"{PLAIN}:OwnData"), "not made from the probe images"),
        (QUICK, "no batch of colour images"),
        ([*custom(f"{PLAIN}:OwnData"), "dataset=none"], "its own data"),
        (["dataset.recipe=plain-grey"], "three channels"),
        (["loader=cached"], "by design"),
    ],
)
def test_where_probing_cannot_apply_there_is_no_verdict(settings, reason):
    with pytest.raises(CannotRunError, match=reason):
        checked(*settings)


def test_noise_with_the_probes_labels_is_different_work():
    found = checked(*custom(f"{PLAIN}:Noise"))
    assert not found["same_work"]
    assert "augmentation" in {difference["code"] for difference in found["differences"]}


def test_a_check_cannot_be_swept_beside_timed_stages():
    with pytest.raises(InputError, match="bench check"):
        planned("stage=all,check")


def test_the_command_fails_on_a_difference_and_a_sweep_marks_it(project):
    mine = Path(shutil.copy(PLAIN, project.path / "mine.py"))
    (project.path / "wrapper.py").write_text("from mine import Honest\n")
    mine.write_text(mine.read_text().replace("CHANNELS = [0, 1, 2]", "CHANNELS = [2, 1, 0]"))
    factories = f"loader.factory='{PLAIN}:Honest',wrapper.py:Honest,'{PLAIN}:OwnData'"
    words = [*SMALL_DATA, "loader=custom", factories, "image_size=32", "device=emulated"]

    found = project.json("check", *words, code=1)
    assert [loader["same_work"] for loader in found["loaders"]] == [True, False, None]
    assert found["loaders"][1]["loader"] == "custom"
    assert "BGR" in found["loaders"][1]["differences"][0]["message"]
    assert found["command"].startswith("python -m bench check ")
    tags = {run.data.tags.get("bench.same_work") for run in project.runs()}
    assert tags == {"true", "false", None}
    assert "BGR" in project.run("report", "--format=md").stdout

    words += ["measure.steps=1", "sweep.rounds=1", "sweep.check=true"]
    first = project.run(*words)
    assert "Checking the work" not in first.stderr
    rows = [line for line in first.stdout.splitlines() if line.endswith("  emulated")][:3]
    works = [row.removesuffix("emulated").rstrip().rpartition("  ")[2] for row in rows]
    assert works == ["same", "different", "not checked"]

    # Only what has changed is checked again, though that be a module which the factory imports.
    shutil.copy(PLAIN, mine)
    again = project.run(*words)
    assert again.stderr.count("Checking the work") == 1
    assert [cell["same_work"] for cell in project.json("show")["cells"]] == [True, True, None]
