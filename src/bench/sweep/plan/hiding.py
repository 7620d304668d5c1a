"""Overrides and cells' names without their credentials."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.secret_names import is_secret
from bench.core.secrets import HIDDEN, MARK, NUMBERED, Hider, secrets_in
from bench.core.settings import as_dict
from bench.sweep.plan.input.overrides import key_of, literal
from bench.sweep.plan.schema import is_free_key, settings

_SOURCE = re.compile(r"\$\{(?:oc\.env:)?\s*(?!PWD\b)([\w.]+)")


def hider_of(configs: Sequence[TrialConfig]) -> Hider:
    secrets = {secret for config in configs for secret in config.secrets()}
    return Hider(secrets, {key for config in configs for key in config.hide})


def hidden_override(override: str, hider: Hider) -> str:
    if override.startswith("-") or "=" not in override:
        return override
    written, _, text = override.partition("=")
    return f"{written}={_hidden_text(key_of(override), text, hider)}"


def hidden_axes(cells: Sequence[tuple[dict[str, str], TrialConfig]]) -> list[dict[str, str]]:
    """Values of a key that would look the same are numbered in their order: ***#1, ***#2."""
    hider = hider_of([config for _, config in cells])
    shown = {
        (key, text): _hidden_text(key, NUMBERED.sub(r"\1", text), hider)
        for key, text in {pair for axes, _ in cells for pair in axes.items()}
    }
    # For each key and what is shown of it: the values that look so, and the cells that have them.
    alike: dict[tuple[str, str], dict[str | None, list[int]]] = {}
    for place, (axes, config) in enumerate(cells):
        for key, text in axes.items():
            if HIDDEN in shown[key, text]:
                # An earlier release stored its cells' names without numbers.
                value = true_value(config, key) if lacks_number(text) else text
                alike.setdefault((key, shown[key, text]), {}).setdefault(value, []).append(place)
    hidden = [{key: shown[key, text] for key, text in axes.items()} for axes, _ in cells]
    for (key, _), values in alike.items():
        if len(values) > 1:
            for number, places in enumerate(values.values(), 1):
                for place in places:
                    hidden[place][key] += f"#{number}"
    return hidden


def lacks_number(text: str) -> bool:
    return HIDDEN in text and not NUMBERED.fullmatch(text)


def true_value(config: TrialConfig, key: str) -> str | None:
    """As JSON. None if the config has no such key."""
    node: Any = as_dict(config)
    node["loader"] |= node["loader"]["own_keys"]
    while key:
        names = [n for n in node if f"{key}.".startswith(f"{n}.")] if isinstance(node, dict) else []
        if not names:
            return None
        name = max(names, key=lambda name: len(str(name)))  # a user's key may hold a dot
        node, key = node[name], key[len(str(name)) + 1 :]
    return json.dumps(node, sort_keys=True)


def shared_params(configs: Sequence[TrialConfig]) -> dict[str, Any]:
    """Without those that only look the same."""
    first, *others = (config.params() for config in configs)
    return {
        key: value
        for key, value in first.items()
        if all(other.get(key) == value for other in others)
        and (HIDDEN not in str(value) or len({true_value(c, key) for c in configs}) == 1)
    }


def hide_interpolated(config: TrialConfig, composed: DictConfig) -> None:
    """Add to `hide` the options that take a short credential, as in x=${oc.env:PGPASSWORD}."""
    for item in settings(config):
        if not (item.value and is_free_key(f"{item.key}.")):
            continue
        written: Any = OmegaConf.to_container(OmegaConf.select(composed, item.key))
        for name, text in written.items():
            key, value = f"{item.key}.{name}", item.value.get(name)
            sources = [source.split(".") for source in _SOURCE.findall(str(text))]
            takes_secret = any(is_secret(names, value) for names in sources)
            if takes_secret and config.hider().content(value, key) == value:
                config.hide.append(key)


def check_hiding(configs: Sequence[TrialConfig]) -> None:
    for key in {key for config in configs for key in config.hide}:
        mapping = key.rpartition(".")[0]
        is_in_use = any(true_value(config, mapping) not in (None, "{}") for config in configs)
        is_absent = all(true_value(config, key) is None for config in configs)
        if not is_free_key(key) or (is_in_use and is_absent):
            raise InputError(
                f"hide names {key}, which is no option of your own in this sweep. "
                "Give whole keys, as in hide=[loader.options.webhook]."
            )
    # A command that was copied from a report would otherwise log in with the stars.
    for key in (key for config in configs for key in _given_as_hidden(config)):
        raise InputError(
            f"{key} holds {HIDDEN}, which stands for a credential that was hidden. "
            "Give the true value."
        )


def _given_as_hidden(config: TrialConfig) -> Iterator[str]:
    if any(map(MARK.fullmatch, config.secrets())):
        for key in config.params():
            value = json.loads(true_value(config, key) or "null")
            if any(map(MARK.fullmatch, secrets_in({key: value}, config.hide))):
                yield key


def _hidden_text(key: str, text: str, hider: Hider) -> str:
    """`text` is one value or several, in Hydra's grammar."""
    values: list[Any] = [text]
    with contextlib.suppress(HydraException):
        parsed = OverridesParser.create().parse_override(f"key={text}")
        if not parsed.is_sweep_override():
            values = [parsed.value()]
        elif isinstance(choices := parsed.value(), ChoiceSweep):
            values = list(map(Override._convert_value, choices.list))
    hidden = hider.content(values, key)
    if hidden == values:
        return text
    return ",".join(map(literal, hidden))
