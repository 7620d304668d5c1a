"""Checkpoints, going on from them, and starting from given weights."""

import os
import shutil

import pytest
import safetensors.torch
import torch
import torchvision

import trainer_parts
from bench.core.errors import WorkloadError
from support import STORED, wait_for
from trainer import PARTS, POINTS, hooks, net, ran

# Every source of state: dropout, shuffling, Adam's moments and a schedule.
RUN = ["optimizer=adam", "measure.epochs=4", "checkpoint.enabled=true", "eval.every_epochs=1"]
NOISY = [*POINTS, *RUN, "+model.options={dropout:0.3,norm:true}", "+loader.options.shuffle=true"]
IMAGES = [
    "model=small-cnn",
    "image_size=16",
    "batch_size=5",
    "aug_load=1",
    "loader.workers=1",
    *RUN,
]
TF = ["framework=tensorflow", "schedule=cosine"]
CASES = {
    "scheduler": [*NOISY, "schedule=custom", f"schedule.factory='{PARTS}:halving'"],
    "images": [*IMAGES, "device=cpu", "schedule=cosine", "schedule.interval=step"],
    "dali": [*IMAGES, "device=cpu", "loader=dali-cpu", "dataset.format=tfrecord"],
    "keras": [*NOISY, *TF, f"model.factory='{PARTS}:keras_net'"],
    "cuda": [*NOISY, "device=cuda", "precision=fp16"],
}


def broken(path, *settings, at=13):
    with pytest.raises(RuntimeError, match="struck"):
        ran(path, *settings, *hooks("Strike", how="raise", at=at))


