"""What commands write: JSON, files, and the result of a sweep that has just run."""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.analysis.sweep import SweepResult
from bench.core.errors import InputError
from bench.core.files import replacing
from bench.report.console import print_document, say
from bench.report.json_output import JSON_FORMAT, dry_run_json, sweep_json
from bench.report.studies import findings_of
from bench.report.sweep import SweepDocument, dry_run_document
from bench.sweep.plan.folders import YAML_ENDINGS
from bench.sweep.store.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from bench.sweep.plan.planner import DryRun

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}
GATE_CODES = {None: 0, "passed": 0, "failed": 1, "unsure": 3}


def print_json(content: dict[str, Any]) -> None:
    json.dump(content, sys.stdout, indent=2, allow_nan=False)
    print(flush=True)


def print_fields(**fields: Any) -> None:
    """As JSON, after the number of its format."""
    print_json({"format": JSON_FORMAT, **fields})


def print_file(text: str) -> None:
    """The output will be redirected to a file, so it is UTF-8 whatever the terminal uses."""
    sys.stdout.buffer.write(text.encode("utf-8", "replace"))


def write_text(path: Path, text: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(text.encode("utf-8", "replace"))
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another place.") from None


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists already. Remove it, or name a new file.")


def is_experiment(path: Path) -> bool:
    return path.parent.name == "experiment" and path.suffix in YAML_ENDINGS


def how_to_run(path: Path, config_dirs: Sequence[str] = ()) -> str:
    if not is_experiment(path):
        return f"Wrote {path}. As FOLDER/experiment/NAME.yaml, it runs with --config-dir FOLDER."
    from bench.sweep.plan.input.overrides import literal

    folders = [f"--config-dir={folder}" for folder in (path.parents[1], *config_dirs)]
    command = shlex.join(["python", "-m", "bench", *folders, f"+experiment={literal(path.stem)}"])
    return f"Wrote {path}. Run it: {command}"


def print_sweep(sweep: SweepFolder, result: SweepResult, with_details: bool) -> None:
    print_document(SweepDocument(sweep, result).for_terminal(with_details), blank_line_first=True)


def print_outcome(
    sweep: SweepFolder, halt: str | None, options: argparse.Namespace, **more: Any
) -> int:
    """Show a sweep that has just been run, and return its exit code. `more` is for its JSON."""
    result = sweep.read()
    if options.json:
        print_json(sweep_json(sweep, result) | {"selected_trial": None} | more)
    else:
        print_sweep(sweep, result, options.details)
    if halt:
        say(f"bench: {halt}")
        return GATE_CODES["unsure"] if result.gate else _EXIT_CODES["failed"]
    if result.gate and result.status != "interrupted":
        return GATE_CODES[result.gate]
    return _EXIT_CODES[result.status] or int(findings_of(result).has_fault)


def print_dry_run(outcome: "DryRun", as_json: bool) -> int:
    if as_json:
        print_json(dry_run_json(outcome))
    else:
        print_document(dry_run_document(outcome))
    return 0
