import json
import subprocess
import sys

import pytest

from bench.host.cores import cgroup_quota
from bench.host.environment import describe_machine
from support import QUICK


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
