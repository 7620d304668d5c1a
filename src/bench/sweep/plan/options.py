"""The installed options of each config group, apart from any sweep."""

from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from bench.core.config import TrialConfig
from bench.core.groups import Group
from bench.core.options import DataSource
from bench.core.settings import from_dict
from bench.sweep.plan.cell import group_content
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.hydra_app import create_hydra
from bench.sweep.plan.schema import reads_key


def builtin_groups(key: str) -> list[Group]:
    loader, default = create_hydra().config_loader, TrialConfig().groups()[key]
    groups = []
    for name in builtin_options(key):
        file = loader.load_configuration(f"{key}/{name}", [], RunMode.RUN)
        given: Any = OmegaConf.to_container(file[key])
        groups.append(from_dict(type(default), group_content(key, default, given) | {"name": name}))
    return groups


def options_reading(key: str, setting: str, on_sagemaker: bool) -> list[str]:
    found = []
    for group in builtin_groups(key):
        option = group.option
        if on_sagemaker and isinstance(option, DataSource):
            option = option.in_job()
        if reads_key(option, setting):
            found.append(group.name)
    return found
