"""The trial's process as its supervisor has it: started afresh, or forked by a template."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass

from bench.contract.spec import TrialFolder, TrialSpec
from bench.workloads.determinism import process_environment


@dataclass
class ForkedChild:
    """It waits to be started, and has the shape of a `subprocess.Popen`."""

    pid: int
    events: int
    starts: int
    # What its imports took in the template.
    import_sec: float
    returncode: int | None = None

    @staticmethod
    def named_by(words: list[str]) -> "ForkedChild":
        return ForkedChild(int(words[0]), int(words[1]), int(words[2]), float(words[3]))

    def poll(self) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


Child = ForkedChild | subprocess.Popen[bytes]


def start(folder: TrialFolder, spec: TrialSpec, forked: ForkedChild | None) -> tuple[Child, int]:
    """Return it with the descriptor that its events come on."""
    if forked:
        with contextlib.suppress(BrokenPipeError):  # its death will be noticed
            os.write(forked.starts, b"!")
        return forked, forked.events
    events, reports = os.pipe()
    with folder.log.open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "bench.worker.process", str(folder.path), str(reports)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[reports],
            env=os.environ | process_environment(spec.config),
        )
    os.close(reports)
    return process, events
