"""Stopping the command while it builds an environment."""

import os
import shlex
import signal
import sys

import pytest

from support import QUICK, is_alive, wait_for

# A Python whose venv step starts two programs and waits, as pip does for a compiler.
SLOW_PYTHON = """#!/bin/sh
[ "$1" = -m ] || exec {python} "$@"
sleep 600 & child=$!
orphan=$(setsid sleep 600 >/dev/null 2>&1 & echo $!)
echo $$ $child $orphan > pids.partial && mv pids.partial pids
wait
"""


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_no_process_of_the_build_is_left(project, number, code):
    python, pids = project.path / "python", project.path / "pids"
    python.write_text(SLOW_PYTHON.format(python=shlex.quote(sys.executable)))
    python.chmod(0o755)
    command = project.start(*QUICK, f"env.python={python}", "env.requirements=[never-installed]")
    wait_for(pids.exists)
    started = list(map(int, pids.read_text().split()))
    try:
        assert all(map(is_alive, started))
        command.send_signal(number)
        wait_for(lambda: not any(map(is_alive, started)), seconds=20)
    finally:
        for pid in filter(is_alive, started):
            os.kill(pid, signal.SIGKILL)
    command.communicate(timeout=30)
    assert command.returncode == code
