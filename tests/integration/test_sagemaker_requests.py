"""What would be asked of SageMaker, and what is refused or skipped unasked. No credentials."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.data.index import Split
from bench.executors.sagemaker import aws
from bench.executors.sagemaker.request import data_of
from bench.executors.sagemaker.shipping import user_code
from bench.sweep.control.start import start
from bench.worker import install
from standin import LAUNCHER, OWN_IMAGE
from standin.model import validate
from support import PARTS, planned

VPC = ["sagemaker.subnets=[subnet-12345678]", "sagemaker.security_group_ids=[sg-12345678]"]
FSX = ["data_source=fsx", "data_source.file_system_id=fs-12345678", "data_source.directory=/m"]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


def dry_run(*overrides):
    fixed = ["sagemaker.region=eu-west-1", "sweep.rounds=1", "sweep.order=interleave"]
    return start([*LAUNCHER, *fixed, *overrides, "dry_run=true"], [])


def requests(*overrides):
    found = [json.loads(path.read_text()) for path in dry_run(*overrides).requests.values()]
    for request in found:
        validate("sagemaker", "CreateTrainingJob", request)
    return found


def test_job_settings_reach_the_request_and_sweep():
    role = "arn:aws:iam::210987654321:role/a/B"
    spot, pooled = requests(
        "sweep.cells=['sagemaker.spot=true sagemaker.instance_type=ml.g5.xlarge',"
        "'sagemaker.warm_pool_sec=60 sagemaker.instance_count=2']",
        *(*VPC, OWN_IMAGE, f"sagemaker.role={role}", "sagemaker.max_run_sec=100"),
        *("+sagemaker.tags={team:'Équipe 1',n:2}", "+sagemaker.environment.DEBUG=true"),
    )
    assert spot["StoppingCondition"] == {"MaxRuntimeInSeconds": 100, "MaxWaitTimeInSeconds": 200}
    assert spot["EnableManagedSpotTraining"] and "EnableManagedSpotTraining" not in pooled
    assert spot["ResourceConfig"]["InstanceType"] == "ml.g5.xlarge"
    assert pooled["ResourceConfig"] == {
        "InstanceType": "ml.g6.2xlarge",
        "InstanceCount": 2,
        "VolumeSizeInGB": 100,
        "KeepAlivePeriodInSeconds": 60,
    }
    assert spot["Tags"][:2] == [{"Key": "team", "Value": "Équipe 1"}, {"Key": "n", "Value": "2"}]
    assert (spot["RoleArn"], spot["Environment"]["DEBUG"]) == (role, "true")
    assert spot["VpcConfig"]["Subnets"] == ["subnet-12345678"]
    output = spot["OutputDataConfig"]["S3OutputPath"]
    assert output == "s3://sagemaker-eu-west-1-210987654321/bench/jobs"


def test_images_follow_the_framework_version_and_instance():
    found = requests("sagemaker.framework_version=2.10,2.6", "sagemaker.instance_type=ml.m5.large")
    found += requests("framework=tensorflow", "sagemaker.framework_version=2.19")
    images = [request["AlgorithmSpecification"]["TrainingImage"] for request in found]
    assert all(".dkr.ecr.eu-west-1." in image for image in images)
    assert [image.rpartition("/")[2] for image in images] == [
        "pytorch-training:2.10-cpu-py313",
        "pytorch-training:2.6-cpu-py312",
        "tensorflow-training:2.19-gpu-py312",
    ]
    assert found[0]["Environment"]["BENCH_CELL"] == "sagemaker.framework_version=2.10"


def test_the_instance_decides_what_is_skipped_and_not_this_machine():
    instances = "sagemaker.instance_type=ml.g5.xlarge,ml.c5.xlarge"
    outcome = dry_run(OWN_IMAGE, "loader=dali-gpu", instances, "data_source=fastfile,pipe")
    on_gpu, piped, on_cpu, _ = outcome.skip_reasons
    assert on_gpu is None and list(outcome.requests) == [0]
    assert "streams shards" in piped and "ml.c5.xlarge has none" in on_cpu


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["sagemaker.instance_type=ml.g5.xlarg"], "Did you mean ml.g5.xlarge"),
        (["sagemaker.instance_type=ml.g4dn.xlarge", "sagemaker.volume_size_gb=126"], "125 GB disk"),
        (["sagemaker.instance_type=ml.r5d.large"], "75 GB disk"),
        (["sagemaker.instance_type=ml.g7.2xlarge", "sagemaker.volume_size_gb=500"], "440 GB disk"),
        (["sagemaker.instance_type=ml.p5.4xlarge", "sagemaker.volume_size_gb=4000"], "3800 GB"),
        (["sagemaker.spot=true", "sagemaker.warm_pool_sec=5"], "cannot keep a warm pool"),
        (["sagemaker.spot=true", "sagemaker.max_wait_sec=5"], "at least 3600"),
        (["+sagemaker.tags.a='x,y'"], "sagemaker.tags: SageMaker would refuse 'x,y'"),
        ([f"+sagemaker.environment.A={'x' * 513}"], "at most 512 characters"),
        (["sagemaker.tags.a=1"], r"\+sagemaker.tags.a=VALUE"),
        (["sagemaker.role=arn:aws:iam::1:role/B"], "sagemaker.role: SageMaker would refuse"),
        (["sagemaker.bucket=s3://mine"], "no bucket's name"),
        (["sagemaker.files=[absent]"], "there is no .*absent"),
        (VPC[:1], "takes both"),
        (FSX, "only from its VPC"),
        ([*FSX[:2], *VPC], "needs data_source.directory"),
        ([*FSX, *VPC, "data_source.directory=/"], "mount name"),
        (["sagemaker.framework_version=2.1"], "no such pytorch image.*2.10"),
        (["sagemaker.py_version=py39"], "py310 or newer"),
        (["sagemaker.framework_version=2.6", "sagemaker.py_version=py310"], "py312"),
        (["sagemaker.max_cost_usd=1,2"], "whole sweep"),
        (["sagemaker.max_cost_usd=1", "cost.usd_per_hour=1"], r"would cost \$1.05"),
        (
            ["sagemaker.instance_type=ml.g5.xlarge,ml.g6.xlarge", "cost.usd_per_hour=1"],
            "cost.prices",
        ),
        (["hydra.launcher.poll_sec=0"], "seconds above 0"),
    ],
)
def test_a_bad_request_is_refused_with_its_key(overrides, said):
    with pytest.raises(InputError, match=said):
        dry_run(*overrides)
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ("instance_type=ml.p3.2xlarge", "no longer runs on the GPU.*framework_version=2.6"),
        ("instance_type=ml.p3.2xlarge framework_version=2.6", None),
        ("instance_type=ml.p3.2xlarge image_uri=own.example/a:1-cu130", "no longer runs"),
        ("instance_type=ml.p2.xlarge image_uri=own.example/a:1-cu124", r"2xlarge\. A real run"),
        ("instance_type=ml.g7e.2xlarge framework_version=2.6", "too old for the GPU"),
        ("instance_type=ml.p6e-gb200.36xlarge", "ARM processors"),
        ("instance_type=ml.p6e-gb200.36xlarge image_uri=own.example/arm:1", None),
    ],
)
def test_an_image_that_cannot_run_on_its_instance_would_be_refused(overrides, said):
    outcome = dry_run(*(f"sagemaker.{word}" for word in overrides.split()))
    assert len(outcome.requests) == 1 and len(outcome.refusals) == bool(said)
    assert not said or re.search(said, outcome.refusals[0])


def test_a_tensorflow_job_installs_no_pytorch_unasked():
    def loader_and_notes(*overrides):
        plan = dry_run("framework=tensorflow", *overrides).plan
        return plan.cells[0].config.loader.name, " ".join(plan.notes)

    loader, notes = loader_and_notes()
    assert loader == "tf-data" and "The jobs use loader=tf-data" in notes
    loader, notes = loader_and_notes("loader=pytorch-cpu")
    assert loader == "pytorch-cpu" and "installs gigabytes on billed time" in notes


def test_the_headline_sweep_is_three_jobs_when_packed():
    headline = ["loader=pytorch-cpu,dali-gpu", "model=resnet18,resnet50", "sweep.rounds=3"]
    apart = dry_run(OWN_IMAGE, *headline)
    assert len(set(apart.requests.values())) == 12
    assert "these 12 trials would be 3 jobs" in " ".join(apart.plan.notes)
    packed = dry_run(OWN_IMAGE, *headline, "sagemaker.pack=round")
    assert (len(packed.requests), len(set(packed.requests.values()))) == (12, 3)


@pytest.mark.parametrize(
    ("cells", "jobs"),
    [
        ("data_source=file,local,throttled,fastfile", 2),
        ("dataset.format=files,tfrecord batch_size=8,16", 2),
        ("sagemaker.instance_type=ml.g5.xlarge,ml.g6.xlarge batch_size=8,16", 2),
        ("data_source=pipe dataset.format=tfrecord batch_size=8,16", 2),
        ("sagemaker.instance_count=2 batch_size=8,16", 2),
    ],
)
def test_only_cells_with_the_same_instance_and_channels_share_a_job(cells, jobs):
    outcome = dry_run(OWN_IMAGE, "sagemaker.pack=round", *cells.split())
    assert len(set(outcome.requests.values())) == jobs


def test_a_dataset_in_another_region_is_refused(monkeypatch):
    class Bucket(BaseHTTPRequestHandler):
        def do_HEAD(self):
            """S3 names a bucket's region even to those who may not read it."""
            self.send_response(403)
            self.send_header("x-amz-bucket-region", "eu-north-1")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "testing")
        aws.client.cache_clear()
        try:
            aws.check_dataset_bucket("images", "eu-north-1")
            with pytest.raises(InputError, match=r"images is in eu-north-1.*run in us-west-2"):
                aws.check_dataset_bucket("images", "us-west-2")
        finally:
            server.shutdown()
            aws.client.cache_clear()


