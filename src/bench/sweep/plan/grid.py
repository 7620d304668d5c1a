"""Sweep syntax and lists of cells, expanded into each cell's overrides, and their order."""

import itertools
import math
import random
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType

from bench.core.errors import InputError
from bench.sweep.plan.input.overrides import literal, tidied
from bench.sweep.plan.schema import SweepConfig, SweepWide, is_free_key

MOST_TRIALS = 20_000
_OF_SCRIPT = (("loader", "script"), ("determinism", "script"))


@dataclass(frozen=True)
class Choice:
    """One value of one key."""

    text: str
    override: str


# A cell, before it is composed.
Point = dict[str, Choice]


@dataclass(frozen=True)
class Grid:
    points: list[Point]
    # The keys that differ between points: the command line's first, in the order given.
    swept: list[str]
    typed_keys: list[str]


def expand(
    parser: OverridesParser,
    arguments: Sequence[str],
    params: Mapping[str, Any],
    cells: Sequence[Any],
    rounds: int,
) -> Grid:
    """The command line wins over `sweep.cells`, and those over `hydra.sweeper.params`."""
    typed = _axes(parser, arguments)
    shared = _axes(parser, (f"{key}={_sweep_text(value)}" for key, value in params.items()))
    blocks, count = [], 0
    for cell in cells or [[]]:
        blocks.append(shared | _axes(parser, _cell_overrides(cell)) | typed)
        count += math.prod(map(len, blocks[-1].values()))
        check_size(max(count, len(cells)), rounds)
    points = [
        dict(zip(block, choices, strict=True))
        for block in blocks
        for choices in itertools.product(*block.values())
    ]
    keys = dict.fromkeys(
        itertools.chain(typed, (k for b in blocks for k in b if k not in shared), shared)
    )
    swept = [key for key in keys if len({point.get(key) for point in points}) > 1]
    for key in swept:
        if key.partition(".")[0] in vars(SweepWide()) or key.startswith("hydra"):
            hint = f""" Quote a comma, as in "{key}='a, b'".""" if key == "sweep.name" else ""
            raise InputError(f"{key} holds for the whole sweep. Give it one value.{hint}")
    return Grid(points, swept, list(typed))


def check_size(cells: int, rounds: int) -> None:
    if cells * rounds > MOST_TRIALS:
        raise InputError(
            f"{cells} cells in {rounds} rounds are more than the {MOST_TRIALS} trials that a "
            "sweep may have. Sweep fewer values, or lower sweep.rounds."
        )


def _axes(parser: OverridesParser, overrides: Iterable[str]) -> dict[str, list[Choice]]:
    items = parser.parse_overrides(tidied(overrides))
    return {item.key_or_group: _choices(item) for item in items}


def _choices(item: Override) -> list[Choice]:
    key, line = item.key_or_group, str(item.input_line)
    if item.is_delete():
        raise InputError(f"{line}: keys cannot be removed. Give {key} another value, or null.")
    if not item.is_sweep_override():
        return [Choice(_as_in_yaml(item.get_value_element_as_str()), line)]
    if not item.is_discrete_sweep():
        raise InputError(f"{line}: an interval has no list of values. Use range(...) or A,B,C.")
    if item.is_range_sweep():
        span: Any = item.value()
        # Before it is listed, which for a shuffled range could take all memory.
        if not span.step or not (span.stop - span.start) / span.step <= MOST_TRIALS:
            raise InputError(f"{line} gives more than {MOST_TRIALS} values. Sweep fewer.")
    texts = list(item.sweep_string_iterator())
    if item.value_type == ValueType.GLOB_CHOICE_SWEEP:  # that option is no choice without a script
        texts = [text for text in texts if (key, text) not in _OF_SCRIPT]
    if not texts:
        raise InputError(f"{line} gives no values, so there is nothing to run.")
    if len(set(texts)) < len(texts):
        raise InputError(
            f"{line} lists a value twice. To repeat a cell, raise sweep.rounds; "
            "to compare it with itself, sweep label=a,b."
        )
    return [Choice(_as_in_yaml(text), f"{item.get_key_element()}={text}") for text in texts]


def _as_in_yaml(text: str) -> str:
    """Hydra gives booleans back in Python's spelling, and plain words in any quotes they had."""
    if re.fullmatch(r"""(['"])[\w.+-]+\1""", text) and text[1:-1] != "null":
        return text[1:-1]
    return text.lower() if text in ("True", "False") else text.replace("\\:", ":")


def _cell_overrides(cell: Any) -> list[str]:
    if isinstance(cell, dict):
        return list(_from_mapping(cell, ""))
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return cell
    if isinstance(cell, str):
        try:
            return shlex.split(cell)
        except ValueError as error:
            raise InputError(f"sweep.cells: cannot split {cell!r} ({error}).") from None
    raise InputError(
        f"sweep.cells: {cell!r} is not a cell. Write each as {{loader: dali-cpu, aug_load: 12}} "
        "or as 'loader=dali-cpu aug_load=12'."
    )


def _from_mapping(mapping: dict[Any, Any], prefix: str) -> Iterable[str]:
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _from_mapping(value, f"{key}.")
        else:
            plus = "++" if is_free_key(key) and not key.startswith("+") else ""
            yield f"{plus}{key}={literal(value)}"


def _sweep_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(literal, value))
    return value if isinstance(value, str) else literal(value)


def schedule(cells: int, sweep: SweepConfig) -> list[tuple[int, int]]:
    """Every trial's cell and round, in running order."""
    if sweep.order == "sequential":
        return [(cell, round_) for cell in range(cells) for round_ in range(sweep.rounds)]
    rng, order = random.Random(sweep.seed), []
    for round_ in range(sweep.rounds):
        turn = rng.sample(range(cells), cells) if sweep.order == "random" else range(cells)
        order += [(cell, round_) for cell in turn]
    return order
