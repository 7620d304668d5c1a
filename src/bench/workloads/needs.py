"""Whether this machine can run a trial."""

import importlib.util
import shutil

from bench.contract.config import Group, TrialConfig
from bench.contract.errors import CannotRunError
from bench.host.gpus import why_no_gpu


def obstacle(config: TrialConfig) -> str | None:
    """Why the trial must be skipped and what to do about it, or None. Imports no framework."""
    found = [group_obstacle(key, group) for key, group in config.groups_in_use().items()]
    for key, group in config.groups_in_use().items():
        if group.impl.entries and config.entry(group) is None:
            found.append(
                f"{key}={group.name} does not exist in framework={config.framework.name}. "
                f"Use framework={' or '.join(group.impl.entries)}, or another {key}."
            )
    return " ".join(filter(None, found)) or None


def group_obstacle(key: str, group: Group) -> str | None:
    option, impl = f"{key}={group.name}", group.impl
    problems = []
    if impl.needs_gpu and (why := why_no_gpu()):
        instead = f", or use {impl.without_gpu}" if impl.without_gpu else ""
        problems.append(
            f"{option} needs a CUDA GPU, and {why}. Run it where there is one{instead}."
        )
    if missing := missing_parts(group):
        remedy = f" Get it with: {impl.install}." if impl.install else ""
        problems.append(f"{option} needs {', '.join(missing)}, which is not installed.{remedy}")
    return " ".join(problems) or None


def deep_obstacle(key: str, group: Group) -> str | None:
    """Slower and surer than `group_obstacle`: it imports the packages and opens the GPU."""
    if reason := group_obstacle(key, group):
        return reason
    try:
        for name in group.impl.packages:
            importlib.import_module(name)
        if group.impl.needs_gpu:
            from bench.workloads.pytorch.gpu import select_gpu

            select_gpu(0)
    except CannotRunError as error:
        return f"{key}={group.name}: {error}"
    except Exception as error:
        return f"{key}={group.name} does not load ({error}). Try: {group.impl.install}."
    return None


def missing_parts(group: Group) -> list[str]:
    packages = [name for name in group.impl.packages if not _installed(name)]
    return packages + [name for name in group.impl.programs if not shutil.which(name)]


def _installed(module: str) -> bool:
    try:
        found = importlib.util.find_spec(module)
    except ImportError:
        return False
    # An uninstalled package can leave an empty folder, which would import as a namespace.
    return found is not None and found.origin is not None
