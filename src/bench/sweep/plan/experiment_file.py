"""Writes experiment files."""

from collections.abc import Sequence
from typing import Any

import yaml

from bench.core.config import TrialConfig
from bench.core.secrets import HIDDEN
from bench.sweep.plan.cell import as_composed
from bench.sweep.plan.hydra_app import composed
from bench.sweep.plan.input.overrides import escaped
from bench.sweep.plan.input.spelling import guessed
from bench.sweep.plan.schema import GROUPS, is_within, settings

# The planner works these out.
_FILLED_IN = ("sagemaker", "code.commit", "cost.price_date", "cost.price_source")


def experiment_text(config: TrialConfig, config_dirs: Sequence[str], comment: str) -> str:
    """One cell's options, and each value that is not theirs."""
    options = {key: group.name for key, group in config.groups().items()}
    words = [f"{key}={name}" for key, name in options.items()]
    usual, chosen = as_composed(composed(words, config_dirs)[0]), dict[str, Any](options)
    hider, comments = config.hider(), [comment]
    for item, default in zip(settings(config), settings(usual), strict=True):
        is_plain = item.key == "dataset.recipe" and item.value == "imagenet"
        is_plain = is_plain and not config.dataset.shape
        if item.value == default.value or is_within(item.key, _FILLED_IN) or is_plain:
            continue
        value = hider.content(item.value, item.key)
        if HIDDEN in repr(value):
            comments.append(f"{item.key} holds a credential. Give it on the command line.")
            continue
        chosen[item.key] = escaped(value)
    return as_experiment(chosen, comments)


def as_experiment(chosen: dict[str, Any], comments: Sequence[str] = ()) -> str:
    """`chosen` has options and values by their keys."""
    groups = [key for key in chosen if key in (*GROUPS, "hydra/launcher")]
    content: dict[str, Any] = {"defaults": [{f"override /{key}": chosen[key]} for key in groups]}
    for key in (key for key in chosen if key not in groups):
        parent, _, name = key.rpartition(".")
        (content.setdefault(parent, {}) if parent else content)[name] = chosen[key]
    heading = "".join(f"# {' '.join(line.split())}\n" for line in comments)
    style: dict[str, Any] = {"sort_keys": False, "width": 100, "allow_unicode": True}
    return f"# @package _global_\n{heading}{yaml.dump(content, Dumper=_Dumper, **style)}"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """YAML would leave None and 1e3 bare, and bench would not read them back as text."""
        is_plain = guessed(text) == text and text.lower() not in ("none", "null")
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else "'")


_Dumper.add_representer(str, _Dumper.represent_text)
