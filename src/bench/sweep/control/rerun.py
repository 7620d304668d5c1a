"""Runs a stored sweep again with its stored code, or takes over one from another machine."""

import contextlib
import dataclasses
import io
import os
import shlex
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import Any

from omegaconf import DictConfig, OmegaConf

from bench.core.code import INSTALLED, split_reference
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.events import Resolved, SourceCode
from bench.core.journal import DamagedJournalError, JournalReader, altered_files
from bench.core.secrets import HIDDEN, redact
from bench.core.spec import TrialFolder, TrialSpec
from bench.data.cache import built_once, hash_of
from bench.host.git import commit_named, repository_around
from bench.sweep.control.controller import Ran, run_plan
from bench.sweep.control.sharing import local_copy
from bench.sweep.control.start import Setup
from bench.sweep.plan.hydra_app import composed
from bench.sweep.plan.input.explain import explained
from bench.sweep.plan.input.overrides import key_of
from bench.sweep.plan.launchers import launcher_name
from bench.sweep.plan.planner import Cell, DryRun
from bench.sweep.plan.replay import Replay, StoredCell, own_options
from bench.sweep.plan.revisions import WORKING_TREE, WorkingTree, move_paths
from bench.sweep.plan.schema import is_free_key, is_within
from bench.sweep.store.create import write_trials
from bench.sweep.store.fingerprints import fingerprints
from bench.sweep.store.lookup import Found
from bench.sweep.store.runs import Runs
from bench.sweep.store.sweep_folder import SweepFolder
from bench.workload.import_log import hash_of_source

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
    """A journal's last `source` event, with the `hashes` of the factories' files."""
    for trial in trials:
        source: dict[str, Any] = {}
        hashes: list[str] = []
        with contextlib.suppress(DamagedJournalError):
            for event in JournalReader(trial.journal).events():
                if isinstance(event, Resolved):
                    hashes += (event.code or {}).values()
                elif isinstance(event, SourceCode):
                    source = event.content()
        if source:
            return source | {"hashes": hashes}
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
    _check_names([*files, *paths])
    home, originals = root, {}
    for name in files.keys() & altered_files(source):
        originals[name] = _original(root / name, files[name], source["hashes"], config, stored)
    true = files | originals
    if any(_text_of(root / name) != text for name, text in true.items()):
        home = built_once(f"code-{hash_of(sorted(true.items()))}", lambda to: _write(true, to))
    risks.sources |= {home / name: text for name, text in files.items()}

    def moved(key: str, name: str) -> str:
        file, function = split_reference(name)
        if key in stored and Path(file).is_relative_to(root):
            return f"{home / Path(file).relative_to(root)}:{function}"
        return name

    config.relocate_factories(moved)
    folders = [home / path for path in paths if (home / path).is_dir()]
    wanted = [str(f) for f in folders if f != Path.cwd() or str(f) in config.env.paths]
    # The folder of a factory's file is searched anyway, though only after env.paths.
    found_anyway = {str(Path(name).parent) for name in config.factories().values()}
    while wanted and wanted[-1] in found_anyway.difference(config.env.paths):
        wanted.pop()
    config.env.paths = wanted


def restore_script(spec: TrialSpec, source: dict[str, Any], risks: Risks) -> None:
    """Point the command at the stored code, if today's files are not that."""
    config, files = spec.config, source["files"]
    command = config.script.command or ""
    risks.add(f"the command {shlex.join(config.command())}")
    if not config.script.guard:
        risks.add("script.guard=false, with which it may overwrite your files")
    if not files:
        return
    root, workdir = Path(source["root"]), Path(spec.workdir)
    _check_names(files)
    true = files | {
        name: _original(root / name, files[name], source["hashes"], config, ["script.command"])
        for name in files.keys() & altered_files(source)
    }

    def here(name: str) -> Path:
        """Where the command would find the file from this folder."""
        is_inside = (root / name).is_relative_to(workdir)
        return Path.cwd() / (root / name).relative_to(workdir) if is_inside else root / name

    changed = [name for name, text in true.items() if _text_of(here(name)) != text]
    if not changed:
        risks.sources |= {here(name): text for name, text in files.items()}
        return
    # A file that the command names is run from a copy, and imports those beside it from there.
    home = built_once(f"code-{hash_of(sorted(true.items()))}", lambda to: _write(true, to))
    words, reached = shlex.split(command), set()
    for place, word in enumerate(words):
        flag, equals, file = word.rpartition("=")
        name = os.path.relpath(workdir / file, root)
        if name in files and not name.endswith((".sh", ".bash")) and place:
            words[place] = f"{flag}{equals}{home / name}"
            reached.add(name)
            if name.endswith(".py"):
                beside = (other for other in files if Path(other).is_relative_to(Path(name).parent))
                reached.update(other for other in beside if other.endswith(".py"))
    if missed := [name for name in changed if name not in reached]:
        raise InputError(
            f"{here(missed[0])} is not as it was in that sweep, and its command cannot be pointed "
            f"at the stored copy. Put it back from {home / missed[0]}, or run today's code with "
            f"`bench rerun ID -- {config.hider().text(command)}`."
        )
    config.script.command = shlex.join(words)
    risks.sources |= {home / name: text for name, text in files.items()}


