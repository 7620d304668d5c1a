"""One cell's config as an experiment file: its options, and each value that is not theirs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import yaml
from hydra.types import RunMode

from bench.contract.config import TrialConfig
from bench.contract.secrets import HIDDEN, Hider, secrets_in
from bench.plan.cell import as_composed
from bench.plan.hydra_app import CONFIG_NAME, create_hydra
from bench.plan.replay import escaped
from bench.plan.schema import is_within, settings

# The planner works these out.
_FILLED_IN = ("sagemaker", "cost.price_date", "cost.price_source")


def experiment_text(config: TrialConfig, config_dirs: Sequence[str], comment: str) -> str:
    options = {key: group.name for key, group in config.groups().items()}
    words = [f"{key}={name}" for key, name in options.items()]
    usual = as_composed(
        create_hydra(config_dirs).compose_config(CONFIG_NAME, words, RunMode.MULTIRUN)
    )
    content: dict[str, Any] = {"defaults": [{f"override /{k}": v} for k, v in options.items()]}
    hider, comments = Hider(secrets_in(asdict(config))), [comment]
    for item, default in zip(settings(config), settings(usual), strict=True):
        is_plain = (item.key, item.value) == (
            "dataset.recipe",
            "imagenet",
        ) and not config.dataset.shape
        if item.value == default.value or is_within(item.key, _FILLED_IN) or is_plain:
            continue
        value = hider.content(item.value, item.key)
        if HIDDEN in repr(value):
            comments.append(f"{item.key} holds a credential. Give it on the command line.")
            continue
        *parents, name = item.key.split(".")
        node = content
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = escaped(value)
    heading = "".join(f"# {' '.join(line.split())}\n" for line in comments)
    return f"# @package _global_\n{heading}" + yaml.safe_dump(
        content, sort_keys=False, allow_unicode=True
    )
