"""Picks the command, and turns errors and signals into exit codes."""

import atexit
import contextlib
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence

from bench.cli.help import COMMANDS
from bench.core.code import load_function
from bench.core.errors import InputError, describe_os_error
from bench.host.processes import WITH_CALLER, die_with_parent

FAILED, USAGE_ERROR, INTERRUPTED = 1, 2, 130
# These may come before the command's name.
_BEFORE_COMMAND = ("--json", "--details", "-m", "--multirun")
# Commands that share a module. Any other is `main` in a module of its name. Only the chosen one
# is imported, since most take a good part of a second.
_FUNCTIONS = {
    "check": "run:check",
    "diagnose": "studies:diagnose",
    "tune": "studies:tune",
    "show": "results:show",
    "report": "results:report",
    "compare": "results:compare",
    "resume": "control:resume",
    "rerun": "control:rerun",
    "stop": "control:stop",
    "export": "sharing:export",
    "import": "sharing:import_",
    "sync": "sharing:sync",
    "ui": "sharing:ui",
}


def main(argv: Sequence[str] | None = None) -> int:
    if os.name == "nt":
        print("bench: Windows lacks the process control that it needs. Use WSL.", file=sys.stderr)
        return USAGE_ERROR
    _set_process_up()
    try:
        code = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except InputError as error:
        return _refuse(str(error), USAGE_ERROR)
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if isinstance(error, BrokenPipeError):  # as in `bench list | head`
            return 128 + signal.SIGPIPE
        return _refuse(describe_os_error(error), FAILED)
    finally:
        _flush_or_drop()
    return code


def _flush_or_drop() -> None:
    """Output that cannot be flushed would fail again at exit, and turn the exit code into 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _set_process_up() -> None:
    # Garbage collection over MLflow's objects costs seconds, on import and again at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    if os.environ.pop(WITH_CALLER, None):
        die_with_parent(signal.SIGTERM)
    output = sys.stdout
    if isinstance(output, io.TextIOWrapper) and (
        output.errors == "strict" or output.encoding != "utf-8"
    ):
        output.reconfigure(errors="replace")  # a terminal may have no × or ±


def _run(words: Sequence[str]) -> int:
    from bench.host.temporary import own_temporary_files

    # A script saved on Windows ends each line with a carriage return.
    arguments = _with_script([word.removesuffix("\r") for word in words])
    # Every run is a multirun.
    arguments = [word for word in arguments if word not in ("-m", "--multirun")]
    command = next((argument for argument in arguments if argument not in _BEFORE_COMMAND), "")
    if command in COMMANDS:
        arguments.remove(command)
    function = function_of(command)
    with own_temporary_files():
        return int(function(arguments))


def function_of(command: str) -> Callable[[list[str]], int]:
    """A word that is no command starts a sweep."""
    entry = _FUNCTIONS.get(command, f"{command}:main") if command in COMMANDS else "run:main"
    function: Callable[[list[str]], int] = load_function(f"bench.cli.{entry}")
    return function


def _with_script(words: list[str]) -> list[str]:
    """`-- COMMAND` is short for an override of `script.command`."""
    if "--" not in words:
        return words
    own, script = words[: words.index("--")], words[words.index("--") + 1 :]
    command = next((word for word in own if word not in _BEFORE_COMMAND), "")
    # For the others, and before overrides, it only ends the options.
    if command in COMMANDS and command not in ("diagnose", "tune", "rerun", "check", "bisect"):
        return words
    if script and all(re.match(r"[+~]*[a-z][\w./@]*=", word) for word in script):
        return words
    if not script:
        raise InputError("No command follows `--`. Write it as in `-- python train.py`.")
    from bench.sweep.plan.input.overrides import command_override

    return [*own, command_override(script)]


def _refuse(message: str, code: int) -> int:
    from bench.report.console import say

    say(f"bench: {message}")
    return code
