"""Whether this machine can run a trial."""

import dataclasses
import importlib
import shutil
from collections.abc import Callable, Iterator

from bench.core.code import is_installed, load_function
from bench.core.config import TrialConfig
from bench.core.errors import CannotRunError
from bench.core.formats import format_named
from bench.core.options import FRAMEWORKS, Framework, Option
from bench.data.sources.pipe import NO_FILES
from bench.host.gpus import why_no_gpu
from bench.host.system import is_linux, needs_linux


def skip_reason(config: TrialConfig, in_its_python: bool = True) -> str | None:
    """Why the trial must be skipped and what to do about it, or None. Imports no framework."""
    chosen = [(key, group.name, group.option) for key, group in config.groups_in_use().items()]
    found: list[str | None] = []
    for key, name, option in (*chosen, ("stage", config.stage, config.scenario)):
        if config.has_own_python:
            if in_its_python:
                found += _missing_in_own_python(key, name, option)
            option = dataclasses.replace(option, packages=[])
        found.append(option_skip_reason(key, name, option))
    if not is_linux() and (config.data_source.cache == "cold" or config.scenario.needs_cold_cache):
        found.append(f"{needs_linux('A cold page cache')} Leave out data_source.cache.")
    if config.data_source.option.channel.kind == "Pipe" and config.loader.is_opaque:
        found.append(NO_FILES)
    found += [*_not_in_loader(config), *not_in_framework(config)]
    return " ".join(filter(None, found)) or None


def _not_in_loader(config: TrialConfig) -> Iterator[str]:
    loader, source = config.loader, config.data_source
    if config.transform.factory and not (loader.option.calls_transform or config.is_text):
        yield (
            f"loader={loader.name} cannot call transform.factory, since it augments with "
            "operations of its own. Use another loader, such as pytorch-cpu."
        )
    if loader.formats and config.dataset.format not in loader.formats:
        yield (
            f"loader={loader.name} reads {' or '.join(loader.formats)}, and not "
            f"{config.dataset.format}. Leave out dataset.format."
        )
    is_pipe = source.option.channel.kind == "Pipe"
    needs_folder = loader.is_opaque or any(format_named(f).needs_folder for f in loader.formats)
    if is_pipe and loader.formats:
        yield (
            f"loader={loader.name} chooses which shard to read, and data_source={source.name} "
            "gives them in one order. Use data_source=fastfile."
        )
    elif needs_folder and not source.option.has_folder and not is_pipe:
        yield (
            f"loader={loader.name} needs a folder, and data_source={source.name} has none. "
            "Use data_source=fastfile."
        )


def _missing_in_own_python(key: str, name: str, option: Option) -> Iterator[str]:
    other = f"another {key}"
    if key == "loader" and is_installed("mxnet"):
        other += ", such as gluon"
    for package in option.packages:
        if not is_installed(package):
            yield (
                f"{key}={name} needs {package}, which the trial's own environment lacks. Add it "
                f"to env.requirements or to env.python, or choose {other}."
            )


def not_in_framework(config: TrialConfig) -> Iterator[str]:
    framework = config.framework.option
    if config.builds_model and config.world_size > 1 and not framework.launcher_modules:
        able = _frameworks_that(lambda other: bool(other.launcher_modules))
        yield f"Several devices need framework={able}. Use that, or one device."
    if config.builds_model and config.cuda_graphs and not framework.has_cuda_graphs:
        able = _frameworks_that(lambda other: other.has_cuda_graphs)
        yield f"cuda_graphs=true needs framework={able}. Use that, or compile=true."
    of_step = {
        "accumulate": config.accumulate > 1,
        "optimizer.clip_norm": config.optimizer.clip_norm,
        "step.factory": config.step.factory,
    }
    for key in filter(of_step.get, of_step):
        if config.trains and not framework.has_step_options:
            able = _frameworks_that(lambda other: other.has_step_options)
            yield f"{key} needs framework={able}. Use that, or leave it out."
    for key, group in config.groups_in_use().items():
        if group.option.entries and config.entry(group) is None:
            yield (
                f"{key}={group.name} does not exist in framework={config.framework.name}. "
                f"Use framework={' or '.join(group.option.entries)}, or another {key}."
            )


def _frameworks_that(can: Callable[[Framework], bool]) -> str:
    return " or ".join(name for name, framework in FRAMEWORKS.builtin.items() if can(framework))


def option_skip_reason(key: str, name: str, option: Option) -> str | None:
    choice = f"{key}={name}"
    if option.unavailable:
        return f"{choice} {option.unavailable}"
    if option.needs_linux and not is_linux():
        return f"{needs_linux(choice)} Choose another {key}."
    problems = []
    if option.needs_gpu and (why := why_no_gpu()):
        problems.append(lacks_gpu(key, name, option, why))
    if missing := missing_parts(option):
        verb = "are" if len(missing) > 1 else "is"
        problems.append(f"{choice} needs {' and '.join(missing)}, which {verb} not installed.")
        if option.install:
            problems.append(f"Get it with: {option.install}.")
    return " ".join(problems) or None


def lacks_gpu(key: str, name: str, option: Option, why: str) -> str:
    instead = f", or use {option.without_gpu}" if option.without_gpu else ""
    return f"{key}={name} needs a CUDA GPU, and {why}. Run it where there is one{instead}."


def try_option(key: str, name: str, option: Option) -> str | None:
    """Slower and surer than `option_skip_reason`: it imports the packages and opens the GPU."""
    if option.requirements:
        return None  # it builds its own environment on first use
    if reason := option_skip_reason(key, name, option):
        return reason
    try:
        for package in option.packages:
            importlib.import_module(package)
        if option.needs_gpu:
            load_function(FRAMEWORKS["pytorch"].select_gpu)(0)
        if option.check_gpu:
            load_function(option.check_gpu)(0)
    except CannotRunError as error:
        return f"{key}={name}: {error}"
    except Exception as error:
        return f"{key}={name} does not load ({error}). Try: {option.install}."
    return None


def missing_parts(option: Option) -> list[str]:
    packages = [name for name in option.packages if not is_installed(name)]
    return packages + [name for name in option.programs if not shutil.which(name)]
