"""The built-in options of each config group, apart from any sweep."""

from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from bench.core.config import TrialConfig
from bench.core.groups import Group, Impl
from bench.core.settings import from_dict
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.hydra_app import create_hydra


def builtin_groups(key: str) -> list[Group]:
    loader, default = create_hydra().config_loader, TrialConfig().groups()[key]
    groups = []
    for name in builtin_options(key):
        file = loader.load_configuration(f"{key}/{name}", [], RunMode.RUN)
        content: Any = OmegaConf.to_container(OmegaConf.merge(default, file.get(key, {})))
        groups.append(from_dict(type(default), content | {"name": name}))
    return groups


def options_reading(key: str, setting: str, on_sagemaker: bool) -> list[str]:
    def reads(impl: Impl) -> list[str]:
        return impl.channel.reads if on_sagemaker and impl.channel.reads is not None else impl.reads

    return [group.name for group in builtin_groups(key) if setting in reads(group.impl)]
