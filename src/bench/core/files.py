"""Paths and S3 addresses, files that are never seen half-written, and versioned JSON."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from bench.core.errors import InputError
from bench.core.settings import from_dict

T = TypeVar("T")


def user_path(text: str) -> Path:
    """With its ~ expanded. `Path.expanduser` would raise for a name like ~draft.yaml."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden name to write to. The file gets its own when it is whole."""
    partial = path.parent / f".{path.name}.{os.getpid()}"
    try:
        yield partial
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_json(path: Path, content: dict[str, Any], version: int, mode: int = 0o666) -> None:
    with replacing(path) as partial:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            json.dump({"format": version, **content}, file, indent=1, allow_nan=False)
            file.write("\n")


def read_as(
    kind: type[T], path: Path, version: int, upgrade: Callable[[dict[str, Any]], None] | None = None
) -> T:
    """`upgrade` brings the content of a file of an older format up to date."""
    content = _read_versioned(path, version)
    try:
        if upgrade and content["format"] < version:
            upgrade(content)
        return from_dict(kind, {key: value for key, value in content.items() if key != "format"})
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Return the file's content, without its format number."""
    content = _read_versioned(path, version)
    del content["format"]
    return content


def _read_versioned(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    check_format(content, version, path)
    return dict(content)


def check_format(content: Any, version: int, path: Path) -> None:
    found = content.get("format") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} has no format number, so bench did not write it.")
    if found > version:
        raise InputError(
            f"{path} has format {found}, and this bench reads up to {version}. Upgrade bench."
        )


S3 = "s3://"


def split_s3(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key
