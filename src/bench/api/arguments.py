"""The arguments of the public functions, as plain Python values or a clear error."""

import enum
import numbers
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NoReturn

from bench.core.errors import InputError


def refuse(name: str, value: object, wanted: str) -> NoReturn:
    raise InputError(f"{name}={reprlib.repr(value)} is not possible. Give {wanted}.")


def whole_number(name: str, value: Any, at_least: int | None = None) -> int:
    """NumPy's and PyTorch's integers count too."""
    try:
        number = int(operator.index(value))
    except TypeError:
        refuse(name, value, "a whole number, as an int")
    if at_least is not None and number < at_least:
        refuse(name, number, f"{at_least} or more")
    return number


def text(name: str, value: Any, wanted: str = "a path") -> str:
    """From a string or any kind of path."""
    if not isinstance(value, (str, bytes, os.PathLike)) or "\0" in os.fsdecode(value):
        refuse(name, value, wanted)
    return str(os.fsdecode(value))


def texts(name: str, values: Any, wanted: str) -> list[str]:
    if not isinstance(values, Iterable):
        refuse(name, values, wanted)
    return [text(f"{name}[{place}]", value, wanted) for place, value in enumerate(values)]


def plain(name: str, value: Any) -> Any:
    """What JSON could hold, from scalars, arrays, paths and containers of any library."""
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, enum.Enum):
        return plain(name, value.value)
    if isinstance(value, (str, bytes, os.PathLike)):
        return text(name, value, "text without null characters")
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, (numbers.Real, Decimal)):
        # As it prints: widened to 64 bits, NumPy's float32 of 0.1 would be 0.10000000149.
        return float(str(value) if hasattr(value, "dtype") else value)
    if isinstance(value, Mapping):
        return {str(key): plain(f"{name}.{key}", inner) for key, inner in value.items()}
    if isinstance(value, (set, frozenset)):
        refuse(name, value, "a list, since the first value is the baseline and a set has no order")
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        return plain(name, value.item())
    if isinstance(value, Iterable):
        return [plain(name, inner) for inner in value]
    if callable(value):
        refuse(name, value, "its name, as path/to/file.py:function")
    refuse(name, value, "text, a path, a number, a boolean, None, or a list or mapping of those")
