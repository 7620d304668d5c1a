"""Sweeps whose jobs really run, through AWS's toolkit and the stand-in for its API."""

import itertools
import json
import shutil
import zipfile

import pytest

from s3_server import BUCKET
from standin import LAUNCHER, ON_STANDIN
from standin.job import SPOT_SHARE
from support import QUICK, SMALL_DATA, wait_for

PRICE = 3.6
PHASES = ("Starting", "Downloading", "Image", "Training", "Uploading")


def assert_phases(metrics, job):
    reported = {name: value for name, value in metrics.items() if name.startswith("job_")}
    spent = {f"job_{phase.lower()}_sec": job.seconds[phase] for phase in PHASES}
    if job.is_warm:
        del spent["job_image_sec"]
    elif "job_image_sec" not in reported and "total_sec" not in metrics:  # nobody saw it begin
        del spent["job_image_sec"], spent["job_downloading_sec"]
    assert reported == pytest.approx(spent, abs=1e-4)


def test_both_frameworks_train_over_every_mode_through_every_fault(project, aws):
    aws.prices["ml.m5.large"] = PRICE
    aws.errors["CreateTrainingJob"] = ["ThrottlingException", "ResourceLimitExceeded", "lost"]
    aws.errors["DescribeTrainingJob"] = [None, "ThrottlingException", "ThrottlingException"]
    aws.faults = ["capacity", "spot"]
    controller = project.start(
        *("data_source=file,fastfile,pipe", "framework=pytorch,tensorflow", "loader.workers=0"),
        *(*SMALL_DATA, "dataset.format=tfrecord", "dataset.shard_size=8", "model=small-cnn"),
        *("image_size=32", "batch_size=8", "measure.epochs=2", "sweep.rounds=1"),
        *(*LAUNCHER, "sagemaker.instance_type=ml.m5.large", "sagemaker.spot=true"),
        *("sweep.parallelism=2", "hydra.launcher.poll_sec=0.5"),
    )
    wait_for(lambda: len(aws.jobs) >= 4 or controller.poll() is not None, 300)
    controller.kill()
    said = controller.communicate()[1]
    assert "ResourceLimitExceeded" in said and "CapacityError" in said, said
    orphans = aws.running()
    assert orphans
    assert "may still be running and billing" in project.run("show").stdout

    resumed = project.run("resume", "--json")
    assert all(f"Reattaching to {job.name}" in resumed.stderr for job in orphans)
    result = json.loads(resumed.stdout)
    trials = {(t["params"]["framework"], t["params"]["data_source"]): t for t in result["trials"]}
    ran = [job for job in aws.jobs.values() if job.fault != "capacity"]
    assert sorted(job.cell for job in ran) == sorted(trial["cell"] for trial in trials.values())
    assert (len(ran), len(aws.jobs), aws.running(), aws.most_in_flight) == (6, 7, [], 2)
    for (framework, source), trial in trials.items():
        job, metrics = aws.jobs[trial["job"]["name"]], trial["metrics"]
        assert (trial["status"], job.status, metrics["samples"]) == ("finished", "Completed", 48)
        assert metrics["loss"] > 0 and "accuracy" in metrics
        assert f"/{framework}-training:" in job.request["AlgorithmSpecification"]["TrainingImage"]
        modes = {channel["InputMode"].lower() for channel in job.request["InputDataConfig"]}
        assert modes == {source}
        told = job.describe()
        assert metrics["billable_sec"] == told["BillableTimeInSeconds"]
        assert metrics["cost_usd"] == pytest.approx(metrics["billable_sec"] / 1000)
        assert_phases(metrics, job)
        discount = told["BillableTimeInSeconds"] / told["TrainingTimeInSeconds"]
        assert SPOT_SHARE <= discount < 1
        per_epoch = discount * metrics["epoch_sec"] / 1000
        assert metrics["cost_per_epoch_usd"] == pytest.approx(per_epoch)
        codes = [warning["code"] for warning in trial["warnings"]]
        assert ("spot_interrupted" in codes) == (job.fault == "spot")
        assert trial["params"]["cost.price_date"] == "2026-03-04"
    for framework in ("pytorch", "tensorflow"):
        assert trials[framework, "file"]["digest"] == trials[framework, "fastfile"]["digest"]
    assert {c["comparison"]["method"] for c in result["cells"] if c["comparison"]} == {"welch"}

    runs = {run.info.run_id: run for run in project.runs()}
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 7
    for trial in trials.values():
        data = runs[trial["run_id"]].data
        assert data.tags["bench.job"] == trial["job"]["name"]
        assert data.metrics["cost_usd"] == trial["metrics"]["cost_usd"]
    table = project.run("show", "--epochs", "7").stdout
    assert "billable s" in table and "7 epochs" in table and "Billed for the 7 jobs" in table
    assert "(AWS Price List, 2026-03-04)" in table and "may still be running" not in table
    creates = [when for operation, when in aws.calls if operation == "CreateTrainingJob"]
    assert sum(b - a < 0.9 for a, b in itertools.pairwise(creates)) <= 2  # botocore's own retries


