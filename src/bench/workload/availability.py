"""Whether this machine can run a trial."""

import dataclasses
import importlib
import shutil
from collections.abc import Iterator

from bench.core.code import is_installed, load_function
from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.core.groups import Group
from bench.host.gpus import why_no_gpu
from bench.host.system import is_linux, needs_linux


def skip_reason(config: TrialConfig, in_its_python: bool = True) -> str | None:
    """Why the trial must be skipped and what to do about it, or None. Imports no framework."""
    found: list[str | None] = []
    for key, group in config.groups_in_use().items():
        if config.has_own_python:
            found += _lacking_there(key, group) if in_its_python else []
            group = dataclasses.replace(group, impl=dataclasses.replace(group.impl, packages=[]))
        found.append(option_skip_reason(key, group))
    if not is_linux() and (config.data_source.cache == "cold" or config.stage == "read-cold"):
        found.append(f"{needs_linux('A cold page cache')} Leave out data_source.cache.")
    return " ".join(filter(None, [*found, *not_in_framework(config)])) or None


def _lacking_there(key: str, group: Group) -> list[str | None]:
    return [
        f"{key}={group.name} needs {name}, which the trial's own environment lacks. Add it to "
        f"env.requirements or to env.python, or choose another {key}"
        f"{', such as gluon' * (key == 'loader' and is_installed('mxnet'))}."
        for name in group.impl.packages
        if not is_installed(name)
    ]


def not_in_framework(config: TrialConfig) -> Iterator[str]:
    if config.world_size > 1 and config.builds_model and config.framework.name != "pytorch":
        yield "Several devices need framework=pytorch. Use that, or one device."
    if config.cuda_graphs and config.builds_model and config.framework.name != "pytorch":
        yield "cuda_graphs=true needs framework=pytorch. Use that, or compile=true."
    for key, group in config.groups_in_use().items():
        if group.impl.entries and config.entry(group) is None:
            yield (
                f"{key}={group.name} does not exist in framework={config.framework.name}. "
                f"Use framework={' or '.join(group.impl.entries)}, or another {key}."
            )


def option_skip_reason(key: str, group: Group) -> str | None:
    option, impl = f"{key}={group.name}", group.impl
    if impl.needs_linux and not is_linux():
        return f"{needs_linux(option)} Choose another {key}."
    problems = []
    if impl.needs_gpu and (why := why_no_gpu()):
        problems.append(lacks_gpu(key, group, why))
    if missing := missing_parts(group):
        remedy = f" Get it with: {impl.install}." if impl.install else ""
        lacking = f"{' and '.join(missing)}, which {'are' if missing[1:] else 'is'} not installed"
        problems.append(f"{option} needs {lacking}.{remedy}")
    return " ".join(problems) or None


def lacks_gpu(key: str, group: Group, why: str) -> str:
    instead = f", or use {group.impl.without_gpu}" if group.impl.without_gpu else ""
    return f"{key}={group.name} needs a CUDA GPU, and {why}. Run it where there is one{instead}."


def try_option(key: str, group: Group) -> str | None:
    """Slower and surer than `option_skip_reason`: it imports the packages and opens the GPU."""
    if group.impl.requirements:
        return None  # it builds its own environment on first use
    if reason := option_skip_reason(key, group):
        return reason
    try:
        for name in group.impl.packages:
            importlib.import_module(name)
        if group.impl.needs_gpu:
            from bench.frameworks.pytorch.gpu import select_gpu

            select_gpu(0)
        if group.impl.check_gpu:
            load_function(group.impl.check_gpu)(0)
    except CannotRunError as error:
        return f"{key}={group.name}: {error}"
    except Exception as error:
        return f"{key}={group.name} does not load ({error}). Try: {group.impl.install}."
    return None


def missing_parts(group: Group) -> list[str]:
    packages = [name for name in group.impl.packages if not is_installed(name)]
    return packages + [name for name in group.impl.programs if not shutil.which(name)]
