"""The code that a script ran: its Python, its packages, and the user's own files."""

import ast
import contextlib
import os
from pathlib import Path
from typing import Any

from bench.core.events import Environment, Resolved, SourceCode
from bench.core.script import named_files
from bench.host.environment import library_versions
from bench.host.packages import HASH_DIGITS, Packages
from bench.scenarios.trial import Trial
from bench.watcher.patching import is_users_file
from bench.workload.checkout_imports import check_imports
from bench.workload.import_log import ImportLog, hash_of_source
from bench.workload.user_code import source_texts


def report_code(trial: Trial, first_step: dict[str, Any] | None) -> None:
    """Without a first step, only the files that the command names are known."""
    config, workdir = trial.config, Path(trial.spec.workdir)
    named = named_files(config.command(), workdir)
    hashes = {_name(path, workdir): hash_of_source(path.read_bytes()) for path in named}
    trial.reporter.send(Resolved({}, code=hashes))
    own = dict.fromkeys(named)
    if first_step:
        lines = _import_lines(first_step["modules"], first_step["python"]["path"])
        own |= dict.fromkeys(Path(line["file"]) for line in lines if "hash" in line)
        trial.reporter.send(Environment(_facts(trial, first_step["python"], lines)))
        check_imports(config, lines, trial.reporter)
    root = Path(os.path.commonpath([workdir, *(path.parent for path in own)]))
    names = {path: str(path.relative_to(root)) for path in own}
    trial.reporter.send(SourceCode(source_texts(names), str(root), []))


def loader_call_at(line: str) -> str | None:
    """The call of a DataLoader that begins at /path/file.py:12."""
    file, _, number = line.rpartition(":")
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if not isinstance(node, ast.Call) or node.lineno != int(number):
                continue
            if ast.unparse(node.func).endswith("DataLoader"):
                return ast.unparse(node)
    return None


def _name(path: Path, workdir: Path) -> str:
    return os.path.relpath(path, workdir)


def _import_lines(modules: list[list[str]], search_path: list[str]) -> list[dict[str, str]]:
    """As in an `ImportLog`."""
    libraries = tuple(f"{f}/" for f in search_path if Path(f, "os.py").exists())
    lines = []
    for name, file in modules:
        if name.startswith("_bench_watcher") or name == "sitecustomize":
            continue
        if "-packages/" in file:
            lines.append({"name": name, "file": file})
        elif is_users_file(file) and not file.startswith(libraries) and "/_remote_" not in file:
            with contextlib.suppress(OSError):
                digest = hash_of_source(Path(file).read_bytes())[:HASH_DIGITS]
                is_main = name in ("__main__", "__mp_main__")
                lines.append(
                    {"name": Path(file).stem if is_main else name, "file": file, "hash": digest}
                )
    return lines


def _facts(trial: Trial, python: dict[str, Any], lines: list[dict[str, str]]) -> dict[str, Any]:
    """They replace those of bench's own Python."""
    packages = Packages(trial.config.env.paths, python["path"])
    return ImportLog.of(trial.spec).facts(lines, packages) | {
        "python": python["version"].split()[0],
        "python_build": python["version"],
        "packages": library_versions(python["path"]),
        "installed": packages.versions(),
    }