@pytest.mark.parametrize("case", [*list(CASES)[:-1], pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_broken_run_goes_on_to_the_same_weights_and_series(tmp_path, case):
    whole = ran(tmp_path / "whole", *CASES[case])
    broken(tmp_path, *CASES[case])
    joined = ran(tmp_path, *CASES[case], *hooks("Strike"))
    assert joined.metrics["resumed_epoch"] == 2 and joined.digest == whole.digest
    for name in ("step_loss", "train_loss", "val_loss", "lr"):
        assert joined.series(name) == whole.series(name) != {}
    for name in ("samples", "steps", "best_val_top1", "checkpoints"):
        assert joined.metrics[name] == whole.metrics[name]
    assert joined.result.trace.content() == whole.result.trace.content()
    assert joined.metrics["train_sec"] == pytest.approx(joined.series("train_sec", "epoch")[4])
    kept = sorted(path.stem for path in joined.folder.checkpoints.iterdir())
    assert kept == ["best", "epoch-0003", "epoch-0004", "final"]
    assert joined.metrics["checkpoint_sec"] > 0 < joined.metrics["checkpoint_mb"]


@pytest.mark.parametrize(("framework", "how"), [("pytorch", "hang"), ("mxnet", "kill")])
def test_a_killed_sweep_or_trial_resumes_to_the_digest_of_an_unbroken_one(project, framework, how):
    model = [f"model.factory='{PARTS}:gluon_net'"] * (framework == "mxnet")
    settings = [*NOISY, f"framework={framework}", *model, *hooks("Strike", how=how)]
    settings += ["+hooks.options.at=0,13", "sweep.order=interleave", "sweep.rounds=1"]
    if how == "kill":
        assert "Go on from the failed trials' checkpoints" in project.run(*settings, code=1).stdout
    else:
        controller = project.start(*settings)
        wait_for(lambda: (project.path / "struck").exists() or controller.poll() is not None, 300)
        controller.kill()
        controller.communicate()
    whole, joined = project.json("resume")["trials"]
    assert (joined["digest"], joined["metrics"]["resumed_epoch"]) == (whole["digest"], 2)
    for name in ("val_loss", "step_loss"):
        points = [project.mlflow().get_metric_history(t["run_id"], name) for t in (whole, joined)]
        first, second = ([(point.step, point.value) for point in each] for each in points)
        assert sorted(first) == sorted(second) != []


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    whole = ran(tmp_path / "whole", *NOISY)
    broken(tmp_path, *NOISY)
    last = tmp_path / "0000/checkpoints/epoch-0002.pt"
    weights = torch.load(last)["model"]["0.weight"].numpy().tobytes()
    last.write_bytes(last.read_bytes().replace(weights, bytes(len(weights))))
    joined = ran(tmp_path, *NOISY, *hooks("Strike"))
    assert (joined.metrics["resumed_epoch"], joined.digest) == (1, whole.digest)
    assert "fails its checksum" in joined.warnings["checkpoint_damaged"]


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    broken(tmp_path, *NOISY)
    files = {path: path.read_bytes() for path in (tmp_path / "0000/checkpoints").iterdir()}

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WorkloadError, match="No space left"):
        ran(tmp_path, *NOISY, *hooks("Strike"))
    assert {path: path.read_bytes() for path in files} == files


def test_another_trial_trains_on_from_a_checkpoint_or_starts_anew_with_its_weights(tmp_path):
    whole = ran(tmp_path / "whole", *NOISY, "checkpoint.keep=4")
    given = [*NOISY, "measure.epochs=2", f"weights.path='{whole.folder.checkpoints}/epoch-0002.pt'"]
    on = ran(tmp_path / "on", *given, "weights.reset_epoch=false")
    assert (on.digest, list(on.series("val_loss", "epoch"))) == (whole.digest, [3, 4])
    assert on.metrics["samples"] == 80
    other = ran(tmp_path / "other", *given, "weights.reset_epoch=false", "optimizer.weight_decay=1")
    assert other.digest != whole.digest
    anew = ran(tmp_path / "anew", *given)
    assert list(anew.series("val_loss", "epoch")) == [1, 2] and anew.digest != whole.digest


@pytest.mark.parametrize(("name", "case"), [("final.pt", "scheduler"), ("final.npz", "keras")])
def test_checkpoints_of_format_1(tmp_path, name, case):
    path = STORED / "checkpoints-1" / name
    given = [
        *CASES[case],
        "measure.epochs=1",
        f"weights.path='{path}'",
        "weights.reset_epoch=false",
    ]
    assert list(ran(tmp_path / "on", *given).series("val_loss", "epoch")) == [5]
    (tmp_path / "0000/checkpoints").mkdir(parents=True)
    shutil.copy(path, tmp_path / f"0000/checkpoints/epoch-0004{path.suffix}")
    joined = ran(tmp_path, *CASES[case], "measure.epochs=5")
    assert (joined.metrics["samples"], len(joined.series("step_loss"))) == (200, 25)


def test_a_keras_models_own_losses_count(tmp_path):
    plain, decayed = (
        ran(
            tmp_path / l2,
            *POINTS,
            *TF,
            f"model.factory='{PARTS}:keras_net'",
            "measure.steps=1",
            f"+model.options.l2={l2}",
        )
        for l2 in ("0", "1")
    )
    assert decayed.metrics["loss"] > plain.metrics["loss"] + 1


def started_from(path, *settings):
    still = ["optimizer.lr=0", "measure.steps=1", "checkpoint.enabled=true"]
    done = ran(path.parent, *settings, *still)
    return done, torch.load(done.folder.checkpoints / "final.pt")["model"]


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        lambda own, path: torch.save({"state_dict": {f"module.{k}": own[k] for k in own}}, path),
    ],
    ids=["plain", "safetensors", "nested"],
)
def test_weights_that_fit_are_loaded_and_the_others_named(tmp_path, save):
    given, path = net(outputs=3).state_dict() | {"extra": torch.ones(1)}, tmp_path / "weights"
    del given["0.bias"]
    save(given, path)
    done, final = started_from(path, *POINTS, f"weights.path='{path}'")
    assert torch.equal(final["0.weight"], given["0.weight"])
    assert (done.metrics["tensors_loaded"], done.metrics["tensors_unfit"]) == (1, 4)
    for said in ("4.weight (3×16 there, 6×16 here)", "file: 0.bias", "model: extra"):
        assert said in done.warnings["weights_unfit"]
    with pytest.raises(WorkloadError, match=r"weights\.strict=false"):
        started_from(path, *POINTS, f"weights.path='{path}'", "weights.strict=true")


def test_torchvisions_weights_come_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url
    given = torchvision.models.squeezenet1_1().state_dict()
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(given, tmp_path / "hub/checkpoints" / url.rpartition("/")[2])
    model = ["model=torchvision", "model.arch=squeezenet1_1", "image_size=32", "loader.workers=0"]
    done, final = started_from(tmp_path / "a", *model, "device=cpu", "weights.torchvision=DEFAULT")
    assert torch.equal(final["features.0.weight"], given["features.0.weight"])
    assert "classifier.1.bias (1000 there, 3 here)" in done.warnings["weights_unfit"]


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("case", ["zip", "legacy", "keras"])
def test_loading_runs_no_code(tmp_path, case):
    path, planted = tmp_path / "weights.npz", MakesAFolder(tmp_path / "ran")
    if case == "keras":
        trainer_parts.np.savez(path, a=trainer_parts.np.array(planted, object))
    else:
        torch.save({"0.weight": planted}, path, _use_new_zipfile_serialization=case == "zip")
    with pytest.raises(WorkloadError, match=r"runs no code|plain arrays"):
        ran(tmp_path, *CASES.get(case, NOISY), f"weights.path='{path}'")
    assert not (tmp_path / "ran").exists()
