"""Errors whose message is meant for the user, and so needs no traceback."""

import difflib
import errno
from collections.abc import Iterable

_OS_REMEDIES = {
    errno.ENOSPC: "The disk is full. Free some space.",
    errno.EDQUOT: "Free some space, or have the quota raised.",
    errno.EROFS: "Make it writable, or move it to where you can write.",
    errno.EACCES: "Check its owner and permissions.",
    errno.EMFILE: "Raise `ulimit -n`.",
}


class InputError(Exception):
    """Bad usage, config or input. The message names the cause and the remedy."""


class CannotRunError(Exception):
    """The trial needs something that this machine lacks, so it is skipped."""


class WorkloadError(Exception):
    """A model or loader broke its contract, so the trial fails."""


class HaltedError(Exception):
    """The sweep cannot go on for now. What has run is kept, and the rest can be resumed."""


def describe_os_error(error: OSError, usual_place: object = None) -> str:
    place = error.filename or usual_place
    remedy = _OS_REMEDIES.get(error.errno or 0, "")
    cause = error.strerror or str(error)
    if place:
        cause += f": {place}"
    return f"{cause}. {remedy}".strip()


def choices_hint(given: str, choices: Iterable[str]) -> str:
    """List the valid choices, led by the nearest one if `given` looks like a slip."""
    valid = sorted(choices)
    return f"{nearest_hint(given, valid)}Valid choices: {', '.join(valid)}."


def nearest_hint(given: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(given.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[near[0]]}? " if near else ""
