"""What a trial imports before its own work begins, and so what a template may import for it."""

import ast
import contextlib
import gc
import re
import sys
from collections.abc import Iterator

from bench.core.code import source_file, split_reference
from bench.core.config import TrialConfig

_LIBRARIES = {"torch", "torchvision", "tensorflow", "keras", "nvidia", "numpy", "PIL"}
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
        # Only the rank launcher is forked: torchrun starts each rank afresh.
        return ["bench.frameworks.pytorch.ranks", "torch.distributed.run"]
    if config.stage.startswith("read-"):
        return []
    groups = [config.loader, *[config.framework] * config.builds_model]
    sources = list(map(_source, config.factories().values()))
    if not any(map(_SETS_VARIABLES.search, sources)):
        groups += [config.model] * config.builds_model + [config.optimizer] * config.trains
    entries = (split_reference(config.entry(group) or "")[0] for group in groups)
    own = [module for module in entries if module.startswith("bench.")]
    return list(dict.fromkeys([*own, *_leading_imports(b"".join(sources[:1]))]))


def _source(reference: str) -> bytes:
    """Finding a package's module would run the package, so it is taken to set variables."""
    source, _ = split_reference(reference)
    with contextlib.suppress(OSError):
        if (source.endswith(".py") or "." not in source) and (path := source_file(reference)):
            return path.read_bytes()
    return b"environ"


def _leading_imports(source: bytes) -> Iterator[str]:
    """The libraries that a file imports before any code of the user's has run."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for statement in module.body[ast.get_docstring(module) is not None :]:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            names = [str(statement.module)]
        else:
            return
        for name in names:
            if (package := name.partition(".")[0]) in _LIBRARIES:
                yield name
            elif package not in sys.stdlib_module_names:
                return
