"""What commands write: JSON, and files."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.core.errors import InputError
from bench.core.files import replacing
from bench.sweep.plan.folders import YAML_ENDINGS


def print_json(content: dict[str, Any]) -> None:
    json.dump(content, sys.stdout, indent=2, allow_nan=False)
    print(flush=True)


def print_file(text: str) -> None:
    """It will be redirected to one, so it is UTF-8 whatever the terminal takes."""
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
    folders = [f"--config-dir={folder}" for folder in (path.parents[1], *config_dirs)]
    command = shlex.join(["python", "-m", "bench", *folders, f"+experiment={path.stem}"])
    return f"Wrote {path}. Run it: {command}"
