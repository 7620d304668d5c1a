"""Checks that a user's function exists, without running the file that holds it."""

import importlib.machinery
import importlib.util
import re
import symtable
import sys
from pathlib import Path

from bench.core.code import source_file, split_reference
from bench.core.errors import InputError, nearest_hint


def locate_factory(key: str, reference: str) -> str:
    """Return the reference with its file's path made absolute."""
    source, function = split_reference(reference)
    if not source or not function.isidentifier():
        raise InputError(
            f"{key}={reference} names no function. "
            "Write path/to/file.py:function or package.module:function."
        )
    if source.endswith(".py"):
        source = str(Path(source).expanduser().resolve())
    elif str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as the trial will
    reference = f"{source}:{function}"
    path = source_file(reference)
    if path is None:
        what = "no file" if source.endswith(".py") else "no importable module"
        raise InputError(f"{key}: there is {what} {source}. Check the name and the current folder.")
    if path.suffix in importlib.machinery.SOURCE_SUFFIXES:
        _check_defined(key, path, function)
    return reference


def _check_defined(key: str, path: Path, function: str) -> None:
    try:
        text = importlib.util.decode_source(path.read_bytes())
        symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{key}: {path} cannot be loaded: {error}.") from None
    bound = [
        symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
    ]
    # These can define names that only running the file would show.
    dynamic = re.search(r"import\s+\*|globals\(\)|^def __getattr__|^\s+global ", text, re.MULTILINE)
    if function not in bound and not dynamic:
        defined = [symbol.get_name() for symbol in symbols if symbol.is_namespace()]
        raise InputError(
            f"{key}: {path} has no function {function}. {nearest_hint(function, bound)}"
            f"It defines: {', '.join(defined) or 'nothing'}."
        )
