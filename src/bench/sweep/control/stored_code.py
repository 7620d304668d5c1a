"""The user code of a stored sweep: what needs consent to run, and restoring its source."""

import io
import tokenize
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import Any

from bench.core.code import INSTALLED, split_reference
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.events import SourceCode
from bench.core.journal import DamagedJournalError, JournalReader
from bench.core.secrets import redact
from bench.core.spec import TrialFolder
from bench.data.cache import built_once, hash_of
from bench.sweep.plan.replay import own_options

_PLACES = ("data_source.uri", "data_source.endpoint", "dataset.url")
_OF_JOB = ("sagemaker.image_uri", "sagemaker.requirements", "sagemaker.files")


@dataclass
class Risks:
    lines: dict[str, None] = field(default_factory=dict)
    # The text of each file, by where it lies now.
    sources: dict[Path, str] = field(default_factory=dict)

    def add(self, line: str) -> None:
        self.lines[redact(line)] = None


# Shows the risks, and raises InputError unless the user accepts them.
Consent = Callable[[Risks], None]


def stored_source(trials: Sequence[TrialFolder]) -> dict[str, Any]:
    for trial in trials:
        try:
            for event in JournalReader(trial.journal).events():
                if isinstance(event, SourceCode):
                    return event.content()
        except DamagedJournalError:
            continue
    return {"files": {}}


def restore_code(
    config: TrialConfig, source: dict[str, Any], typed: Sequence[str], risks: Risks
) -> None:
    """Point the config at the stored code: the original files if unchanged, else a cached copy."""
    stored = {
        key: name
        for key, name in config.factories().items()
        if not {key.partition("[")[0], key.removesuffix(".factory")} & set(typed)
    }
    for key, name in stored.items():
        risks.add(f"{key}={name}")
    files = {n: text for n, text in source["files"].items() if not n.startswith(f"{INSTALLED}/")}
    if not stored or not files:
        return
    root, paths = Path(source["root"]), source["paths"]
    if any(
        PurePosixPath(n).is_absolute() or ".." in PurePosixPath(n).parts for n in (*files, *paths)
    ):
        raise InputError("The stored source names files outside its own folder, and is refused.")
    home = root
    if any(_text_of(root / name) != text for name, text in files.items()):
        home = built_once(f"code-{hash_of(sorted(files.items()))}", lambda to: _write(files, to))
    risks.sources |= {home / name: text for name, text in files.items()}

    def moved(key: str, name: str) -> str:
        file, function = split_reference(name)
        if key in stored and Path(file).is_relative_to(root):
            return f"{home / Path(file).relative_to(root)}:{function}"
        return name

    config.relocate_factories(moved)
    found_anyway = {Path.cwd(), *(Path(name).parent for name in config.factories().values())}
    wanted = (home / path for path in paths)
    config.env.paths = [str(path) for path in wanted if path not in found_anyway and path.is_dir()]


def other_risks(config: TrialConfig, typed: Sequence[str], is_received: bool) -> Iterator[str]:
    params, keys = config.params(), ["env.python", "env.requirements"]
    if is_received:
        keys += [*_PLACES, *_OF_JOB, *(k for k in params if k.startswith("sagemaker.environment"))]
    yield from (f"{key}={params[key]}" for key in keys if key in params and key not in typed)
    for key in (key for key in own_options(config) if key not in typed):
        group = config.groups()[key]
        if group.impl.keys() - {"option", "in_job"}:
            yield f"{key}={group.name}, which is {group.impl}"


def _text_of(path: Path) -> str | None:
    try:
        return redact(decode_source(path.read_bytes())) if path.is_file() else None
    except (OSError, SyntaxError, ValueError):
        return None


def _write(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        declared, _ = tokenize.detect_encoding(io.BytesIO(text.encode("ascii", "replace")).readline)
        (folder / name).write_bytes(text.encode(declared))
