"""Whether trials ran the code that they were meant to, judged from what they imported."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from bench.analysis.trial import Caveat, TrialResult
from bench.core.code import split_reference

Trials = Sequence[TrialResult]
# The hashes or versions that each module or package had, by its name.
Versions = dict[str, set[str]]

_MOST_NAMED = 3
_ENVIRONMENT_KEYS = ("env.python", "env.requirements")


def records_imports(trial: TrialResult) -> bool:
    """Older journals do not."""
    return "modules" in trial.environment


def module_hashes(trials: Trials) -> Versions:
    """Of the user's modules, by their paths from the folders that they were imported from."""
    return _grouped((_short_path(module), module["hash"]) for module in _listed(trials, "modules"))


def changed_files(baseline: Trials, cell: Trials) -> list[str]:
    """The user's modules, and the files that a script's command names, in which they differ."""
    first, second = module_hashes(baseline), module_hashes(cell)
    names = [name for name in first | second if first.get(name) != second.get(name)]
    if baseline[0].spec.config.runs_script:
        old, new = (trials[0].environment.get("code", {}) for trials in (baseline, cell))
        named = (name for name in old | new if old.get(name) != new.get(name))
        names += [name for name in named if not name.endswith(".py")]
    return sorted(names)


def of_sweep(trials: Trials) -> list[Caveat]:
    """The first finding of each kind."""
    by_cell: dict[int, list[TrialResult]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.spec.cell_index, trial.spec.round)):
        if trial.finished:
            by_cell.setdefault(trial.spec.cell_index, []).append(trial)
    cells = list(by_cell.values())
    changes = itertools.chain(
        map(changed_between_rounds, cells),
        itertools.starmap(changed_between_cells, itertools.pairwise(cells)),
    )
    found = list(itertools.islice(filter(None, changes), 1))
    firsts: dict[tuple[tuple[str, str], ...], Trials] = {}
    for cell in cells:
        others = tuple(item for item in cell[0].spec.axes.items() if not _names_code(item[0]))
        caveat = same_source(firsts.setdefault(others, cell), cell)
        if caveat and all(caveat.code != earlier.code for earlier in found):
            found.append(caveat)
    return found


def changed_between_rounds(trials: Trials) -> Caveat | None:
    """Of one cell. Rounds that ran different code are not observations of one thing."""
    # The first round with each set of imports stands for all that had it.
    finished: list[TrialResult] = []
    for trial in trials:
        if trial.finished and all(_imports(trial) != _imports(other) for other in finished):
            finished.append(trial)
    for trial in finished:
        if edited := [file for file, hashes in _file_hashes([trial]).items() if len(hashes) > 1]:
            names = [PurePath(file).name for file in edited]
            return _changed(names, f"during {trial.round_and_cell}")
    for earlier, later in itertools.combinations(finished, 2):
        names = _differing(module_hashes([earlier]), module_hashes([later]))
        if not names and earlier.environment.get("code") != later.environment.get("code"):
            names = ["your factory's file"]
        if names := names + _changed_packages([earlier], [later]):
            rounds = f"{earlier.spec.round_number} and {later.spec.round_number}"
            return _changed(names, f"between rounds {rounds} of {later.cell_name}")
    return None


def changed_between_cells(baseline: Trials, cell: Trials) -> Caveat | None:
    """A file or package that both imported was changed. Between two sweeps that is as meant."""
    if not (baseline and cell) or baseline[0].spec.sweep_key != cell[0].spec.sweep_key:
        return None
    names = [PurePath(file).name for file in _differing(_file_hashes(baseline), _file_hashes(cell))]
    first, second = baseline[0].spec, cell[0].spec
    if _environment(baseline) == _environment(cell):
        names += _changed_packages(baseline, cell)
    if not names:
        return None
    return _changed(names, f"between the trials of {first.cell} and {second.cell}")


def same_source(baseline: Trials, cell: Trials) -> Caveat | None:
    """The cells were told to take their code from different places, and it did not differ.

    With `identical_source` each took it from its own place, so the comparison is the one asked for.
    """
    baseline, cell = ([t for t in trials if records_imports(t)] for trials in (baseline, cell))
    if not (baseline and cell):
        return None
    first, second = baseline[0].spec, cell[0].spec
    both, is_one_sweep = f"{first.cell} and {second.cell}", first.sweep_key == second.sweep_key
    own = _own_paths(baseline, cell), _own_paths(cell, baseline)
    has_other_paths = first.axes.get("env.paths") != second.axes.get("env.paths")
    has_other_paths |= first.config.env.paths != second.config.env.paths
    if not is_one_sweep:
        both, has_other_paths = "A and B", all(own)
    is_alike = _has_same_content(baseline, cell)
    if has_other_paths and is_alike and _ran_same_files(baseline, cell):
        return Caveat(
            "same_source",
            f"{both} were meant to run different code, and loaded the same source: "
            f"{_describe_files(cell)}. Each folder of env.paths must hold the modules at its top. "
            "A factory that is named by file is always that file: name it as MODULE:FUNCTION.",
        )
    for trials, folders in zip((baseline, cell), own, strict=True):
        if has_other_paths and folders and not _imports_from(trials, folders):
            return Caveat(
                "paths_unused",
                f"{trials[0].cell_name} imported nothing from {' or '.join(folders)}, and ran "
                f"{_describe_files(trials)}. Check that the folder holds the modules at its top.",
            )
    is_asked = has_other_paths or _has_other_factory_file(baseline, cell)
    if is_one_sweep and is_alike and first.config.code.rev != second.config.code.rev:
        return Caveat(
            "identical_source",
            f"{both} imported the same source and the same versions. They can differ only in "
            "files that are not imported, such as a config.",
        )
    is_asked |= any(first.axes.get(k) != second.axes.get(k) for k in _ENVIRONMENT_KEYS)
    if is_one_sweep and is_asked and is_alike:
        return Caveat(
            "identical_source",
            f"{both} loaded the same source and the same versions, so no change of code was "
            "measured. Check that the trial imports the module or package that differs.",
        )
    return None


