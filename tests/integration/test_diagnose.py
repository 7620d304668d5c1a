"""The stages of a diagnosis, what is made of their figures, and the profiler's trace."""

import json
import shlex

import numpy as np
import pytest

import paced
from bench.analysis.diagnosis import diagnoses
from bench.analysis.sweep import reduce_sweep
from bench.analysis.trial import Caveat, TrialResult
from bench.core.errors import CannotRunError, InputError
from bench.core.events import WindowEvidence
from bench.data.sources import local
from bench.data.sources.source import Request
from bench.report.answer import answer
from bench.report.limits import limits
from bench.report.studies.diagnosis import next_steps
from bench.sweep.control.start import start
from bench.sweep.plan.studies import diagnosis_plan
from bench.sweep.store.create import specs_of
from support import PLAIN, SMALL_DATA, make_job, planned
from trainer import POINTS, ran

SHORT = "measure.seconds=0.1"
EMULATED = ("device=emulated",)
PLANS = {}


def plan_of(*overrides):
    if overrides not in PLANS:
        PLANS[overrides] = diagnosis_plan(planned(*overrides), [], may_have_gpu=True)
    return PLANS[overrides]


def diagnosed(rates, overrides=EMULATED, kind="emulated", **more):
    """`more` are further metrics by stage. A stage without a rate has failed."""
    plan, trials = plan_of(*overrides), []
    for spec in specs_of(plan, "key", [0] * len(plan.cells)):
        stage, params = spec.config.stage, spec.config.params()
        params |= {"device.kind": kind, "loader.workers": 2, "loader.readers": 2}
        trial = TrialResult(spec, params | {"dataset.format": "files"}, "failed")
        if rate := rates.get(stage):
            trial.status, trial.environment = (
                "finished",
                {"usable_cores": 4, "gpus": kind == "cuda"},
            )
            trial.metrics = {"samples_per_sec": rate, "samples": 3 * rate, "window_sec": 3}
            trial.metrics |= (
                {"bytes_read": 3e5 * rate} if "read" in stage else {"steps": 3 * rate / 32}
            )
            trial.metrics |= more.get(stage, {})
            trial.window = WindowEvidence(longest_wait_sec=0, closing_wait_sec=0)
        trials.append(trial)
    result = reduce_sweep(trials)
    return diagnoses(result)[0], result


def rates(storage=9000, preprocess=1000, loader=None, step=2000, transfer=None):
    loader = loader or min(storage, preprocess)
    found = {"read-cold": storage, "read-warm": 50_000, "preprocess": preprocess, "loader": loader}
    return found | {"step": step, "transfer": transfer, "all": min(loader, step, transfer or step)}


@pytest.mark.parametrize(
    ("given", "bottleneck", "speedup", "after"),
    [
        (rates(storage=200), "storage", 10, 1000),
        (rates(preprocess=250), "preprocessing", 8, 2000),
        (rates(step=400), "compute", 1, 1000),
        (rates(transfer=500), "transfer", 4, 1000),
    ],
)
def test_the_least_capacity_is_the_bottleneck_and_the_next_is_predicted(
    given, bottleneck, speedup, after
):
    found, result = diagnosed(given, ("device=cuda",), "cuda")
    assert (found.bottleneck, found.max_speedup) == (bottleneck, pytest.approx(speedup))
    assert found.if_free[bottleneck] == pytest.approx(after)
    assert f"The bottleneck is {bottleneck}" in answer(result)
    commands = [shlex.split(command)[3:] for _, command in next_steps(found)]
    sweeps = [planned(*words[1:]) for words in commands if words[0] == "-m"]
    assert sweeps and all(plan.cells[0].config.device.name == "cuda" for plan in sweeps)


def on_gpu(step, **more):
    """A step of 16 ms alone, behind a loader that could do 4,000 samples/s."""
    return diagnosed(rates(preprocess=4000), ("device=cuda",), "cuda", step=step, **more)


@pytest.mark.parametrize(
    "evidence", [{"launch_ms": 16, "kernel_ms": 0.32}, {"launch_ms": 16, "gpu_busy_fraction": 0.02}]
)
def test_a_gpu_that_waits_for_its_kernels_is_bound_by_launch(evidence):
    found, result = on_gpu(evidence)
    assert (found.bottleneck, found.capacities["launch"]) == ("launch", pytest.approx(2000))
    assert found.capacities["compute"] == pytest.approx(100_000)
    assert found.if_free["launch"] == pytest.approx(4000)
    assert "kernels for only 2% of a step" in answer(result)
    commands = [shlex.split(command)[4:] for _, command in next_steps(found)]
    assert [words[-1] for words in commands[:3]] == [
        "batch_size=32,128",
        "compile=false,true",
        "cuda_graphs=false,true",
    ]
    assert all(planned(*words).cells for words in commands)


