import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bench.host import gpus
from bench.host.cores import cgroup_quota
from bench.host.environment import describe_machine
from bench.worker.supervising.gpu_sampler import GpuSampler
from support import QUICK, planned


class NvmlError(Exception):
    pass


@pytest.fixture
def cards(monkeypatch):
    """Two absent GPUs. The second, like many, cannot report its power."""
    cards = [SimpleNamespace(uuid=f"GPU-{n}", gpu=n * 40, used=500e6, total=16e9) for n in (0, 1)]

    def power(card):
        if card is cards[1]:
            raise NvmlError
        return 70_000

    library = SimpleNamespace(
        NVMLError=NvmlError,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 2,
        nvmlDeviceGetHandleByIndex=cards.__getitem__,
        nvmlDeviceGetUUID=lambda card: card.uuid,
        nvmlDeviceGetName=lambda card: "Card",
        nvmlSystemGetDriverVersion=lambda: "580",
        nvmlDeviceGetMemoryInfo=lambda card: card,
        nvmlDeviceGetUtilizationRates=lambda card: card,
        nvmlDeviceGetPowerUsage=power,
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    gpus.nvml.cache_clear()
    yield cards
    gpus.nvml.cache_clear()


def test_only_the_trials_gpu_is_sampled(cards):
    sampler = GpuSampler()
    assert (sampler.sample(), sampler.summary()) == ({}, {})
    sampler.watch(["GPU-1"])
    cards[1].gpu, cards[1].used = 90, 2500e6
    assert sampler.sample() == {"gpu_1_percent": 90, "gpu_1_memory_mb": 2500}
    assert sampler.summary() == {"peak_gpu_mb": 2000, "other_gpu_percent": 40}
    sampler.watch(["GPU-0"])
    assert sampler.sample()["gpu_0_power_watts"] == 70


def test_auto_does_not_fall_back_from_a_gpu_that_pytorch_cannot_use(cards, monkeypatch):
    from bench.contract.errors import CannotRunError
    from bench.workloads.devices import auto

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(CannotRunError, match="device=cpu"):
        auto.open_device(planned().cells[0].config)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(tmp_path / "membership", tmp_path) == quota


def test_the_git_commit_of_the_users_project(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    git("init", "-q")
    (tmp_path / "f").write_text("1")
    git("add", "f")
    git("commit", "-qm", "first")
    commit = git("rev-parse", "HEAD").strip()
    assert describe_machine(tmp_path)["git"] == {"commit": commit, "dirty": False}
    (tmp_path / "f").write_text("22")
    assert describe_machine(tmp_path)["git"]["dirty"]


def test_memory_that_forked_workers_share_is_counted_once(project):
    (project.path / "forks.py").write_text(
        "import os, time, numpy as np\n"
        "shared = np.ones(300_000_000, np.uint8)\n"
        "for _ in range(3):\n"
        "    if os.fork() == 0:\n"
        "        own = np.ones(50_000_000, np.uint8); time.sleep(600)\n"
        "def loader(context):\n"
        "    return [(np.ones((1, 1)), np.ones(1))]\n"
    )
    settings = ["loader.factory=forks.py:loader", "measure.steps=2500", "sweep.rounds=1"]
    (trial,) = project.json(*QUICK, *settings)["trials"]
    assert 450 < trial["metrics"]["peak_rss_mb"] < 600


def test_a_busy_neighbour_and_a_narrow_affinity_are_noticed(project):
    pin = "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    with subprocess.Popen([sys.executable, "-c", pin + "exec('while True: pass')"]) as neighbour:
        try:
            run = pin + "from bench.cli.main import main; sys.exit(main())"
            settings = ["loader.workers=2", "measure.steps=500", "sweep.rounds=1", "--json"]
            command = [sys.executable, "-c", run, *QUICK, *settings]
            (trial,) = json.loads(subprocess.check_output(command, cwd=project.path))["trials"]
        finally:
            neighbour.kill()
    assert trial["environment"]["usable_cores"] == 1
    assert {"busy_machine", "too_many_workers"} <= {w["code"] for w in trial["warnings"]}