def shadowed_code(baseline: Trials, cell: Trials) -> Caveat | None:
    """Their commits differ in a package, and they imported that from somewhere else."""
    first, second = (trials[0].environment.get("shadowed", {}) for trials in (baseline, cell))
    for name in first.keys() & second.keys():
        own = second[name]
        if first[name]["hash"] != own["hash"] and first[name]["file"] == own["file"]:
            code = cell[0].spec.config.code
            folder = os.path.relpath(f"{code.checkout}/{own['folder']}", code.workdir)
            return Caveat(
                "wrong_checkout",
                f"The commits differ in {name}, but both imported it from {own['file']}. Install "
                f"it from this repository with `pip install -e`, or add env.paths=[{folder}].",
            )
    return None


def _imports(trial: TrialResult) -> list[object]:
    return [trial.environment.get(key) for key in ("code", "modules", "imported")]


def _names_code(key: str) -> bool:
    return key.startswith(("env.", "code.")) or key.endswith((".factory", ".factories"))


def _changed(names: list[str], when: str) -> Caveat:
    return Caveat(
        "environment_changed",
        f"The trials did not all run the same code: {_some(names)} changed {when}. Start a new "
        "sweep, and leave the code alone while it runs.",
    )


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMED])
    return f"{listed} and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else listed


def _listed(trials: Trials, key: str) -> list[dict[str, str]]:
    return [entry for trial in trials for entry in trial.environment.get(key, ())]


def _grouped(pairs: Iterable[tuple[str, str]]) -> Versions:
    found: Versions = {}
    for name, value in pairs:
        found.setdefault(name, set()).add(value)
    return found


def _differing(first: Versions, second: Versions) -> list[str]:
    """One that only some trials imported is no change: a trial may end before it needs it."""
    return [name for name in first if name in second and first[name] != second[name]]


def _short_path(module: dict[str, str]) -> str:
    parts = PurePath(module["file"]).parts
    depth = module["name"].count(".") + parts[-1].startswith("__init__.")
    return "/".join(parts[-1 - depth :])


def _file_hashes(trials: Trials) -> Versions:
    return _grouped((module["file"], module["hash"]) for module in _listed(trials, "modules"))


def _package_facts(trials: Trials, key: str) -> Versions:
    return _grouped((p["name"], p[key]) for p in _listed(trials, "imported") if key in p)


def _changed_packages(first: Trials, second: Trials) -> list[str]:
    """Hosts that each build a package from its source may get different files."""
    keys = ["version"]
    if len({trial.environment.get("host") for trial in (*first, *second)}) == 1:
        keys.append("hash")
    changed = (_differing(_package_facts(first, key), _package_facts(second, key)) for key in keys)
    return [f"package {name}" for name in dict.fromkeys(itertools.chain(*changed))]


def _environment(trials: Trials) -> tuple[object, ...]:
    """What decides where the installed packages come from."""
    config = trials[0].spec.config
    return config.env, config.code, config.requirements, config.sagemaker


def _own_paths(trials: Trials, others: Trials) -> list[str]:
    shared = others[0].environment["paths"]
    return [folder for folder in trials[0].environment["paths"] if folder not in shared]


def _imports_from(trials: Trials, folders: list[str]) -> bool:
    inside = tuple(f"{folder}/" for folder in folders)
    has_package = any(package.get("folder") in folders for package in _listed(trials, "imported"))
    return has_package or any(file.startswith(inside) for file in _file_hashes(trials))


def _has_same_content(baseline: Trials, cell: Trials) -> bool:
    """A factory's file may have another name."""
    modules = module_hashes(baseline), module_hashes(cell)
    hashes = [set().union(*found.values()) for found in modules]
    pythons = {trial.environment.get("python_build") for trial in (*baseline, *cell)}
    if hashes[0] != hashes[1] or _differing(*modules) or len(pythons) > 1:
        return False
    installed = [trials[0].environment["installed"] for trials in (baseline, cell)]
    used = {package["name"] for package in _listed([*baseline, *cell], "imported")}
    if any(installed[0].get(name) != installed[1].get(name) for name in used):
        return False
    return not _differing(_package_facts(baseline, "hash"), _package_facts(cell, "hash"))


def _ran_same_files(baseline: Trials, cell: Trials) -> bool:
    """Or else copies of them, and passed over the file that does differ."""
    codes = {caveat.code for trial in (*baseline, *cell) for caveat in trial.reported}
    return _file_hashes(baseline) == _file_hashes(cell) or "file_not_imported" in codes


def _has_other_factory_file(baseline: Trials, cell: Trials) -> bool:
    """With a function of the same name: otherwise that is what is compared."""
    first, second = (trials[0].spec.config.factories() for trials in (baseline, cell))
    return any(
        split_reference(first[key])[1] == split_reference(second[key])[1]
        for key in first.keys() & second.keys()
        if first[key] != second[key]
    )


def _describe_files(trials: Trials) -> str:
    return _some(list(_file_hashes(trials))) or "no module of yours"
