"""The user's code in a trial: how its process is set up for it, and its source as it ran."""

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from bench.core.code import (
    INSTALLED,
    import_root,
    is_installed_file,
    source_file,
    split_reference,
)
from bench.core.config import TrialConfig
from bench.core.events import SourceCode
from bench.core.importer import UserFinder
from bench.core.spec import TrialSpec
from bench.watcher.checkout import CheckoutFinder
from bench.workload.import_log import SOURCES, ImportLog, hash_of_source

_MOST_BYTES = 2_000_000


def prepare_process(spec: TrialSpec) -> ImportLog:
    """Call it before any library is imported, since `env.paths` may hold another version."""
    config, log = spec.config, ImportLog.of(spec)
    in_checkout = None
    if config.code.repository and config.code.checkout:
        in_checkout = CheckoutFinder(config.code.repository, config.code.checkout)
        in_checkout.install()
    finder = UserFinder(config.env.paths)
    finder.install()
    log.start()
    # A spawned process unpickles its parent's config before anything of the user's.
    vars(multiprocessing.current_process())["_config"]["bench"] = in_checkout, finder, log
    # As for a script that was given no arguments.
    sources = [split_reference(reference)[0] for reference in config.factories().values()]
    sys.argv[:] = sources[:1] or sys.argv[:1]
    return log


def code_hashes(config: TrialConfig) -> dict[str, str]:
    return {
        key: hash_of_source(path.read_bytes())
        for key, reference in config.factories().items()
        if (path := source_file(reference, config.env.paths))
    }


def unused_namesakes(config: TrialConfig, imported: list[Path]) -> Iterator[str]:
    """Messages about files that the user may think were run, while another of their name was."""
    named = [
        Path(source)
        for source, _ in map(split_reference, config.factories().values())
        if source.endswith(".py")
    ]
    roots = [import_root(f"{path}:", path) for path in named]
    for path, root in zip(named, roots, strict=True):
        for other in (Path(folder, path.relative_to(root)) for folder in config.env.paths):
            if other not in imported and _differ(path, other):
                module = ".".join(path.relative_to(root).with_suffix("").parts)
                yield (
                    f"The factory is named by file, so {path} ran and not {other}, which differs. "
                    f"To run the one in env.paths, name it by module, as in {module}:FUNCTION."
                )
    for path in (path for path in imported if path.parent in roots and path not in named):
        for other in (root / path.name for root in roots):
            if other not in imported and _differ(path, other):
                yield (
                    f"Every factory that imports {path.stem} gets {path}, and none gets {other}, "
                    "which differs. Rename one, or import them through their packages."
                )


def _differ(path: Path, other: Path) -> bool:
    try:
        return path.read_bytes() != other.read_bytes()
    except OSError:
        return False


def imported_files(spec: TrialSpec) -> list[Path]:
    """Of the user's modules, in any of the trial's processes."""
    files = (line["file"] for line in ImportLog.of(spec).read() if "hash" in line)
    return list(map(Path, dict.fromkeys(files)))


def user_sources(config: TrialConfig, workdir: Path, imported: list[Path]) -> SourceCode:
    """Each factory's file and the user's imported modules, and the folders that they came from.

    `files` and `paths` count from `root`. An installed package's file goes by its module's name.
    """
    named: dict[Path, str] = {}
    # In the order in which they are searched.
    folders = list(map(Path, config.env.paths))
    for reference in config.factories().values():
        if path := source_file(reference, config.env.paths):
            named[path.absolute()] = split_reference(reference)[0]
            folders.append(import_root(reference, path.absolute()))
    folders.append(workdir)
    inside = [path for path in imported if any(folder in path.parents for folder in folders)]
    own = [path for path in (*named, *inside) if not is_installed_file(path)]
    used = {_imported_from(path, folders) for path in own}
    root = Path(os.path.commonpath(used) if used else "/")
    names = {path: f"{INSTALLED}/{Path(source).name}.py" for path, source in named.items()}
    names |= {path: str(path.relative_to(root)) for path in own}
    texts = source_texts({path: name for path, name in names.items() if path.suffix == ".py"})
    paths = [str(f.relative_to(root)) for f in dict.fromkeys(folders) if f.is_relative_to(root)]
    return SourceCode(texts, str(root), paths)


def source_texts(names: dict[Path, str]) -> dict[str, str]:
    """Of the files by their names, as far as there is room."""
    texts, room = {}, _MOST_BYTES
    for path, name in names.items():
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            content = SOURCES[str(path)] if str(path) in SOURCES else path.read_bytes()
            if len(content) <= room:
                room -= len(content)
                texts[name] = decode_source(content)
    return texts


def _imported_from(path: Path, folders: list[Path]) -> Path:
    return max((folder for folder in folders if folder in path.parents), default=path.parent)
