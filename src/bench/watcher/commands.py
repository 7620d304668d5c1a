"""Stand-ins for rm, mv, cp, tee and mkdir, so that a shell's changes go through the guard too.

They know the common options. Any other is an error, and nothing is changed.
"""

from __future__ import annotations

import getopt
import os
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from . import files

# The options of each command, as getopt writes them.
_LETTERS = {"rm": "rRfdv", "mv": "fnuvt:T", "cp": "fnuvt:TrRapdLP", "tee": "ai", "mkdir": "pm:v"}
_LONG_OPTIONS = {
    "rm": "recursive force dir verbose",
    "mv": "force no-clobber update verbose target-directory= no-target-directory",
    "cp": (
        "force no-clobber update verbose target-directory= no-target-directory "
        "recursive archive dereference no-dereference"
    ),
    "tee": "append ignore-interrupts",
    "mkdir": "parents mode= verbose",
}
# Every other long option starts with its letter.
_LETTER_OF = {"--no-target-directory": "T", "--dereference": "L", "--no-dereference": "P"}
NAMES = tuple(_LETTERS)


def main(folder: str, command: str, *words: str) -> int:
    try:
        options, operands = _parse(command, list(words))
    except getopt.GetoptError as failure:
        print(
            f"{command}: {failure} by bench's stand-in for {command}, which protects your files. "
            "To run the real one, set script.guard=false.",
            file=sys.stderr,
        )
        return 1
    files.install(folder)

    if command == "tee":
        return _tee(options, operands)
    if not operands and not (command == "rm" and "f" in options):
        return _report(command, "missing operand")
    if command == "rm":
        return _for_each(command, operands, partial(_remove, options))
    if command == "mkdir":
        return _for_each(command, operands, partial(_make_folder, options))

    target = options["t"] if "t" in options else operands.pop()
    is_into_folder = "T" not in options and os.path.isdir(target)
    if not operands:
        return _report(command, "missing destination")
    if not is_into_folder and (len(operands) > 1 or "t" in options):
        return _report(command, f"target '{target}' is not a directory")
    transfer = _move if command == "mv" else _copy

    def transfer_one(source: str) -> None:
        if is_into_folder:
            transfer(options, source, os.path.join(target, os.path.basename(source.rstrip("/"))))
        else:
            transfer(options, source, target)

    return _for_each(command, operands, transfer_one)


def _parse(command: str, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options by their letters, and the operands."""
    found, operands = getopt.gnu_getopt(words, _LETTERS[command], _LONG_OPTIONS[command].split())
    options = {_LETTER_OF.get(name, name.lstrip("-")[0]): value for name, value in found}
    if "R" in options or "a" in options:
        options["r"] = ""
    if options.get("m", "").strip("01234567"):
        raise getopt.GetoptError(f"mode {options['m']} not recognized")
    return options, operands


def _report(command: str, problem: object) -> int:
    print(f"{command}: {problem}", file=sys.stderr)
    return 1


def _for_each(command: str, operands: list[str], action: Callable[[str], None]) -> int:
    status = 0
    for operand in operands:
        try:
            action(operand)
        except OSError as failure:
            status = _report(command, failure)
    return status


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(options: dict[str, str], path: str) -> None:
    if "f" in options and not os.path.lexists(path):
        return
    if path and os.path.basename(path.rstrip("/")) in ("", ".", ".."):
        raise OSError(f"refusing to remove '{path}'")
    if _is_folder(path) and "r" in options:
        shutil.rmtree(path)
    elif _is_folder(path) and "d" in options:
        os.rmdir(path)
    else:
        os.unlink(path)


def _make_folder(options: dict[str, str], path: str) -> None:
    if "p" not in options:
        os.mkdir(path)
    elif os.path.isdir(path):
        return
    else:
        os.makedirs(path, exist_ok=True)
    if options.get("m"):
        os.chmod(path, int(options["m"], 8))


def _is_kept(options: dict[str, str], source: str, target: str) -> bool:
    if not os.path.lexists(target):
        return False
    if "u" in options and os.path.getmtime(target) >= os.path.getmtime(source):
        return True
    return "n" in options


def _move(options: dict[str, str], source: str, target: str) -> None:
    if _is_kept(options, source, target):
        return
    if _is_folder(target):
        os.rename(source, target)  # shutil would move it into that folder
    else:
        shutil.move(source, target)


def _copy(options: dict[str, str], source: str, target: str) -> None:
    keeps_symlinks = "L" not in options and any(letter in options for letter in "rPd")
    keeps_metadata = "p" in options or "a" in options
    is_symlink = keeps_symlinks and os.path.islink(source)
    if os.path.isdir(source) and not is_symlink:
        if "r" not in options:
            raise OSError(f"-r not specified; omitting directory '{source}'")
        if f"{os.path.realpath(target)}/".startswith(f"{os.path.realpath(source)}/"):
            raise OSError(f"cannot copy '{source}' into itself")
        if not os.path.isdir(target):
            os.mkdir(target)
        for name in os.listdir(source):
            _copy(options, os.path.join(source, name), os.path.join(target, name))
        if keeps_metadata:
            shutil.copystat(source, target)
    elif _is_kept(options, source, target):
        return
    elif is_symlink:
        if os.path.lexists(target):
            os.unlink(target)
        os.symlink(os.readlink(source), target)
    else:
        is_new = not os.path.exists(target)
        shutil.copyfile(source, target)
        if keeps_metadata:
            shutil.copystat(source, target)
        elif is_new:
            shutil.copymode(source, target)


def _tee(options: dict[str, str], paths: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN if "i" in options else signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    outputs = [sys.stdout.buffer]
    mode = "ab" if "a" in options else "wb"
    with ExitStack() as stack:
        status = _for_each(
            "tee", paths, lambda path: outputs.append(stack.enter_context(open(path, mode)))
        )
        while block := os.read(0, 1 << 16):
            for output in outputs:
                output.write(block)
                output.flush()
    return status
