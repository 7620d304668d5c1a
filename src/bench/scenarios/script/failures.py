"""Why a script gave no result, in words."""

import re
import signal

from bench.core.config import TrialConfig
from bench.core.script import short_line
from bench.host.memory import lacks_shared_memory
from bench.host.processes import describe_exit
from bench.scenarios.script.command import Command
from bench.scenarios.trial import Trial
from bench.watcher.patching import is_users_file

SKIP_REASONS = {
    "no_loader": "The script's batches come from no DataLoader, so its loading and its step cannot "
    "be run apart.",
    "one_epoch": "The script's DataLoader gives no batch when it is started again, so it cannot be "
    "run alone.",
    "keras": "For Keras, only a tf.data.Dataset can be run apart from the step, and its time "
    "cannot be split.",
    "ended": "The script ended before its time could be split. Let it train for longer.",
}
_HOW_TO_JOIN = (
    "bench joins a script through PYTHONPATH. Add to that, as in PYTHONPATH=src:$PYTHONPATH, and "
    "run Python without -I, -E or -S, and outside any container."
)
_WHAT_COUNTS = (
    "A step is a backward pass or an optimizer step of PyTorch, or a batch of `fit` in Keras 3."
)
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: )?(\w[\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NOT_DETERMINISTIC = re.compile(r"(\S+) does not have a deterministic implementation")
_LONGEST_CAUSE = 400


def ending(command: Command, trial: Trial) -> str:
    """For a command that has failed, or has ended without a step."""
    code, steps = command.exit_code or 0, _steps(command)
    when = f"after {steps} steps" if steps else "before its first step"
    if errors := command.notes("error"):
        error = errors[0]
        place = f" at {short_line(error['line'], trial.spec.workdir)}" if error["line"] else ""
        lines = error["message"].strip().splitlines() or [""]
        # The error of a loader's worker, or of a spawned rank, ends in the original one.
        cause = lines[-1] if "Traceback" in error["message"] else f"{error['type']}: {lines[0]}"
        return _explained(cause, f"The script crashed{place}, {when}", error["python"])
    if code:
        tail = trial.folder.log_tail()
        found = _ERROR_LINE.findall(tail) or tail.splitlines()[-1:]
        opening = f"The command {describe_exit(code)} {when}"
        if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return (
                f"{opening}. That often means out of memory: use fewer workers or smaller batches."
            )
        return _explained(found[-1], opening, "its Python") if found else f"{opening}."
    if not command.was_watched:
        return f"The command ended, and started no Python that could be watched. {_HOW_TO_JOIN}"
    return f"The script ended without taking a training step. {_WHAT_COUNTS} Check that it trains."


def not_watched(script: str) -> str:
    return f"{script} was killed as it started, since it could not be watched. {_HOW_TO_JOIN}"


def hang(command: Command, config: TrialConfig) -> str:
    frames = [(file, line) for file, line in command.where() if is_users_file(file)]
    place = f" It was at {short_line('{}:{}'.format(*frames[0]), '.')}." if frames else ""
    seconds = f"{config.timeout:g} s"
    if command.stepping:
        what = f"The script hung: no progress for {seconds}, after {_steps(command)} steps.{place}"
    elif command.was_watched:
        what = f"The script hung, or took no training step within {seconds}.{place} {_WHAT_COUNTS}"
    else:
        what = f"The command hung, or started no Python that could be watched within {seconds}."
    return f"{what} If it is only slow, raise timeout."


def too_few_steps(command: Command) -> str:
    return (
        f"The script ended after {_steps(command)} of its steps, which were all warm-up, so there "
        "is nothing to time. Let it train for longer."
    )


def _steps(command: Command) -> int:
    return max((len(each.steps.done) + 1 for each in command.stepping), default=0)


def _explained(cause: str, opening: str, python: str) -> str:
    if missing := _NO_MODULE.search(cause):
        return (
            f"{opening}: it needs {missing[1]}, which {python} lacks. Install it there, or name "
            "the Python that has it, as in `-- .venv/bin/python train.py`."
        )
    if lacking := _NOT_DETERMINISTIC.search(cause):
        return (
            f"{opening}: {lacking[1]} has no deterministic form. Replace the operation, or use "
            "determinism=cudnn."
        )
    if "shared memory" in cause or "</torch_" in cause:
        return f"{opening}. {lacks_shared_memory()}"
    return f"{opening}: {cause.strip()[:_LONGEST_CAUSE].rstrip('.:')}. Its log has the rest."
