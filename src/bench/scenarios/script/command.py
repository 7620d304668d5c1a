"""Starts a script's command under the watcher, reads its processes' records, and ends it."""

import contextlib
import io
import itertools
import json
import marshal
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

import bench.watcher
from bench.core.config import TrialConfig
from bench.core.errors import WorkloadError
from bench.core.script import named_files, split_variables
from bench.measure.turn_clock import TurnClock
from bench.scenarios.script.steps import Steps
from bench.watcher.log import STOP_FILE
from bench.watcher.patching import is_users_file
from bench.watcher.start import ORDERS, STACK_SIGNAL, STACKS

_SITE = str(Path(bench.watcher.__file__).with_name("site"))
# A shell script may replace PYTHONPATH. These are found in its place first, and put it back.
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
_LAUNCHER = """\
#!/bin/sh
case ":$PYTHONPATH:" in
  *:{site}:*) ;;
  *) export PYTHONPATH={site}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
IFS=:
for folder in $PATH; do
  if [ "$folder" != {own} ] && [ -x "$folder/{name}" ] && [ -f "$folder/{name}" ]; then
    exec "$folder/{name}" "$@"
  fi
done
echo "{name}: not found" >&2
exit 127
"""
# For a script's `finally` blocks and exit handlers, and for all ranks to reach the same step.
_GRACE_SECONDS = 10.0
# For a process to finish starting another program.
_SECOND_LOOK_SECONDS = 0.005
_FRAME = re.compile(r'File "(.+)", line (\d+)')


@dataclass
class Process:
    """One of the command's Python processes that has had something to tell."""

    pid: int
    steps: Steps = field(default_factory=Steps)
    # By kind, the facts of each of its rare records.
    notes: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # Its backward passes so far, which a GPU may not have finished.
    passes: int = 0
    offset: int = 0

    def note(self, kind: str) -> dict[str, Any] | None:
        return self.notes[kind][0] if kind in self.notes else None

    def is_gone(self) -> bool:
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True


