"""The addresses of tracking stores."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from bench.core.errors import InputError
from bench.core.files import user_path
from bench.core.secrets import redact

SQLITE, FILES, ARN = "sqlite:///", "file:", "arn:"


def default_uri(outputs: Path) -> str:
    return f"{SQLITE}{outputs / 'mlflow.db'}"


def chosen_uri(configured: str | None) -> str | None:
    """The store that the user asked for, in a form that means the same from any folder."""
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri is None or uri.startswith("databricks"):
        return uri
    if uri.startswith(SQLITE):
        return f"{SQLITE}{_absolute(uri.removeprefix(SQLITE))}"
    if uri.startswith(FILES):
        return _absolute(unquote(re.sub("^file:(//(localhost)?)?", "", uri))).as_uri()
    if re.match(r"arn:|[\w+.-]+://", uri) and not uri.startswith("sqlite:"):
        return uri
    is_folder = uri.startswith(("/", ".", "~")) or uri == "mlruns" or Path(uri).is_dir()
    if not is_folder or uri.endswith((".db", ".sqlite")):
        raise InputError(
            f"{redact(uri)} is no address of a tracking store. Write it as http://HOST:PORT, "
            f"{SQLITE}FILE or file:FOLDER."
        )
    return _absolute(uri).as_uri()


def _absolute(path: str) -> Path:
    return user_path(path).absolute()
