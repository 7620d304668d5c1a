"""Which of the user's files a trial needs, found without running them."""

import ast
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.core.code import import_root, is_installed_file, source_file, split_reference
from bench.core.config import TrialConfig
from bench.core.errors import InputError

_MOST_BYTES = 500_000_000


@dataclass(frozen=True)
class UserCode:
    files: list[Path]
    # The folders that its modules are imported from, other than a factory's own.
    import_roots: list[Path]


def user_code(config: TrialConfig, workdir: Path) -> UserCode:
    """Each factory's file, the user's modules that those import, and `sagemaker.files`."""
    sys.path += [p for p in (*config.env.paths, str(workdir)) if p not in sys.path]  # as in a trial
    on_path = [*config.env.paths, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    roots = [workdir, *(Path(path).absolute() for path in on_path if path)]
    files: dict[Path, None] = {}
    for key, reference in config.factories().items():
        source, path = split_reference(reference)[0], source_file(reference)
        if path is None:
            raise InputError(f"{key}: {source} is gone. Restore it.")
        if source.endswith(".py"):
            _follow(path, [path.parent, *roots], files)
        elif not is_installed_file(path):
            roots.append(import_root(reference, path))
            for found in _module_files(source, roots):
                _follow(found, roots, files)
    for name in config.sagemaker.files:
        if not (path := Path(name)).exists():
            raise InputError(f"sagemaker.files: there is no {name}. Check the name.")
        files |= dict.fromkeys(filter(Path.is_file, (path, *sorted(path.rglob("*")))))
    if config.builds_model and config.weights.path:
        files[Path(config.weights.path)] = None
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        raise InputError(
            f"sagemaker.files and weights.path come to over {_MOST_BYTES // 10**6} MB, which every "
            "job would be sent. Put large files in S3, and have your code fetch them."
        )
    used = [root for root in dict.fromkeys(roots[1:]) if any(root in f.parents for f in files)]
    return UserCode(list(files), used)


def _follow(path: Path, roots: list[Path], found: dict[Path, None]) -> None:
    if path in found:
        return
    found[path] = None
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # the trial will say what is wrong, if it ever imports the file
    for node in ast.walk(tree):
        names, bases = [], roots
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            bases = list(path.parents)[node.level - 1 : node.level] if node.level else roots
        for name in names:
            for file in _module_files(name, bases) if name.split(".")[0] != "bench" else ():
                _follow(file, roots, found)


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    """The module's file and those of the packages above it."""
    for folder in roots:
        for part in name.split("."):
            candidates = (folder / f"{part}.py", folder / part / "__init__.py")
            yield from (f for f in candidates if f.is_file() and not is_installed_file(f))
            folder = folder / part