def test_without_compute_the_launching_would_remain():
    found, _ = on_gpu({"launch_ms": 10, "kernel_ms": 15.9})
    assert (found.bottleneck, found.capacities["launch"]) == ("compute", pytest.approx(3200))
    assert found.if_free["compute"] == pytest.approx(3200)


@pytest.mark.parametrize(
    "step", [{"launch_ms": 4, "launch_cpu_ms": 0.8, "kernel_ms": 16}, {"gpu_busy_fraction": 1.0}]
)
def test_a_host_that_spins_while_it_waits_for_the_gpu_needs_no_core_for_that(step):
    """The loader needs 3.9 of the 4 cores for the step's 2,000 samples/s."""
    loading = {"trial_cores": 7.8}
    found, _ = on_gpu(step | {"trial_cores": 1.0}, loader=loading, preprocess=loading)
    assert found.modelled == pytest.approx(2000)


def test_a_hand_over_is_hidden_only_while_the_host_has_time_to_spare():
    serial = {"handover_sec": 0.008}
    hidden, _ = on_gpu({"launch_ms": 4, "kernel_ms": 16}, loader=serial)
    starved, _ = on_gpu({"launch_ms": 16, "kernel_ms": 4}, loader=serial)
    synchronised, result = on_gpu({"launch_ms": 16, "gpu_busy_fraction": 0.99}, loader=serial)
    assert hidden.modelled == pytest.approx(32 / 0.016)
    assert starved.modelled == synchronised.modelled == pytest.approx(32 / 0.024)
    assert synchronised.bottleneck == "compute" and "launch" not in synchronised.capacities
    assert any("The step waits for the GPU" in line for line in limits(result))


def test_the_cores_of_a_gpu_loader_are_not_predicted():
    spinning = {"trial_cores": 1.0}
    overrides = ("device=cuda", "loader=pytorch-gpu")
    found, result = diagnosed(rates(), overrides, "cuda", loader=spinning, preprocess=spinning)
    assert {step.needs_cores for step in found.what_if} == {None}
    assert any("spins while it waits" in line for line in limits(result))


def test_reads_from_ram_count_as_warm_and_the_cold_figure_is_pointed_out():
    found, result = diagnosed(rates(storage=200, loader=1000), all={"resident_fraction": 1.0})
    assert (found.bottleneck, found.capacities["storage"]) == ("preprocessing", pytest.approx(5e4))
    assert any("storage would be the bottleneck, at 200" in line for line in limits(result))


def test_a_loader_with_fewer_readers_than_assumed_is_still_bound_by_storage():
    found, _ = diagnosed(rates(storage=3000, loader=200))
    assert (found.bottleneck, found.capacities["storage"]) == ("storage", pytest.approx(250))


def test_a_loader_that_has_its_data_in_memory_is_not_bound_by_slow_storage():
    found, _ = diagnosed(rates(storage=100, loader=1000))
    assert (found.bottleneck, "storage" in found.capacities) == ("preprocessing", False)


def test_storage_that_the_loader_bypasses_is_not_its_bottleneck():
    given = rates(storage=200, preprocess=1000, loader=800)
    found, result = diagnosed(given, loader={"trial_cores": 2})
    assert found.bottleneck == "storage"
    found.cells["loader"].finished[0].reported.append(Caveat("storage_bypassed", ""))
    assert diagnoses(result)[0].bottleneck == "preprocessing"


def test_a_loader_without_a_queue_adds_its_time_to_the_steps():
    serial = {"handover_sec": 32 / 1000}
    found, result = diagnosed(rates(storage=1000, preprocess=4000), loader=serial)
    assert found.modelled == pytest.approx(1 / (1 / 1000 + 1 / 2000))
    assert any("add up to 670" in line for line in limits(result))


def test_what_it_takes_to_feed_a_published_step():
    found, _ = diagnosed(rates(), preprocess={"trial_cores": 2.0})
    h100 = found.what_if[-1]
    assert h100.needs_samples_per_sec == pytest.approx(400 / 0.224)
    assert h100.needs_cores == pytest.approx(2 * 400 / 0.224 / 1000)
    assert (h100.needs_mb_per_sec, h100.samples_per_sec) == pytest.approx((40 / 0.224, 1000))


@pytest.mark.parametrize(
    ("cores", "bottleneck"), [(1.9, "preprocessing"), (1.0, "preprocessing"), (0.1, "storage")]
)
def test_without_controlled_reads_busy_cores_decide_and_that_is_said(cores, bottleneck):
    given = {"loader": 100, "all": 100, "step": 2000}
    found, result = diagnosed(given, loader={"trial_cores": cores})
    assert found.bottleneck == bottleneck and bottleneck not in found.if_free
    assert any("told apart only" in line for line in limits(result))


def test_there_is_no_diagnosis_without_the_step():
    found, result = diagnosed(rates() | {"step": None})
    assert found.bottleneck is None and "no diagnosis" in answer(result)