class Command:
    def __init__(
        self,
        words: list[str],
        config: TrialConfig,
        folder: Path,
        orders: dict[str, Any],
        programs: list[Path],
        turns: TurnClock | None = None,
    ) -> None:
        """`folder` is for the watcher, and `programs` are folders to put first in PATH."""
        self._folder, self._turns = folder, turns
        self.processes: dict[int, Process] = {}
        (folder / ORDERS).write_text(json.dumps(orders), encoding="utf-8")
        (folder / STOP_FILE).touch()
        variables, words = split_variables(words)
        environment = _environment(config, variables)
        environment["_BENCH_WATCH"] = str(folder)
        launchers = _write_launchers(folder / "launchers", environment["PATH"])
        environment["PATH"] = os.pathsep.join(map(str, [launchers, *programs, environment["PATH"]]))
        self.started = time.perf_counter()
        try:
            self._process = subprocess.Popen(words, stdin=subprocess.DEVNULL, env=environment)
        except OSError as error:
            raise WorkloadError(
                f"{words[0]} cannot be run ({error.strerror}). Check the command, or start it with "
                "its interpreter, as in `-- python train.py`."
            ) from None

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def was_watched(self) -> bool:
        return (self._folder / STACKS).exists()

    @property
    def stepping(self) -> list[Process]:
        """In the order of their ranks."""
        found = [each for each in self.processes.values() if each.note("first_step")]
        return sorted(found, key=lambda process: process.notes["first_step"][0]["rank"])

    def notes(self, kind: str) -> list[dict[str, Any]]:
        """Of all processes, the earliest first."""
        found = [facts for each in self.processes.values() for facts in each.notes.get(kind, ())]
        return sorted(found, key=lambda facts: facts["time"])

    def is_running(self) -> bool:
        """A shell script may leave the training running behind it."""
        return self.exit_code is None or not all(each.is_gone() for each in self.stepping)

    def unwatched(self) -> str | None:
        """A script of the user's that a Python is running without the watcher, and its guard."""
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                if self._unwatched_script(process):
                    # It may have become another program while it was being read.
                    time.sleep(_SECOND_LOOK_SECONDS)
                    if script := self._unwatched_script(psutil.Process(process.pid)):
                        return script
        return None

    def read(self) -> bool:
        """Return whether the script has done anything since the last call."""
        has_news = False
        for entry in os.scandir(self._folder):
            if entry.name.startswith("records-"):
                pid = int(entry.name.removeprefix("records-"))
                process = self.processes.setdefault(pid, Process(pid))
                for record in _new_records(process, entry):
                    has_news = True
                    if self._turns and self._turns.stops:
                        record[1:3] = map(self._turns.at, record[1:3])
                    _take(process, record)
        return has_news

    def stop(self, after_passes: int, tick: Callable[[], None]) -> None:
        """Let the script end at a step's edge, and then kill all that is left."""
        with (self._folder / STOP_FILE).open("r+b", buffering=0) as file:
            file.write(b"%d" % after_passes)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            tick()
            self.read()
            if all(each.note("stopped") or each.is_gone() for each in self.stepping):
                break
            time.sleep(0.02)
        self.kill()

    def kill(self) -> None:
        """Parents go first, so that none sees a child end and goes on to its next command."""
        trackers = []
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                # It removes the others' semaphores and shared memory once they have gone.
                if "resource_tracker" in " ".join(process.cmdline()):
                    trackers.append(process)
                else:
                    process.kill()
        self._process.wait()
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline and not all(Process(t.pid).is_gone() for t in trackers):
            time.sleep(0.01)

    def where(self) -> list[tuple[str, int]]:
        """Print each process's stack. Return their frames, a stepping one's innermost first."""
        stepping = [each.pid for each in self.stepping]
        others = [each.pid for each in self._family()]
        path = self._folder / STACKS
        frames: list[tuple[str, int]] = []
        for pid in dict.fromkeys([*stepping, *others]):
            with contextlib.suppress(OSError):
                known = path.stat().st_size
                os.kill(pid, STACK_SIGNAL)
                time.sleep(0.05)
                stack = path.read_bytes()[known:].decode(errors="replace")
                if stack and len(frames) < 100:
                    print(f"Process {pid}:", *stack.splitlines()[1:9], sep="\n", file=sys.stderr)
                frames += [(file, int(line)) for file, line in _FRAME.findall(stack)]
        return frames

    def _unwatched_script(self, process: psutil.Process) -> str | None:
        if not (Path(process.exe()).name.startswith("python") and (script := _script_of(process))):
            return None
        flags = itertools.takewhile(lambda word: word[:1] == "-", process.cmdline()[1:])
        is_isolated = any(re.fullmatch(r"-[a-zA-Z]*[IES][a-zA-Z]*", flag) for flag in flags)
        if not is_isolated and _SITE in process.environ().get("PYTHONPATH", "").split(os.pathsep):
            return None
        # setproctitle erases the variables that others can see. The watcher keeps this file open.
        stacks = str((self._folder / STACKS).resolve())
        if any(file.path == stacks for file in process.open_files()):
            return None
        # One that has just ended shows no variables.
        return script if process.cmdline() else None

    def _family(self) -> list[psutil.Process]:
        """Parents first. The supervisor kills any that have left it."""
        try:
            first = psutil.Process(self._process.pid) if self.exit_code is None else None
            return [first, *first.children(recursive=True)] if first else []
        except psutil.Error:
            return []


def _script_of(process: psutil.Process) -> str | None:
    files = named_files(process.cmdline(), Path(process.cwd()))
    return next((f.name for f in files if f.suffix == ".py" and is_users_file(str(f))), None)


def _new_records(process: Process, entry: os.DirEntry[str]) -> Iterator[list[Any]]:
    if entry.stat().st_size > process.offset:
        with Path(entry).open("rb") as file:
            file.seek(process.offset)
            content = io.BytesIO(file.read())
        start = process.offset
        with contextlib.suppress(EOFError, ValueError):  # the last may be half written
            while True:
                records = marshal.load(content)
                process.offset = start + content.tell()
                yield from map(list, records)


def _take(process: Process, record: list[Any]) -> None:
    if record[0] == "passes":
        process.passes = record[3]
    elif record[0] == "note":
        process.notes.setdefault(record[3], []).append(json.loads(record[4]) | {"time": record[1]})
    else:
        process.steps.add(record)


def _environment(config: TrialConfig, variables: dict[str, str]) -> dict[str, str]:
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | variables
    folders = [environment.get("PATH", os.defpath)]
    if config.has_own_python:  # this process runs in that one
        folders.insert(0, str(Path(sys.executable).parent))
    environment["PATH"] = os.pathsep.join(folders)
    paths = [_SITE, *config.env.paths, environment.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


def _write_launchers(folder: Path, path: str) -> Path:
    folder.mkdir()
    places = {"site": shlex.quote(_SITE), "own": shlex.quote(str(folder))}
    for name in _LAUNCHERS:
        if shutil.which(name, path=path):
            (folder / name).write_text(_LAUNCHER.format(name=name, **places), encoding="utf-8")
            (folder / name).chmod(0o700)
    return folder
