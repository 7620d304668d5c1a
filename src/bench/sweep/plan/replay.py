"""Stored cells, composed again under new overrides.

A cell is composed from today's files of its built-in options, and then given each value in which
it differed from them. So it is checked like any other, and stored text never names bench's code.
"""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.secrets import HIDDEN
from bench.core.spec import Design
from bench.sweep.plan.cell import as_composed
from bench.sweep.plan.folders import builtin_options
from bench.sweep.plan.grid import Choice, Grid, Point, check_size
from bench.sweep.plan.hiding import lacks_number
from bench.sweep.plan.input.overrides import escaped
from bench.sweep.plan.schema import SweepConfig, SweepWide, is_within, settings

Compose = Callable[[list[str]], DictConfig]
_AWS_IMAGE = re.compile(r"\.dkr\.ecr\..*/(pytorch|tensorflow)-training:")
_CHOOSE_IMAGE = ("framework", "sagemaker.instance_type", "sagemaker.region")
_VERSIONS = ("sagemaker.framework_version", "sagemaker.py_version")


@dataclass(frozen=True)
class StoredCell:
    axes: dict[str, str]
    config: TrialConfig


@dataclass(frozen=True)
class Replay:
    of: str
    cells: list[StoredCell]
    design: Design
    rounds: int
    parallelism: int
    tracking_uri: str | None
    experiment: str
    # Whether it came without its credentials.
    is_received: bool = False

    def sweep_settings(self, wide: SweepWide, grid: Grid) -> SweepWide:
        """The stored ones, where none was typed."""
        limit = self.design.threshold
        stored: dict[str, dict[str, Any]] = {
            "sweep": {
                "rounds": self.rounds,
                "order": self.design.order,
                "margin": self.design.margin,
                "parallelism": self.parallelism,
                "turns": self.design.turns,
                "metric": self.design.metric or SweepConfig.metric,
                "fail_if_slower": None if limit is None else f"{100 * limit:f}%",
                "compare": None if grid.swept else self.design.compare,
            },
            "tracking": {"uri": self.tracking_uri, "experiment": self.experiment},
        }
        if self.design.budget_sec and "sweep.rounds" not in grid.typed_keys:
            stored["sweep"] |= {"budget": f"{self.design.budget_sec:.0f}s"}
            del stored["sweep"]["rounds"]
        parts = {
            part: dataclasses.replace(
                getattr(wide, part),
                **{k: v for k, v in values.items() if f"{part}.{k}" not in grid.typed_keys},
            )
            for part, values in stored.items()
        }
        check_size(len(self.cells) * len(grid.points), parts["sweep"].rounds)
        return dataclasses.replace(wide, **parts)

    def crossed(self, grid: Grid, compose: Compose) -> tuple[Grid, list[DictConfig]]:
        """Each stored cell at each point of what was typed."""
        points, composed = [], []
        defaults: dict[tuple[str, ...], TrialConfig] = {}
        wide = [
            c.override for k, c in grid.points[0].items() if is_within(k, list(vars(SweepWide())))
        ]
        for cell in self.cells:
            if (options := tuple(_options(cell.config, ()))) not in defaults:
                defaults[options] = as_composed(compose([*options, *wide]))
            for point in grid.points:
                points.append({key: Choice(text, "") for key, text in cell.axes.items()} | point)
                composed.append(_recomposed(cell.config, defaults[options], point, compose))
                if self.is_received:
                    self._check_given_again(as_composed(composed[-1]))
        keys = dict.fromkeys([*grid.swept, *(key for point in points for key in point)])
        swept = [key for key in keys if len({point.get(key) for point in points}) > 1]
        if len(self.cells) > 1:
            alike = (key for key, text in self.cells[0].axes.items() if lacks_number(text))
            swept += [key for key in alike if key not in (*swept, *grid.typed_keys)]
        return Grid(points, swept, grid.typed_keys), composed

    def _check_given_again(self, config: TrialConfig) -> None:
        missing = (key for item in settings(config) for key in _hidden_keys(item.key, item.value))
        words = {}
        for key in missing:
            axis = next((name for name in self.cells[0].axes if is_within(key, [name])), key)
            count = len({cell.axes.get(axis) for cell in self.cells})
            words[axis] = f"{axis}={','.join(['VALUE'] * count)}"
        if words:
            raise InputError(
                f"{' and '.join(words)} held a credential, which was not stored. Give it again, "
                f"with any swept values in their first order: {' '.join(words.values())}"
            )


def _hidden_keys(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _hidden_keys(f"{key}.{name}", inner)
    elif HIDDEN in repr(value):
        yield key


def own_options(config: TrialConfig) -> list[str]:
    """The groups whose option came from a user's config folder."""
    return [key for key, g in config.groups().items() if g.name not in builtin_options(key)]


def _options(config: TrialConfig, typed: Sequence[str]) -> Iterator[str]:
    left_out = {*typed, *own_options(config)}
    return (f"{key}={group.name}" for key, group in config.groups().items() if key not in left_out)


def _recomposed(
    stored: TrialConfig, defaults: TrialConfig, point: Point, compose: Compose
) -> DictConfig:
    typed, own = list(point), own_options(stored)
    overrides = [*_options(stored, typed), *(choice.override for choice in point.values())]
    composed = copy.deepcopy(compose(overrides))
    bare: dict[str, Any] = {key: TrialConfig().groups()[key] for key in own}
    defaults = dataclasses.replace(defaults, **bare)
    kept = [key for key in own if key not in typed]
    stale = list(_filled_in(stored, typed))
    for item, default in zip(settings(stored), settings(defaults), strict=True):
        key, value = item.key, escaped(item.value)
        is_own_choice = item.value != default.value or is_within(key, kept)
        if not is_own_choice or is_within(key, stale):
            continue
        if isinstance(value, dict) and any(is_within(name, [key]) for name in typed):
            value = OmegaConf.to_container(OmegaConf.merge(value, OmegaConf.select(composed, key)))
        elif key in typed:
            continue
        OmegaConf.update(composed, key, value, merge=False, force_add=True)
    for key in kept:
        group = stored.groups()[key]
        composed[key].impl = escaped(group.impl)
        composed.hydra.runtime.choices[key] = escaped(group.name)
    return composed


def _filled_in(stored: TrialConfig, typed: Sequence[str]) -> Iterator[str]:
    """The keys that the planner had worked out, and must work out again."""
    if {"dataset", "dataset.shape"} & set(typed):
        yield "dataset.recipe"
    of_price = ("cost.usd_per_hour", "cost.prices")
    if stored.cost.price_source != "given":
        yield "cost.usd_per_hour"
    if stored.cost.price_source != "given" or any(is_within(key, of_price) for key in typed):
        yield from ("cost.price_source", "cost.price_date")
    if not stored.on_sagemaker:
        yield "sagemaker"
        return
    yield "parallel.hosts"
    is_chosen = _AWS_IMAGE.search(stored.sagemaker.image_uri or "")
    if set(_VERSIONS) & set(typed) or (is_chosen and set(_CHOOSE_IMAGE) & set(typed)):
        yield "sagemaker.image_uri"
    else:
        yield from _VERSIONS
