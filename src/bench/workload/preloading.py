"""What a trial imports before its own work begins, and so what a fork server may import for it."""

import ast
import contextlib
import gc
import re
import sys
from collections.abc import Iterator

from bench.core.code import import_root, source_file, split_reference
from bench.core.config import TrialConfig
from bench.core.groups import Group
from bench.core.options import FRAMEWORKS

# Beside the frameworks.
_LIBRARIES = ("nvidia", "numpy", "PIL")
_SETS_VARIABLES = re.compile(rb"\b(environb?|putenv)\b")


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """A framework makes millions of lasting objects, which the collector would walk for seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def imported_first(config: TrialConfig) -> list[str]:
    """Only modules that the user's code could not have set anything for."""
    if config.world_size > 1:
        # Only the rank launcher is forked: it starts each rank afresh.
        return config.rank_framework.launcher_modules
    if not config.scenario.runs_loader:
        return []
    groups: list[Group] = [config.loader]
    sources = list(map(_source, config.factories().values()))
    if config.builds_model:
        groups.append(config.framework)
    if config.builds_model and not any(map(_SETS_VARIABLES.search, sources)):
        groups.append(config.model)
        if config.trains:
            groups.append(config.optimizer)
    entries = (split_reference(config.entry(group) or "")[0] for group in groups)
    own = [module for module in entries if module.startswith("bench.")]
    return list(dict.fromkeys([*own, *_leading_imports(b"".join(sources[:1]))]))


def _source(reference: str) -> bytes:
    """With the packages above it, which run first. One that is not read may set variables."""
    source, _ = split_reference(reference)
    with contextlib.suppress(OSError):
        if (source.endswith(".py") or "." not in source) and (path := source_file(reference)):
            root = import_root(reference, path)
            files = [each / "__init__.py" for each in path.parents if root in each.parents]
            return b"\n".join(f.read_bytes() for f in (*reversed(files), path) if f.is_file())
    return b"environ"


def _leading_imports(source: bytes) -> Iterator[str]:
    """The libraries that a file imports before any code of the user's has run."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    libraries = set(_LIBRARIES).union(*(each.libraries for each in FRAMEWORKS.builtin.values()))
    statements = module.body if ast.get_docstring(module) is None else module.body[1:]
    for statement in statements:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            names = [str(statement.module)]
        else:
            return
        for name in names:
            if (package := name.partition(".")[0]) in libraries:
                yield name
            elif package not in sys.stdlib_module_names:
                return
