"""Which of the user's files a trial runs, what they see of bench, and what is recorded of them."""

from support import codes, statuses

ALONE = ["loader=custom", "dataset=none", "task=load", "measure.steps=5", "sweep.rounds=1"]
# The size of its batches tells which code ran.
LOADER = """
import numpy as np
def loader(context):
    return [(np.zeros((SIZE, 2)), np.zeros(SIZE))] * 20
"""


def write(project, files):
    for name, text in files.items():
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text(text)


def sizes(sweep):
    by_cell = {trial["cell"]: trial["metrics"]["samples"] / 5 for trial in sweep["trials"]}
    return [by_cell[cell["cell"]] for cell in sweep["cells"]]


def test_env_paths_come_before_the_checkout_even_in_a_rerun(project):
    files = {"flat.py": f"import sys; sys.path.insert(0, '.')\nfrom lib import SIZE{LOADER}"}
    files["proj/build.py"] = f"from .lib import SIZE{LOADER}"
    for folder, size in ((".", 1), ("old", 2), ("new", 3)):
        files |= {f"{folder}/{name}": f"SIZE = {size}" for name in ("lib.py", "proj/lib.py")}
        files[f"{folder}/proj/__init__.py"] = ""
    write(project, files)
    factories = "loader.factory=flat.py:loader,proj/build.py:loader"
    sweep = project.json(*ALONE, "env.paths=[old],[new]", factories)
    assert (sizes(sweep), sweep["warnings"]) == ([2, 2, 3, 3], [])

    write(project, {"old/lib.py": "SIZE = 40", "new/proj/lib.py": "SIZE = 50"})
    again = project.json("rerun", sweep["sweep_id"], "--yes")
    assert (sizes(again), again["warnings"]) == ([2, 2, 3, 3], [])
    assert [c["environment_differences"] for c in again["against_original"]["cells"]] == [[]] * 4


def test_cells_that_both_ran_the_checkouts_file_are_warned_of(project):
    write(project, {f"{n}/mine.py": f"SIZE = {len(n)}{LOADER}" for n in (".", "old", "newer")})
    sweep = project.json(*ALONE, "env.paths=[old],[newer]", "loader.factory=mine.py:loader")
    assert (sizes(sweep), codes(sweep)) == ([1, 1], {"same_source"})
    assert all("file_not_imported" in codes(trial) for trial in sweep["trials"])
    sweep = project.json(*ALONE, "env.paths=[old],[newer]", "loader.factory=mine:loader")
    assert (sizes(sweep), codes(sweep)) == ([3, 5], set())


IN_A_WORKER = """
import multiprocessing
import numpy as np
def size():
    import codec, helper
    return helper.SIZE
def loader(context):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        count = pool.apply(size)
    return [(np.zeros((count, 2)), np.zeros(count))] * 20
"""


def test_an_edit_and_an_upgrade_show_though_only_a_spawned_worker_imported_them(project):
    site = project.path / "site-packages"
    files = {"my-loader.py": IN_A_WORKER, "helper.py": "SIZE = 2", "site-packages/codec.py": ""}
    for name in ("codec", "idle"):
        files[f"site-packages/{name}-1.0.dist-info/RECORD"] = f"{name}.py,sha256=a,0"
    write(project, files)
    words = [*ALONE, "loader.factory=my-loader.py:loader"]
    prelude = f"import os; os.environ['PYTHONPATH'] = '{site}:' + os.getenv('PYTHONPATH', '')"
    first = project.json(*words, prelude=prelude)
    assert first["trials"][0]["environment"]["installed"]["idle"] == "1.0"

    write(project, {"helper.py": "SIZE = 30"})
    for name in ("codec", "idle"):
        (site / f"{name}-1.0.dist-info").rename(site / f"{name}-2.0.dist-info")
    second = project.json(*words, prelude=prelude)
    said = project.run("compare", first["sweep_id"], second["sweep_id"]).stdout
    assert "code of helper.py" in said and "codec" in said
    assert "idle" not in said and "the same" not in said

    resumed = project.json("resume", first["sweep_id"], "sweep.rounds=2", prelude=prelude)
    assert codes(resumed) == {"environment_changed"}
    assert "helper.py, package codec changed" in resumed["warnings"][0]["message"]


def test_files_run_as_they_would_without_bench(project):
    parser = "import argparse; p = argparse.ArgumentParser(); p.add_argument('--size', default=2)"
    files = {
        "train.py": f"{parser}\nSIZE = p.parse_args().size\nassert __name__ == 'train'{LOADER}",
        "src/proj/__init__.py": "",
        "src/proj/consts.py": "SIZE = 3",
        "src/proj/data/build.py": f"from ..consts import SIZE{LOADER}",
        "src/proj/named.py": f"from proj.consts import SIZE{LOADER}",
        "named-as-a-library/random.py": f"import random\nSIZE = random.randint(4, 4){LOADER}",
    }
    write(project, files)
    names = ",".join(f"{name}:loader" for name, text in files.items() if LOADER in text)
    sweep = project.json(*ALONE, f"loader.factory={names}")
    assert (statuses(sweep), sizes(sweep)) == (["finished"] * 4, [2, 3, 3, 4])