def test_only_the_stages_that_apply_are_planned():
    def stages(*overrides):
        return {cell.config.stage for cell in plan_of(*overrides).cells}

    assert "transfer" in stages("device=cuda") - stages(*EMULATED)
    assert stages(*POINTS, "task=load") == {"all", "loader", "transforms"}
    whole_run = plan_of("measure.epochs=2", "schedule=cosine", "eval.every_epochs=1")
    assert not any(
        cell.config.has_callbacks or cell.config.measure.epochs for cell in whole_run.cells
    )
    with pytest.raises(InputError, match="one device"):
        start(["device.count=2"], [], lambda plan: diagnosis_plan(plan, [], True))


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_reading_counts_samples_and_bytes_cold_and_warm(format, tmp_path):
    size = make_job().timed_split.sizes.mean()
    for stage, resident in (("read-cold", 0), ("read-warm", 1)):
        found = ran(tmp_path, f"stage={stage}", f"dataset.format={format}", SHORT).metrics
        assert found["bytes_read"] / found["samples"] == pytest.approx(size, rel=0.5)
        assert found["samples_per_sec"] == found["samples"] / found["window_sec"]
        assert found["resident_fraction"] == pytest.approx(resident, abs=0.2)


@pytest.mark.parametrize("format", [[], ["dataset.format=tfrecord", "dataset.shard_size=2"]])
def test_of_a_large_dataset_only_a_part_is_brought_into_ram(format, monkeypatch):
    job = make_job(*format)
    monkeypatch.setattr(local, "MOST_BYTES", job.timed_split.bytes // 3)
    request = Request(
        job.config.data_source, job.dataset, [job.timed_split], job.scratch, job.report
    )
    dataset, source = local.in_ram(request, 2, is_mount=False)
    part = dataset.splits["train"]
    assert 4 <= len(part) <= 10
    assert [entry.name for entry in source.entries()] == list(part.files)


def test_the_step_and_the_copy_run_on_one_batch_of_a_stopped_loader(tmp_path):
    step, copy = (ran(tmp_path, *POINTS, f"stage={stage}", SHORT) for stage in ("step", "transfer"))
    assert step.metrics["samples"] == 8 * step.metrics["steps"] and step.metrics["loss"] >= 0
    assert copy.metrics["samples"] == 8 * copy.metrics["steps"] and "loss" not in copy.metrics
    with pytest.raises(CannotRunError, match="PyTorch"):
        ran(tmp_path, *POINTS, "stage=transfer", "device=emulated")


def test_a_loader_without_a_queue_hands_over_no_faster_than_it_works(tmp_path):
    serial = ["loader=custom", f"loader.factory='{paced.__file__}:Serial'", "+loader.options.ms=20"]
    assert ran(tmp_path, *serial, "stage=loader", SHORT).metrics["handover_sec"] >= 0.02


def test_a_profile_leaves_the_result_as_it_was(tmp_path):
    plain, traced = (
        ran(tmp_path, *POINTS, "measure.steps=3", f"profile={p}") for p in (False, True)
    )
    assert plain.digest == traced.digest and traced.metrics["steps"] == 3
    phases = [event.name for event in traced.phases]
    assert phases[-2:] == ["finish", "profile"]
    events = json.loads((traced.folder.artifacts / "profile/trace.json").read_text())["traceEvents"]
    assert {"step", "wait for data", "aten::linear"} <= {event["name"] for event in events}


def test_the_command_on_a_custom_loader_behind_slow_storage(project):
    words = [*SMALL_DATA, "loader=custom", f"loader.factory='{PLAIN}:Honest'", "loader.workers=0"]
    words += ["data_source=throttled", "data_source.latency_ms=100", "batch_size=2"]
    words += ["image_size=32", "device=emulated", "device.step_ms=5", SHORT, "profile=true"]
    found = project.json("diagnose", *words, "--step-ms=50")
    assert found["bottleneck"] == "storage"
    assert list(found["capacities"]) == ["storage", "preprocessing", "compute"]
    assert found["capacities"]["storage"] <= 10 and found["max_speedup"] > 1
    assert [step["needs_samples_per_sec"] for step in found["what_if"]][1:] == [40]
    assert "data_source=throttled,local" in found["next_steps"][-2]["command"]
    (trace,) = project.path.glob("outputs/mlartifacts/*/artifacts/profile/trace.json")
    assert np.sum([e["name"] == "step" for e in json.loads(trace.read_text())["traceEvents"]]) == 12
    (report,) = project.path.glob("outputs/mlartifacts/*/artifacts/report.html")
    assert "What to try" in report.read_text()

    shown = project.run("show", "--step-of=latest", "--step-of=H100").stdout
    assert f"run {found['sweep_id'][:8]} (emulated)" in shown and "on an H100" in shown
    again = project.json("rerun", "latest", "data_source.latency_ms=50", "dry_run=true", "--yes")
    assert (len(again["cells"]), again["compare"]) == (6, None)