def _check_names(names: Iterable[str]) -> None:
    if any(PurePosixPath(n).is_absolute() or ".." in PurePosixPath(n).parts for n in names):
        raise InputError("The stored source names files outside its own folder, and is refused.")


def other_risks(config: TrialConfig, typed: Sequence[str], is_received: bool) -> Iterator[str]:
    params, keys = config.params(), ["env.python", "env.requirements"]
    if is_received:
        keys += [*_PLACES, *_OF_JOB, *(k for k in params if k.startswith("sagemaker.environment"))]
    yield from (f"{key}={params[key]}" for key in keys if key in params and key not in typed)
    for key in (key for key in own_options(config) if key not in typed):
        group = config.groups()[key]
        if group.impl.keys() - {"option", "in_job"}:
            yield f"{key}={group.name}, which is {group.impl}"


def _original(
    path: Path, stored: str, hashes: list[str], config: TrialConfig, keys: Iterable[str]
) -> str:
    """The text of a file in whose stored copy a credential was hidden."""
    text = _text_of(path)
    if text is not None:
        digest = hash_of_source(path.read_bytes())
        if digest in hashes or stored in (text, config.hider().source(text)):
            return text
    words = " ".join(dict.fromkeys(f"{key.partition('[')[0]}=..." for key in keys))
    raise InputError(
        f"A credential was hidden in the stored copy of {path}, so that copy cannot be run, and "
        f"the file itself {'is not here' if text is None else 'has changed'}. Put the original "
        f"back, or name today's code with `bench rerun ID {words}`."
    )


def _text_of(path: Path) -> str | None:
    try:
        return decode_source(path.read_bytes()) if path.is_file() else None
    except (OSError, SyntaxError, ValueError):
        return None


def _write(files: dict[str, str], folder: Path) -> None:
    folder.chmod(0o700)  # a file may hold a credential
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        declared, _ = tokenize.detect_encoding(io.BytesIO(text.encode("ascii", "replace")).readline)
        (folder / name).write_bytes(text.encode(declared))


def rerun(
    found: Found, overrides: Sequence[str], config_dirs: Sequence[str], consent: Consent
) -> Ran | DryRun:
    with explained():
        replay, setup = _set_up(found, overrides, config_dirs, consent)
        return run_plan(setup.plan(replay), setup.executor)


def take_over(sweep: SweepFolder, overrides: Sequence[str], consent: Consent) -> SweepFolder:
    """Make a received sweep this machine's own. Overrides may only say where things are."""
    with explained():
        replay, setup = _set_up(Found(sweep, None), overrides, (), consent)
        plan = setup.plan(replay)
    specs = [sweep.trial(index).read_spec() for index in sweep.indices]
    cells = _in_stored_order(plan.cells, specs, list(map(key_of, overrides)))
    for cell, stored in zip(cells, replay.cells, strict=True):
        cell.config.cost = stored.config.cost
    sweep = local_copy(sweep)
    with sweep.locked():
        specs = []
        for index in sweep.indices:
            spec = sweep.trial(index).read_spec()
            config = cells[spec.cell_index].config
            here = dataclasses.replace(spec, config=config, workdir=config.workdir)
            specs.append(dataclasses.replace(here, secrets=config.secrets()))
        write_trials(sweep, specs)
        dataclasses.replace(sweep.manifest, launcher=plan.launcher).write(sweep.path)
        dataclasses.replace(Runs.read(sweep), received=False).write(sweep)
    return SweepFolder(sweep.path)


