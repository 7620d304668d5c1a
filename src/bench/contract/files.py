"""Versioned JSON files that are never seen half-written."""

import json
import os
from pathlib import Path
from typing import Any

from bench.contract.errors import InputError


def write_json(path: Path, content: dict[str, Any], version: int, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        json.dump({"format": version, **content}, file, indent=1, allow_nan=False)
        file.write("\n")
    partial.replace(path)


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Return the file's content, without its format number."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    check_format(content, version, path)
    return {key: value for key, value in content.items() if key != "format"}


def check_format(content: Any, version: int, path: Path) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} has no format number, so bench did not write it.")
    if found > version:
        raise InputError(
            f"{path} has format {found}, and this bench reads up to {version}. Upgrade bench."
        )
