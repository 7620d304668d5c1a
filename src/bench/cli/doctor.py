import platform
from pathlib import Path
from typing import Any

from bench.analysis.environments import describe_gpus
from bench.cli.output import print_json
from bench.cli.parsing import command_parser
from bench.core.code import is_installed
from bench.core.errors import InputError
from bench.core.secrets import redact
from bench.host.environment import describe_machine
from bench.host.folders import cache_root, check_writable
from bench.host.memory import shared_memory_mb
from bench.host.system import what_is_lost
from bench.report.console import make_console, make_table, plain, print_table, print_text
from bench.report.json_output import JSON_FORMAT
from bench.report.sweep_notes import describe_cores
from bench.sweep.plan.launchers import LAUNCHERS
from bench.sweep.store.lookup import outputs_folder
from bench.sweep.store.uris import chosen_uri, default_uri
from bench.tracking.client import check_store
from bench.workload.availability import try_option

# Two batches a worker of 32 float images at 224 pixels, for 8 workers.
_AMPLE_SHARED_MB = 500


def main(arguments: list[str]) -> int:
    options = command_parser("doctor").parse_args(arguments)
    report = {
        "format": JSON_FORMAT,
        "machine": describe_machine(Path.cwd()),
        "options": _options(),
        "checks": _checks(),
    }
    if options.json:
        print_json(report)
    else:
        _print(report)
    return 0


def _options() -> list[dict[str, Any]]:
    from bench.sweep.plan.options import builtin_groups

    keys = ("framework", "device", "loader", "model", "data_source")
    groups = [(key, group) for key in keys for group in builtin_groups(key)]
    rows = []
    for key, group in groups:
        reason = try_option(key, group.name, group.option)
        rows.append({"option": f"{key}={group.name}", "available": not reason, "reason": reason})
    for name, (module, install) in LAUNCHERS.items():
        option = f"hydra/launcher={name}"
        lacks = (
            None if is_installed(module) else f"{option} is not installed. Get it with: {install}."
        )
        rows.append({"option": option, "available": not lacks, "reason": lacks})
    return rows


def _checks() -> list[dict[str, Any]]:
    checks = [
        ("tracking", *_tracking()),
        ("outputs", str(outputs_folder()), _unwritable(outputs_folder(), "BENCH_OUTPUTS")),
        ("cache", str(cache_root()), _unwritable(cache_root(), "BENCH_CACHE")),
    ]
    if (size := shared_memory_mb()) is not None:
        small = "PyTorch's loader workers may run out. In Docker, pass --shm-size=2g."
        checks.append(
            ("shared memory", f"{size:.0f} MB", small if size < _AMPLE_SHARED_MB else None)
        )
    checks += [("system", platform.system(), loss) for loss in what_is_lost()]
    return [{"check": name, "value": value, "problem": problem} for name, value, problem in checks]


def _tracking() -> tuple[str, str | None]:
    try:
        uri = chosen_uri(None) or default_uri(outputs_folder())
    except InputError as error:
        return "MLFLOW_TRACKING_URI", str(error)
    failure = check_store(uri)
    remedy = "Sweeps still run; `bench sync` uploads later."
    return redact(uri), failure and f"Cannot use it ({failure}). {remedy}"


def _unwritable(folder: Path, variable: str) -> str | None:
    try:
        check_writable(folder)
    except OSError as error:
        return f"Cannot write there ({error.strerror}). Set {variable} to another folder."
    return None


def _print(report: dict[str, Any]) -> None:
    console, machine = make_console(), report["machine"]
    gpus = describe_gpus(machine)
    versions = {"Python": machine["python"], **machine["packages"]}
    facts = make_table("this machine", "")
    facts.add_row("CPU", plain(f"{describe_cores(machine)}, {machine['memory_mb'] / 1000:.0f} GB"))
    facts.add_row("GPU", ", ".join(gpus) or "none")
    facts.add_row("software", ", ".join(f"{name} {version}" for name, version in versions.items()))
    for check in report["checks"]:
        facts.add_row(
            check["check"], plain("\n".join(filter(None, (check["value"], check["problem"]))))
        )
    print_table(console, facts)
    ready: dict[str, list[str]] = {}
    for key, _, name in (
        row["option"].partition("=") for row in report["options"] if row["available"]
    ):
        ready.setdefault(key, []).append(name)
    console.print("\nCan run", style="bold")
    for key, names in ready.items():
        console.print(f"  {key}={','.join(names)}")
    if missing := [row["reason"] for row in report["options"] if not row["available"]]:
        console.print("\nCannot run", style="bold")
        for reason in missing:
            print_text(console, f"  {reason}")
