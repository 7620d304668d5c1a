"""Checks that a trial with `code.rev` imported the code of its own commit."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.core.code import is_installed_file
from bench.core.config import MODULE_LIST, UNTRACKED_LIST, TrialConfig
from bench.core.events import Environment, Warned
from bench.host.packages import HASH_DIGITS
from bench.measure.reporter import Reporter
from bench.workload.import_log import hash_of_source

Lines = Sequence[dict[str, str]]


def check_imports(config: TrialConfig, lines: Lines, reporter: Reporter) -> None:
    """`lines` are those of an `ImportLog`."""
    if not (config.code.checkout and config.code.repository):
        return
    checkout = Path(config.code.checkout)
    own = [Path(line["file"]) for line in lines if "hash" in line]
    own = [file for file in own if not is_installed_file(file)]
    for warning in (*_from_working_tree(config, own), *_untracked(checkout, own)):
        reporter.warn(warning.code, warning.message)
    # A package that was built from the checkout is the commit's own.
    is_built = any(line.startswith(str(checkout)) for line in config.requirements)
    outside = [
        line for line in lines if "name" in line and not line["file"].startswith(f"{checkout}/")
    ]
    if shadowed := _shadowed(checkout, [x for x in outside if "hash" in x or not is_built]):
        reporter.send(Environment({"shadowed": shadowed}))


def _from_working_tree(config: TrialConfig, own: list[Path]) -> Iterator[Warned]:
    code = config.code
    for file in own:
        if file.is_relative_to(str(code.repository)) and not file.is_relative_to(
            str(code.checkout)
        ):
            yield Warned(
                "wrong_checkout",
                f"{file} ran from your working tree, and not from code.rev={code.rev}. Name your "
                "files by relative paths, and do not `cd` to the repository.",
            )
            return


def _untracked(checkout: Path, own: list[Path]) -> Iterator[Warned]:
    untracked = _listed(checkout / UNTRACKED_LIST)
    inside = [file.relative_to(checkout) for file in own if checkout in file.parents]
    if shared := sorted({str(file) for file in inside if any(map(file.is_relative_to, untracked))}):
        more = f" and {len(shared) - 3} more" if shared[3:] else ""
        yield Warned(
            "untracked_code",
            f"git does not track {', '.join(shared[:3])}{more}, so every commit ran today's copy. "
            "If that is built from your source, build it for each with env.requirements=[.].",
        )


def _shadowed(checkout: Path, outside: Lines) -> dict[str, dict[str, str]]:
    """By name, the commit's modules and packages in whose place others were imported.

    One may only be a spare copy of a library, so it matters if its `hash` differs between commits.
    """
    by_ending: dict[str, list[str]] = {}
    modules = _listed(checkout / MODULE_LIST)
    for path in modules:
        parts = path.split("/")
        for start in range(len(parts)):
            by_ending.setdefault("/".join(parts[start:]), []).append(path)
    found: dict[str, dict[str, str]] = {}
    for line in sorted(outside, key=lambda line: line["name"]):
        name, file = line["name"], Path(line["file"])
        is_package = file.name == "__init__.py"
        ending = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        if any(name.startswith(f"{known}.") for known in found):
            continue
        for path in by_ending.get(ending, ()):
            own, root = checkout / path, checkout / path.removesuffix(ending)
            if root != checkout and (root / "__init__.py").exists():
                continue  # it is part of another package
            if is_package and not _are_alike(own.parent, file.parent):
                continue
            folder = path.removesuffix("__init__.py")
            files = [each for each in modules if each.startswith(folder)] if is_package else [path]
            content = b"".join((checkout / each).read_bytes() for each in files)
            found[name] = {
                "file": str(file.parent if is_package else file),
                "folder": os.path.relpath(root, checkout),
                "hash": hash_of_source(content)[:HASH_DIGITS],
            }
    return found


def _are_alike(first: Path, second: Path) -> bool:
    """A package of the user's may only share its name with a library."""
    ours, theirs = ({path.name for path in each.glob("*.py")} for each in (first, second))
    return len(ours & theirs) >= len(ours | theirs) / 2


def _listed(file: Path) -> list[str]:
    with contextlib.suppress(OSError, ValueError):
        return list(json.loads(file.read_bytes()))
    return []