def test_each_instance_type_takes_its_own_price():
    prices = "+cost.prices={ml.g5.xlarge:1.5,ml.g6.xlarge:1}"
    plan = dry_run(OWN_IMAGE, "sagemaker.instance_type=ml.g5.xlarge,ml.g6.xlarge", prices).plan
    assert [cell.config.cost.usd_per_hour for cell in plan.cells] == [1.5, 1]


def test_job_settings_without_the_launcher_are_pointed_out():
    with pytest.raises(InputError, match="Add hydra/launcher=sagemaker"):
        planned("sagemaker.instance_type=ml.g5.xlarge")
    plan = planned("sagemaker.instance_type=ml.g5.xlarge,ml.m5.large", "hydra/launcher=local")
    assert plan.notes == ["sagemaker.instance_type has no effect outside SageMaker."]
    (cell,) = plan.cells
    assert not [key for key in cell.config.params() if key.startswith("sagemaker")]


@pytest.mark.parametrize(
    ("folders", "channels"),
    [
        (["train", "validation"], {"train": "train", "val": "validation"}),
        (["train", "train"], {"train": "train"}),
        (["", "val"], {"train": ""}),
        (["data", "data/val"], {"train": ""}),
    ],
)
def test_no_folder_is_in_two_channels(folders, channels):
    splits = [Split(n, f, [], None, 0) for n, f in zip(("train", "val"), folders, strict=True)]
    assert data_of(TrialConfig(), "s3://b/p", splits).folders == channels


def test_a_factory_named_by_module_is_shipped_unless_it_is_installed(monkeypatch):
    monkeypatch.syspath_prepend(PARTS.parent)
    config = TrialConfig()
    config.loader.factory, config.model.factory = "user_parts:Loader", "numpy:zeros"
    code = user_code(config, Path.cwd())
    assert (code.files, code.import_roots) == ([PARTS], [PARTS.parent])


@pytest.mark.parametrize(("driver", "build"), [(None, "120"), ((12, 8), "120"), ((13, 0), "130")])
def test_the_dali_that_is_installed_suits_the_driver(monkeypatch, driver, build):
    monkeypatch.setattr(install, "driver_cuda_version", lambda: driver)
    assert install.package_of("nvidia.dali") == f"nvidia-dali-cuda{build}"
    assert install.package_of("nvidia.dali", newest_cuda=12) == "nvidia-dali-cuda120"