def write_wheel(folder, name):
    folder.mkdir()
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "BATCHES = 3")
        info = f"{name}-1.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


LOADER = """
from pathlib import Path

import numpy as np
from parts.sizes import SIDE


def make(context):
    import bench
    import only_in_the_job
    from bench.vision.loaders.fast.kernel.binding import Kernel
    from bench.vision.recipe import Recipe

    Kernel(Recipe(True, 8, 0), as_bytes=True)  # raises unless it was shipped
    print("worker", bench.__file__)
    print(SIDE, Path("notes/a.txt").read_text())
    images = len(list(Path(context.root).glob("*/*.jpg")))
    return [(np.zeros((images, SIDE)), np.zeros(images))] * only_in_the_job.BATCHES
"""


def test_a_job_gets_the_worker_the_users_files_and_its_requirements(project, aws):
    files = {
        "my code/loader.py": LOADER,
        "my code/secret.py": "",
        "parts/__init__.py": "",
        "parts/sizes.py": "from .base import SIDE",
        "parts/base.py": "SIDE = 5",
        "notes/a.txt": "shipped",
    }
    for name, text in files.items():
        (project.path / name).parent.mkdir(exist_ok=True)
        (project.path / name).write_text(text)
    write_wheel(aws.folder / "wheels", "only_in_the_job")
    result = project.json(
        *(*QUICK, *ON_STANDIN, "loader.factory='my code/loader.py:make'", "measure.epochs=1"),
        *("sagemaker.files=[notes]", "sagemaker.requirements=[only_in_the_job],[no-such-thing]"),
        *("sweep.rounds=1", "sweep.order=interleave", "sagemaker.warm_pool_sec=60"),
        code=1,
    )
    (good, bad), (job, failed) = result["trials"], aws.jobs.values()
    code = job.folder / "ml/code"
    assert_phases(good["metrics"], job)
    assert_phases(bad["metrics"], failed)
    assert good["metrics"]["samples"] == 3 * 24 and good["metrics"]["install_sec"] > 0
    assert f"worker {code}/bench/__init__.py" in job.log and "5 shipped" in job.log
    shipped = {path.name for path in code.glob("user/**/*.*") if path.suffix != ".pyc"}
    assert shipped == {"loader.py", "__init__.py", "sizes.py", "base.py", "a.txt"}
    assert "pip could not install no-such-thing" in bad["reason"] and bad["reason"] in failed.reason
    assert "No matching distribution" in bad["log_tail"]
    assert (job.pool, failed.pool) == ("Reused", "Terminated")
    assert "billable_sec" in good["metrics"] and not [n for n in good["metrics"] if "cost" in n]
    assert "No price is known for ml.g6.2xlarge" in project.run("show").stdout


def test_file_systems_are_mounted_where_the_bucket_is_mirrored(project, aws):
    fsx, efs = "fs-0123456789abcdef0", "fs-12345678"
    aws.file_systems = {fsx: aws.folder / "fsx", efs: aws.folder / "efs"}
    aws.faults = ["hold"]
    cells = [
        f"data_source=fsx data_source.file_system_id={fsx} data_source.directory=/mount",
        f"data_source=efs data_source.file_system_id={efs}",
    ]
    controller = project.start(
        *(*QUICK, *ON_STANDIN, f"sweep.cells={json.dumps(cells)}", "sweep.order=interleave"),
        *("sagemaker.subnets=[subnet-12345678]", "sagemaker.security_group_ids=[sg-12345678]"),
        *("sweep.rounds=1", "sagemaker.prefix=mirrored", "--json"),
    )
    (job,) = wait_for(aws.running)
    bucket = f"sagemaker-us-east-1-{aws.account}"
    for item in aws.s3.list_objects_v2(Bucket=bucket, Prefix="mirrored/datasets")["Contents"]:
        path = aws.folder / "fsx/mount" / item["Key"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            shutil.copyfileobj(aws.s3.get_object(Bucket=bucket, Key=item["Key"])["Body"], file)
    job.fault = None
    linked, empty = json.loads(controller.communicate(timeout=200)[0])["trials"]
    assert linked["status"] == "finished"
    assert f"{efs} lacks the dataset's train/" in empty["reason"]
    sources = [job.request["InputDataConfig"][0]["DataSource"] for job in aws.jobs.values()]
    assert [s["FileSystemDataSource"]["FileSystemType"] for s in sources] == ["FSxLustre", "EFS"]


def test_a_managed_mlflow_is_reached_by_its_arn(project, aws, server):
    arn = f"{aws.arn}:mlflow-tracking-server/team"
    # A managed server keeps its artifacts in S3.
    project.mlflow(server).create_experiment("bench", f"s3://{BUCKET}/managed")
    reached = {"SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT": server}
    done = project.run(*QUICK, "sweep.rounds=1", f"tracking.uri={arn}", env=reached)
    assert "Cannot upload" not in done.stderr, done.stderr
    assert [run.info.status for run in project.runs(server)] == ["FINISHED"] * 2
    links = project.json("ui")["links"]
    assert links["mlflow"] == "https://team.example/auth?token=1"
    assert links["sweep"].startswith("https://team.example/#/experiments/")
