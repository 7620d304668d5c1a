"""Each cell's config. Hydra takes a quarter of a second to compose one, so it does that once for
each choice of options, and values are set on a copy."""

import copy
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from bench.sweep.plan.hydra_app import is_group, set_values, typed_overrides
from bench.sweep.plan.schema import is_within


class Composer:
    def __init__(self, master: DictConfig, loader: ConfigLoader) -> None:
        self._master, self._loader = master, loader
        self._parser = OverridesParser.create(config_loader=loader)
        self._parsed: dict[str, Any] = {}
        self._by_options: dict[tuple[str, ...], DictConfig] = {}
        content: Any = OmegaConf.to_container(master)
        self._reads_overrides = "${hydra" in repr(content | {"hydra": None})
        # What the master has been given already.
        typed = map(self._parse, typed_overrides(master))
        self._in_master = [item.input_line for item in typed if not item.is_sweep_override()]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        # Only Hydra knows the groups on its search path, and what it says of a job's overrides.
        if (
            self._master.hydra.searchpath
            or self._reads_overrides
            or "${hydra" in "".join(overrides)
        ):
            return self._loader.load_sweep_config(self._master, list(overrides))
        items = list(map(self._parse, overrides))
        values = [item for item in items if self._is_value(item)]
        options = tuple(item.input_line for item in items if item not in values)
        keys = [item.key_or_group for item in values]
        # Where one key lies within another, the order in which they are set matters.
        nested = any(is_within(key, keys[:n] + keys[n + 1 :]) for n, key in enumerate(keys))
        if {*options} <= {*self._in_master} <= {*overrides} and not nested:
            base = self._master
            values = [item for item in values if item.input_line not in self._in_master]
        else:
            if options not in self._by_options:
                self._by_options[options] = self._loader.load_sweep_config(self._master, [*options])
            base = self._by_options[options]
        composed = copy.deepcopy(base)
        set_values(composed, values)
        return composed

    def _is_value(self, item: Any) -> bool:
        return isinstance(item.value(), dict) or not is_group(self._loader, item.key_or_group)

    def _parse(self, override: str) -> Any:
        if override not in self._parsed:
            (self._parsed[override],) = self._parser.parse_overrides([override])
        return self._parsed[override]
