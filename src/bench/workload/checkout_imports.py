"""Checks that a trial with `code.rev` imported the code of its own commit."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.core.code import is_installed_file
from bench.core.config import UNTRACKED_LIST, TrialConfig
from bench.core.events import Warned


def import_warnings(config: TrialConfig, lines: Sequence[dict[str, str]]) -> Iterator[Warned]:
    """`lines` are those of an `ImportLog`."""
    if not (config.code.checkout and config.code.repository):
        return
    checkout, repository = Path(config.code.checkout), Path(config.code.repository)
    own = [Path(line["file"]) for line in lines if "hash" in line]
    own = [file for file in own if not is_installed_file(file)]
    for file in own:
        if repository in file.parents and checkout not in file.parents:
            yield Warned(
                "wrong_checkout",
                f"{file} ran from your working tree, and not from code.rev={config.code.rev}. "
                "Name your files by relative paths, and do not `cd` to the repository.",
            )
            break
    if not any(line.startswith(str(checkout)) for line in config.requirements):
        yield from _installed_copies(checkout, lines)
    untracked: list[str] = []
    with contextlib.suppress(OSError, ValueError):
        untracked = json.loads((checkout / UNTRACKED_LIST).read_bytes())
    inside = [file.relative_to(checkout) for file in own if checkout in file.parents]
    if shared := sorted({str(file) for file in inside if any(map(file.is_relative_to, untracked))}):
        more = f" and {len(shared) - 3} more" if shared[3:] else ""
        yield Warned(
            "untracked_code",
            f"git does not track {', '.join(shared[:3])}{more}, so every commit ran today's copy. "
            "If that is built from your source, build it for each with env.requirements=[.].",
        )


def _installed_copies(checkout: Path, lines: Sequence[dict[str, str]]) -> Iterator[Warned]:
    """A package of the repository that was imported from an ordinary install."""
    for line in lines:
        file, name = Path(line["file"]), line.get("name", ".")
        if "." in name or file.name != "__init__.py" or not is_installed_file(file):
            continue
        for folder in (checkout, checkout / "src"):
            if not (folder / name / "__init__.py").is_file():
                continue
            # A folder of the user's may only share its name with a library.
            ours, theirs = (_modules_in(package) for package in (folder / name, file.parent))
            if len(ours & theirs) > len(ours | theirs) / 2:
                yield Warned(
                    "wrong_checkout",
                    f"{name} was imported from {file.parent}, and not from the commit. Install it "
                    "with `pip install -e`, or add "
                    f"env.paths=[{os.path.relpath(folder, checkout)}].",
                )


def _modules_in(package: Path) -> set[str]:
    return {path.name for path in package.glob("*.py")}
