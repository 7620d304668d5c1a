"""`import bench`, and the notebook."""

import json
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import bench
from made_up import sweep_in
from manual import ROOT
from support import QUICK, SMALL_DATA

NOTEBOOK = ROOT / "examples/augmentation.ipynb"


def test_sweeps_run_one_after_another_and_load_again(project, monkeypatch):
    monkeypatch.chdir(project.path)
    with pytest.raises(bench.InputError, match="Did you mean batch_size"):
        bench.run("batchsize=2")
    first = bench.run([*QUICK, "sweep.rounds=1", "+loader.options.fault=raise"])
    settings = dict(word.replace("'", "").split("=") for word in QUICK)
    settings |= {"label": ["a, b", "é"], "sweep": {"rounds": 2}, "loader.options.ms": 30}
    second = bench.run(settings | {"measure.steps": 20})
    assert (first.status, first.trials[0].status, second.status) == ("failed", "failed", "finished")
    assert [cell.trials[0].params["label"] for cell in second.cells] == ["a, b", "é"]
    shown = project.json("show", second.id)
    assert vars(*second.comparisons.values()) == shown["cells"][1]["comparison"]
    loaded = bench.load(second.trials[0].run_id[:9])
    assert (loaded.trials, bench.load().id) == (second.trials, second.id)
    means = loaded.trials_frame().groupby("cell").samples_per_sec.mean()
    assert list(means) == pytest.approx(list(loaded.cells_frame().samples_per_sec))
    assert len(loaded.steps_frame()) == 4 * 20
    assert loaded.system_frame().query("in_window").groupby("run_id").cpu_percent.count().size == 4
    assert first.system_frame().empty


def test_every_plot_is_a_figure_or_says_why_not(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_OUTPUTS", str(tmp_path))
    sweep_in(tmp_path, ["a", "<b>"], gpus=1)
    sweep = bench.load()
    for kind in ("throughput", "time", "steps", "heatmap", "utilisation", "loss", "cost"):
        assert ">&lt;b&gt;<" in sweep.plot(kind)._repr_svg_()
    with pytest.raises(bench.InputError, match="measured nothing"):
        sweep.plot("accuracy")
    assert "&lt;b&gt; is fastest" in sweep.report(tmp_path / "a.html").read_text()


def test_importing_bench_imports_nothing_else():
    script = "import sys, bench; print([name for name in sys.modules if name.startswith('bench.')])"
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == []


def test_the_notebook_runs(project):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (place,) = (
        n for n, c in enumerate(notebook.cells) if "parameters" in c.metadata.get("tags", ())
    )
    small = [*SMALL_DATA, "device=emulated", "batch_size=4", "measure.seconds=1", "sweep.rounds=1"]
    small += ["loader=pytorch-cpu,dali-cpu,dali-gpu", "image_size=32", "sweep.check=false"]
    notebook.cells.insert(place + 1, nbformat.v4.new_code_cell(f"overrides = {small}"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": project.path}}).execute()
    shown = [o["data"] for c in notebook.cells for o in c.get("outputs", ()) if "data" in o]
    assert "one round is too few" in shown[0]["text/html"]
    assert sum("image/svg+xml" in data or "image/png" in data for data in shown) == 2