def _in_stored_order(cells: list[Cell], specs: list[TrialSpec], typed: list[str]) -> list[Cell]:
    """Values that were given again for a swept credential must reach the cells that had them."""
    by_index = {spec.cell_index: spec for spec in specs}
    left, ordered = list(cells), []
    for _, spec in sorted(by_index.items()):
        kept = {k: text for k, text in spec.axes.items() if k not in typed and HIDDEN not in text}
        fitting = [c for c in left if all(c.axes.get(k, text) == text for k, text in kept.items())]
        if not fitting or len(cells) != len(by_index):
            raise InputError(
                "Those overrides would change the sweep's cells. Give a swept key as many values "
                "as it had, or use `bench rerun`."
            )
        same_values = [c for c in fitting if fingerprints(c.config, c.axes) == spec.fingerprints]
        choices = same_values or fitting
        ordered.append(next((cell for cell in choices if cell.axes == spec.axes), choices[0]))
        left.remove(ordered[-1])
    return ordered


def _set_up(
    found: Found, overrides: Sequence[str], config_dirs: Sequence[str], consent: Consent
) -> tuple[Replay, Setup]:
    risks = Risks()
    typed = list(map(key_of, overrides))
    if "experiment" in typed:
        raise InputError("The stored config is the experiment. Leave out experiment=.")
    # The user cannot know whether the stored config has a free key already, and `++` suits both.
    words = [
        f"++{word.lstrip('+')}" if is_free_key(key) and word[0] != "~" else word
        for key, word in zip(typed, overrides, strict=True)
    ]
    stored = {} if "hydra/launcher" in typed else found.sweep.manifest.launcher
    if stored and (name := launcher_name(stored)) != "local":
        words.insert(0, f"hydra/launcher={name}")
        if Runs.read(found.sweep).received:
            risks.add(f"hydra/launcher={name}, with {stored}")
    replay = _replay(found, typed, risks)
    if risks.lines:
        consent(risks)
    master, context = composed(words, config_dirs)
    _restore_launcher(master, stored, typed)
    return replay, Setup.around(master, context)


def _replay(found: Found, typed: Sequence[str], risks: Risks) -> Replay:
    sweep, runs = found.sweep, Runs.read(found.sweep)
    indices = sweep.indices if found.trial is None else [found.trial]
    specs = [sweep.trial(index).read_spec() for index in indices]
    by_cell: dict[int, list[int]] = {}
    for spec in sorted(specs, key=lambda spec: spec.cell_index):
        by_cell.setdefault(spec.cell_index, []).append(spec.index)
    cells = []
    for trials in (list(map(sweep.trial, members)) for members in by_cell.values()):
        spec = trials[0].read_spec()
        if found.trial is not None:
            spec.config.seed = spec.config.seed_of_round(spec.round)
        if runs.received:
            spec.config.env.paths = []
        has_commit = _back_to_repository(spec.config, typed, risks)
        is_stored = spec.config.factories() and not has_commit
        source = stored_source(trials) if is_stored else {"files": {}}
        restore_code(spec.config, source, typed, risks)
        if spec.config.runs_script and "script.command" not in typed:
            restore_script(spec, {"files": {}} if has_commit else stored_source(trials), risks)
        for line in other_risks(spec.config, typed, runs.received):
            risks.add(line)
        cells.append(StoredCell(spec.axes, spec.config))
    rounds = len(specs) // len(cells)
    at_once = sweep.manifest.parallelism
    store = runs.uri, runs.experiment
    design = specs[0].design
    if found.trial is not None:
        design = dataclasses.replace(design, budget_sec=None, threshold=None)
    return Replay(found.id, cells, design, rounds, at_once, *store, runs.received)


def _back_to_repository(config: TrialConfig, typed: Sequence[str], risks: Risks) -> bool:
    """Return whether a commit gives the code. The planner then finds its checkout anew."""
    code = config.code
    if not code.rev and "code.rev" not in typed:
        return False
    repository = repository_around(Path.cwd())
    if code.checkout:
        move_paths(config, Path(code.checkout), repository)
    if "code.rev" in typed:
        code.commit = None
        return True
    if code.rev == WORKING_TREE:
        now = WorkingTree.read(repository).checkout_of(commit_named(repository, "HEAD"), True)
        if str(now) != code.checkout:
            raise InputError(
                "That sweep ran uncommitted code, and the working tree is not as it was. To run "
                f"today's, add code.rev={WORKING_TREE}."
            )
    risks.add(f"the code of commit {code.commit}")
    return True


def _restore_launcher(master: DictConfig, stored: dict[str, Any], typed: Sequence[str]) -> None:
    for key, value in stored.items():
        name = f"hydra.launcher.{key}"
        is_typed = any(is_within(other, [name]) for other in typed)
        if key == "_target_" or key not in master.hydra.launcher or is_typed:
            continue
        if HIDDEN in repr(value):
            raise InputError(f"{name} held a credential, which was not stored. Give it again.")
        OmegaConf.update(master, name, value, merge=False, force_add=True)
