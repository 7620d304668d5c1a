"""Scripts of many styles are counted exactly. benchmarks/script_accuracy.py has their rates."""

import json
import shutil
from pathlib import Path

import pytest

from manual import names_under
from script_cases import CASES, SCRIPTS
from support import codes

ODD_LOOPS = Path(__file__).parents[1] / "odd_loops.py"


def trials_of(project, overrides, command):
    done = project.run("sweep.rounds=1", *overrides, "--json", "--", *command)
    return json.loads(done.stdout)


def files_in(folder):
    listed = (path.relative_to(folder) for path in folder.rglob("*"))
    return {path for path in listed if not {"outputs", "__pycache__"} & set(path.parts)}


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.name != "keras-arrays"], ids=lambda c: c.name
)
def test_counts(project, case):
    shutil.copytree(SCRIPTS, project.path, dirs_exist_ok=True)
    before = files_in(project.path)
    work = "measure.epochs=1" if case.has_epochs else f"measure.steps={case.steps}"
    (trial,) = trials_of(project, [work], case.command)["trials"]
    for name in ("samples", "steps", "tokens", "optimizer_steps"):
        assert trial["metrics"].get(name) == getattr(case, name), name
    assert f"({case.batch_size} a step)" in trial["script"]["counted"]
    assert files_in(project.path) == before


def odd_loops(project, names, *overrides):
    overrides = [f"args.loop={','.join(names)}", "measure.steps=20", *overrides]
    return trials_of(project, overrides, ["python", str(ODD_LOOPS), "{loop}"])


def test_loops_that_are_easy_to_miscount(project):
    sizes = {"two_loaders": 8, "cycled": 8, "ready_made": 12, "compiled_step": 7}
    for trial in odd_loops(project, sizes)["trials"]:
        assert trial["metrics"]["samples"] == 20 * sizes[trial["params"]["args.loop"]], trial[
            "cell"
        ]


def test_an_unsure_count_gives_steps_and_the_key_that_settles_it(project):
    sweep = odd_loops(project, ["time_first", "summed_losses"])
    for trial in sweep["trials"]:
        assert "steps_per_sec" in trial["metrics"] and "samples_per_sec" not in trial["metrics"]
        assert "steps_only" in codes(trial)
    assert set(names_under("Of a script")) <= {
        name for t in sweep["trials"] for name in t["metrics"]
    }
    assert sweep["cells"][1]["comparison"]["withheld"]["code"] == "other_unit"
    shown = project.run("show").stdout
    assert "steps/s" in shown and "script.samples_per_step=N" in shown
    project.run("report", "-o", "report.html")
    assert "steps/s" in (project.path / "report.html").read_text()

    (trial,) = odd_loops(project, ["time_first"], "script.batch_axis=1")["trials"]
    assert (trial["metrics"]["samples"], trial["metrics"]["tokens"]) == (20 * 3, 20 * 3 * 35)
