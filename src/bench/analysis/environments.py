"""How the settings, software, machine and data of one cell differ from another's."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from bench.analysis.provenance import module_hashes, records_imports
from bench.analysis.sweep import CellResult
from bench.analysis.trial import TrialResult
from bench.host.packages import HASH_DIGITS

_OF_MACHINE = ("host", "platform", "cpu", "usable_cores", "memory_mb", "omp_num_threads")
# Locations and dates, which do not change the work.
_INCIDENTAL = ("env.paths", "cost.price_date", "data_source.mount", "round_seed")


@dataclass(frozen=True)
class Difference:
    name: str
    # None where it is absent.
    baseline: Any
    own: Any


def varies_software(cell: CellResult) -> bool:
    if "code.rev" in cell.spec.axes and cell.spec.config.env.requirements:
        return True
    return any(key.startswith("env.") for key in cell.spec.axes)


def differences(cell: CellResult) -> list[Difference]:
    """In software, from its baseline: in all that is installed, if the sweep varied that."""
    if not (cell.finished and cell.baseline and cell.baseline.finished):
        return []
    trials = cell.baseline.finished[0], cell.finished[0]
    if varies_software(cell):
        return _of_software(*trials) + of_unused_packages(*trials)
    return _of_software(*trials)


def of_environment(baseline: TrialResult, own: TrialResult) -> list[Difference]:
    """Between trials of two sweeps: in the dataset, the user's code, software and machine."""
    first, second = _surroundings(baseline), _surroundings(own)
    if records_imports(baseline) and records_imports(own):
        first, second = first | _helper_modules(baseline), second | _helper_modules(own)
    found = _between(first, second)
    of_work = [change for change in found if change.name.startswith(("dataset", "code"))]
    software = _of_software(baseline, own)
    return [*of_work, *software, *(change for change in found if change not in of_work)]


def of_config(baseline: TrialResult, own: TrialResult) -> list[Difference]:
    """Settings that are decided as a trial runs are compared only if both finished."""
    both_ran = baseline.finished and own.finished
    first, second = (
        comparable(trial.params if both_ran else trial.spec.config.params())
        for trial in (baseline, own)
    )
    for key in own.spec.changed_secrets(baseline.spec):
        if key in second and first.get(key) == second[key]:
            second[key] = f"{second[key]} (another value)"
    return _between(first, second)


def comparable(params: dict[str, Any]) -> dict[str, Any]:
    """Drop the folder from a factory's path. The hash of its file is in the environment."""

    def without_folder(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(without_folder, value))
        return PurePath(value).name if isinstance(value, str) and ".py:" in value else value

    return {key: without_folder(value) for key, value in params.items() if key not in _INCIDENTAL}


def _between(first: dict[str, Any], second: dict[str, Any]) -> list[Difference]:
    found = (Difference(name, first.get(name), second.get(name)) for name in first | second)
    return [change for change in found if change.baseline != change.own]


def of_unused_packages(baseline: TrialResult, own: TrialResult) -> list[Difference]:
    """In those that are installed, and that neither trial imported."""
    if not (records_imports(baseline) and records_imports(own)):
        return []
    used = {change.name for change in _of_software(baseline, own)}
    changes = _between(baseline.environment["installed"], own.environment["installed"])
    return [change for change in changes if change.name not in used]


def _of_software(baseline: TrialResult, own: TrialResult) -> list[Difference]:
    """Python and the main libraries first, and within each kind other versions before absences."""
    environments = baseline.environment, own.environment
    main = {"python", *(name for found in environments for name in found.get("packages", ()))}
    are_listed = all("installed" in found for found in environments)
    theirs, ours = (
        {"python": found.get("python")}
        | (found["installed"] if are_listed else {})
        | found.get("packages", {})
        for found in environments
    )
    changes = _between(theirs, ours)
    if records_imports(baseline) and records_imports(own):
        first, second = ({p["name"]: p for p in found["imported"]} for found in environments)
        changes = [change for change in changes if change.name in {*main, *first, *second}]
        listed = {change.name for change in changes}
        for name in sorted((first.keys() & second.keys()) - listed):
            changes += _between({name: _build(first[name])}, {name: _build(second[name])})
    return sorted(
        changes,
        key=lambda c: (c.name not in main, None in (c.baseline, c.own), c.name != "python", c.name),
    )


def _build(package: dict[str, str]) -> str:
    """A package can be installed again with other files and the same version."""
    return f"{package['version']} (files {package.get('hash', 'not listed')})"


def _helper_modules(trial: TrialResult) -> dict[str, str]:
    """The user's modules other than the factories' own."""
    factories = {hash_[:HASH_DIGITS] for hash_ in trial.environment.get("code", {}).values()}
    return {
        f"code of {path}": ", ".join(sorted(hashes))
        for path, hashes in module_hashes([trial]).items()
        if hashes - factories
    }


def _surroundings(trial: TrialResult) -> dict[str, Any]:
    environment = trial.environment
    found = {"dataset files": environment.get("dataset", "")[:HASH_DIGITS] or None}
    found |= {f"code of {key}": h[:HASH_DIGITS] for key, h in environment.get("code", {}).items()}
    found |= {key: environment.get(key) for key in _OF_MACHINE}
    if trial.spec.config.machine.is_rented:
        del found["host"]  # each job has its own
    gpus = describe_gpus(environment)
    commit = None
    if git := environment.get("git"):
        commit = git["commit"][:HASH_DIGITS]
        if git["dirty"]:
            commit += " with changes"
    return found | {"gpus": ", ".join(gpus) or None, "git commit": commit}


def describe_gpus(environment: dict[str, Any]) -> list[str]:
    return [f"{gpu['name']} (driver {gpu['driver']})" for gpu in environment.get("gpus", ())]


def describe_cores(environment: dict[str, Any]) -> str:
    cores = environment["usable_cores"]
    return f"{cores:g} {'core' if cores == 1 else 'cores'} of {environment['cpu']}"
