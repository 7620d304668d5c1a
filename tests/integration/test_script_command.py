"""Which of a command's processes are taken for a script that runs without the watcher."""

import contextlib
import sys
from pathlib import Path

import pytest

from bench.core.config import TrialConfig
from bench.scenarios.script.command import Command
from support import wait_for

ORDERS = dict.fromkeys(["guard", "throttle", "stage", "determinism"])
# As `import torch` runs ldconfig. Until it has started the program, a child looks like the script.
STARTS_PROGRAMS = """
import subprocess, time

for _ in range(50):
    subprocess.run(["/bin/sleep", "0.02"], env={"LANG": "C"}, preexec_fn=lambda: time.sleep(0.02))
"""
# As setproctitle does, to make room for a title.
ERASES_VARIABLES = """
import ctypes

start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
ctypes.memset(start, 0, end - start)
"""
WAITS = """
import time

open("started", "w").close()
time.sleep(1000)
"""


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def running(script, *words):
    Path("train.py").write_text(script)
    folder = Path("watcher").absolute()
    folder.mkdir()
    command = Command(list(words), TrialConfig(), folder, ORDERS, [])
    try:
        yield command
    finally:
        command.kill()


def test_a_process_that_is_starting_another_program_is_watched():
    # With many words it takes long to read, and is likely to change meanwhile.
    with running(STARTS_PROGRAMS, sys.executable, "train.py", *map(str, range(200))) as command:
        while command.exit_code is None:
            assert command.unwatched() is None
        assert command.exit_code == 0


def test_a_process_that_has_erased_its_variables_is_watched():
    with running(ERASES_VARIABLES + WAITS, sys.executable, "train.py") as command:
        wait_for(Path("started").exists)
        assert command.unwatched() is None


@pytest.mark.parametrize(
    "words",
    [
        [sys.executable, "-I"],
        [sys.executable, "-u", "-E"],
        ["env", "-i", sys.executable],
        ["env", "PYTHONPATH=.", sys.executable],
    ],
)
def test_a_python_without_the_watcher_is_found(words):
    with running(WAITS, *words, "train.py") as command:
        wait_for(Path("started").exists)
        assert command.unwatched() == "train.py"
