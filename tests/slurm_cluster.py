"""A real Slurm of one node, with its own configuration, key and state.

It has a network namespace with nothing but loopback, since srun would listen on every address.
"""

import contextlib
import os
import shutil
import socket
import subprocess

import psutil

from support import wait_for

# Slurm resolves no address, not even 127.0.0.1, unless the machine has some other one.
_NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
_CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sacct", "sinfo")
_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
PlugStackConfig={folder}/plugstack.conf
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
JobRequeue=0
KillWait=5
NodeName=node NodeAddr=127.0.0.1 NodeHostname={host} CPUs=2 RealMemory=4000
PartitionName=main Nodes=node Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        # For bench, and for its jobs.
        self.environment = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{folder}/bin:{os.environ['PATH']}:/usr/sbin",
        }

    def run(self, *command):
        environment = os.environ | self.environment
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return sorted(self.run("squeue", "-hr", "-o%i", f"--states={states}").split())

    def clear(self):
        self.run("scancel", "--user=root")
        wait_for(lambda: not self.jobs())

    @contextlib.contextmanager
    def daemon(self, name, *command):
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, env=os.environ | self.environment, cwd=self.folder, stdout=log, stderr=log
            )
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.wait()


@contextlib.contextmanager
def one_node_slurm(folder):
    """It needs root. As on many small clusters, there is no accounting, so sacct only fails."""
    assert shutil.which("sbatch"), "The test needs Slurm. Run `make tools`."
    slurm = Slurm(folder)
    for name in ("bin", "state", "spool"):
        (folder / name).mkdir()
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, host=host))
    slurm.run("mungekey", f"--keyfile={folder}/munge.key")
    munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
    munged += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    isolated = ["unshare", "--net", "sh", "-c", f'{_NETWORK} && exec "$@"', "sh"]

    with contextlib.ExitStack() as stack:
        daemons = {"munged": stack.enter_context(slurm.daemon("munged", *isolated, *munged))}

        def has_started(file):
            for name, process in daemons.items():
                assert process.poll() is None, (folder / f"{name}.log").read_text()
            return (folder / file).exists()

        wait_for(lambda: has_started("munge.pid"))
        inside = ["nsenter", f"--target={daemons['munged'].pid}", "--net"]
        for name in _CLIENTS:
            client = folder / "bin" / name
            client.write_text(f'#!/bin/sh\nexec {" ".join(inside)} {shutil.which(name)} "$@"\n')
            client.chmod(0o755)
        for name, *options in (["slurmctld", "-i"], ["slurmd", "-N", "node"]):
            daemons[name] = stack.enter_context(slurm.daemon(name, *inside, name, "-D", *options))
            wait_for(lambda name=name: has_started(f"{name}.pid"))
        wait_for(lambda: has_started("slurmd.pid") and slurm.run("sinfo", "-ho%T") == "idle\n")
        stack.callback(slurm.clear)
        yield slurm
