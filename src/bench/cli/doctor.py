"""Says what can run on this machine, and how to get the rest."""

import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.analysis.environments import describe_cores, describe_gpus
from bench.cli.output import print_fields
from bench.cli.parsing import command_parser
from bench.core.code import is_installed
from bench.core.errors import InputError
from bench.core.secrets import redact
from bench.host.environment import describe_machine
from bench.host.folders import cache_root, check_writable
from bench.host.memory import shared_memory_mb
from bench.host.system import what_is_lost
from bench.report.console import print_document
from bench.report.document import Block, Heading, Section, Table, Text
from bench.sweep.plan.launchers import LAUNCHERS
from bench.sweep.store.lookup import outputs_folder
from bench.sweep.store.runs import chosen_uri, default_uri
from bench.tracking.client import check_store
from bench.workload.availability import try_option

# Two batches a worker of 32 float images at 224 pixels, for 8 workers.
_AMPLE_SHARED_MB = 500


@dataclass(frozen=True)
class _Check:
    check: str
    value: str
    problem: str | None


def main(arguments: list[str]) -> int:
    as_json = command_parser("doctor").parse_args(arguments).json
    machine, options, checks = describe_machine(Path.cwd()), dict(_options()), list(_checks())
    if as_json:
        rows = [{"option": k, "available": not why, "reason": why} for k, why in options.items()]
        print_fields(machine=machine, options=rows, checks=list(map(asdict, checks)))
    else:
        print_document([_facts(machine, checks), *_availability(options)])
    return 0


def _options() -> Iterator[tuple[str, str | None]]:
    """Each option, and why it cannot run."""
    from bench.sweep.plan.notes import builtin_groups

    for key in ("framework", "device", "loader", "model", "data_source"):
        for group in builtin_groups(key):
            yield f"{key}={group.name}", try_option(key, group.name, group.option)
    for name, (module, install) in LAUNCHERS.items():
        option = f"hydra/launcher={name}"
        lacking = f"{option} is not installed. Get it with: {install}."
        yield option, None if is_installed(module) else lacking


def _checks() -> Iterator[_Check]:
    yield _Check("tracking", *_tracking())
    yield _Check("outputs", str(outputs_folder()), _unwritable(outputs_folder(), "BENCH_OUTPUTS"))
    yield _Check("cache", str(cache_root()), _unwritable(cache_root(), "BENCH_CACHE"))
    if (size := shared_memory_mb()) is not None:
        small = "PyTorch's loader workers may run out. In Docker, pass --shm-size=2g."
        yield _Check("shared memory", f"{size:.0f} MB", small if size < _AMPLE_SHARED_MB else None)
    for loss in what_is_lost():
        yield _Check("system", platform.system(), loss)


def _tracking() -> tuple[str, str | None]:
    try:
        uri = chosen_uri(None) or default_uri(outputs_folder())
    except InputError as error:
        return "MLFLOW_TRACKING_URI", str(error)
    if failure := check_store(uri):
        remedy = "Sweeps still run; `bench sync` uploads later."
        return redact(uri), f"Cannot use it ({failure}). {remedy}"
    return redact(uri), None


def _unwritable(folder: Path, variable: str) -> str | None:
    try:
        check_writable(folder)
    except OSError as error:
        return f"Cannot write there ({error.strerror}). Set {variable} to another folder."
    return None


def _facts(machine: dict[str, Any], checks: list[_Check]) -> Table:
    versions = {"Python": machine["python"], **machine["packages"]}
    table = Table(["this machine", ""])
    table.add("CPU", f"{describe_cores(machine)}, {machine['memory_mb'] / 1000:.0f} GB")
    table.add("GPU", ", ".join(describe_gpus(machine)) or "none")
    table.add("software", ", ".join(f"{name} {version}" for name, version in versions.items()))
    for check in checks:
        table.add(check.check, "\n".join(filter(None, (check.value, check.problem))))
    return table


def _availability(options: dict[str, str | None]) -> Iterator[Block]:
    ready: dict[str, list[str]] = {}
    for option, reason in options.items():
        if not reason:
            key, _, name = option.partition("=")
            ready.setdefault(key, []).append(name)
    lines = [Heading(f"  {key}={','.join(names)}", bold=False) for key, names in ready.items()]
    yield Section("Can run", lines)
    yield Section("Cannot run", [Text(f"  {reason}") for reason in options.values() if reason])
