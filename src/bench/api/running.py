"""Starts a sweep, or finds one."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.api.arguments import plain, refuse, text, texts
from bench.api.sweep import Sweep
from bench.core.errors import InputError
from bench.host.processes import WITH_CALLER
from bench.report.wrapping import NO_WRAP
from bench.sweep.control.sharing import find_or_fetch
from bench.sweep.plan.input.overrides import literal
from bench.sweep.plan.schema import SETTINGS, is_free_key
from bench.sweep.store.sweep_folder import SweepFolder

_USAGE_ERROR, _PREFIX = 2, "bench: "


def run(
    overrides: str | Sequence[str] | Mapping[str, Any] = (),
    *,
    config_dirs: Sequence[str | os.PathLike[str]] = (),
) -> Sweep:
    """Run a sweep, as the command line would, with its progress on standard error.

    `overrides` is a line as typed, its words, or a mapping in which a list is swept. Bad ones raise
    InputError. Trials that fail do not raise: they are in the result.
    """
    is_one = isinstance(config_dirs, (str, bytes, os.PathLike))
    folders = texts("config_dirs", [config_dirs] if is_one else config_dirs, "a folder's path")
    words = _words(overrides)
    if words and "=" not in words[0] and not words[0].startswith("-"):
        raise InputError(f"{words[0]!r} is no override. Write KEY=VALUE.")
    # In a process of its own, since Hydra and a sweep's signal handlers are global.
    options = ["--json", *(f"--config-dir={folder}" for folder in folders)]
    command = [sys.executable, "-m", "bench", *options, *words]
    with tempfile.TemporaryFile() as output:
        code, error = _watch(command, output)
        output.seek(0)
        printed = output.read()
    if code == _USAGE_ERROR:
        raise InputError(error or "bench refused its arguments, as it has printed.")
    if not printed.startswith(b"{"):
        raise RuntimeError(f"bench ended with code {code} and no result. It has printed why.")
    if (result := json.loads(printed)).get("dry_run"):
        raise InputError("The plan is sound, but a dry run has no result. Leave out dry_run.")
    if error:
        print(error, file=sys.stderr)
    return Sweep(SweepFolder(Path(result["folder"])))


def load(id: str = "latest", *, tracking_uri: str | None = None) -> Sweep:
    """The sweep with this ID, or with a trial that has it, from here or from the tracking store."""
    uri = None if tracking_uri is None else text("tracking_uri", tracking_uri, "a store's address")
    return Sweep(find_or_fetch(text("id", id, "an ID as text, or 'latest'"), uri).sweep)


def _watch(command: list[str], output: Any) -> tuple[int, str]:
    """Return the exit code and the closing error. Ctrl-C stops the sweep in good order."""
    error: list[str] = []
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
        # A notebook's kernel that is restarted must not leave its sweep running.
        env=os.environ | {WITH_CALLER: "1", NO_WRAP: "1"},
    ) as process:
        assert process.stderr
        try:
            for line in process.stderr:
                if error or line.startswith(_PREFIX):
                    error.append(line)
                else:
                    sys.stderr.write(line)
        except BaseException:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(OSError):
                sys.stderr.writelines(process.stderr)
            raise
    return process.returncode, "".join(error).removeprefix(_PREFIX).strip()


def _words(overrides: str | Sequence[str] | Mapping[str, Any]) -> list[str]:
    if isinstance(overrides, Mapping):
        return list(_from_mapping(overrides, ""))
    wanted = "KEY=VALUE as text, a list of those, or a mapping of keys to values"
    if not isinstance(overrides, str):
        return texts("overrides", overrides, wanted)
    try:
        return shlex.split(text("overrides", overrides, wanted))
    except ValueError as error:
        raise InputError(f"Cannot split {overrides!r} into overrides ({error}).") from None


def _from_mapping(mapping: Mapping[str, Any], prefix: str) -> Iterator[str]:
    lists = {key for key, item in SETTINGS.items() if item.kind is list}
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _from_mapping(value, f"{key}.")
            continue
        value = plain(key, value)
        is_swept = isinstance(value, list) and (
            key not in lists or (bool(value) and all(isinstance(item, list) for item in value))
        )
        if is_swept and not value:
            refuse(key, value, "at least one value to sweep, or [[]] for an empty list")
        written = ",".join(map(literal, value)) if is_swept else literal(value)
        yield f"++{key}={written}" if is_free_key(key) else f"{key}={written}"
