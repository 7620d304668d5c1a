"""The small file in which a prepared or uploaded dataset names its classes."""

import json
from pathlib import Path

from bench.core.errors import InputError
from bench.core.files import check_format
from bench.data.storage import Storage

DESCRIPTION_FORMAT = 1
DESCRIPTION = "bench-dataset.json"
# Lies in a prefix for as long as an upload to it is unfinished.
UPLOADING = "bench-upload-unfinished"


def description(classes: list[str] | None, **more: str) -> bytes:
    content = {"format": DESCRIPTION_FORMAT, "classes": classes, **more}
    return json.dumps(content, indent=1).encode() + b"\n"


def read_classes(storage: Storage) -> list[str] | None:
    path = storage.path(DESCRIPTION)
    try:
        content = json.loads(storage.read(DESCRIPTION))
        check_format(content, DESCRIPTION_FORMAT, Path(path))
        return None if content["classes"] is None else [str(name) for name in content["classes"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore or remove it.") from None
