"""Limits on what `${...}` may expand to.

OmegaConf resolves a reference anew at each use, so a few lines that each repeat the one before
take exponential time. Keys can be computed, as in `${a${b}}`, so the work is counted as it is done.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from omegaconf import Container, DictConfig
from omegaconf.errors import OmegaConfBaseException

from bench.core.errors import InputError
from bench.sweep.plan.input.yaml_file import DEEPEST

MOST_REFERENCES, MOST_CHARACTERS = 5000, 1_000_000
# OmegaConf calls one of these for each `${...}`.
_RESOLVING_METHODS = ("_resolve_node_interpolation", "_evaluate_custom_resolver")


class _TooLarge(BaseException):
    """No Exception, which OmegaConf would wrap or ignore."""


class ExpansionLimit:
    """Within its `with` block, resolving too much raises InputError."""

    def __init__(self) -> None:
        self._references = self._characters = 0
        self._key = "The config"

    def __enter__(self) -> "ExpansionLimit":
        self._originals = {name: getattr(Container, name) for name in _RESOLVING_METHODS}
        for name, method in self._originals.items():
            setattr(Container, name, self._counted(method))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for name, method in self._originals.items():
            setattr(Container, name, method)
        if isinstance(error, _TooLarge):
            raise InputError(
                f"{self._key}: with its ${{...}} written out, the config {error}. "
                "Use fewer references to values that hold references themselves."
            ) from None

    def resolve(self, config: DictConfig, keys: Iterable[Any]) -> None:
        """Other errors are left to whatever reads the value."""
        self._walk(config, keys, [])

    def _walk(self, node: Any, keys: Iterable[Any], above: list[str]) -> None:
        if len(above) > 2 * DEEPEST:
            raise _TooLarge(f"is nested more than {2 * DEEPEST} deep")
        for key in keys:
            path, value = [*above, str(key)], None
            self._key = ".".join(path[:3])
            with contextlib.suppress(OmegaConfBaseException):
                value = node[key]
            if isinstance(value, Container):
                self._walk(value, _keys_of(value), path)

    def _counted(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any, **options: Any) -> Any:
            self._references += 1
            if self._references > MOST_REFERENCES:
                raise _TooLarge(f"has over {MOST_REFERENCES} references")
            result = method(*arguments, **options)
            self._characters += len(str(result))
            if self._characters > MOST_CHARACTERS:
                raise _TooLarge(f"grows by over {MOST_CHARACTERS} characters")
            return result

        return counted


def _keys_of(node: Any) -> Iterator[Any]:
    return iter(node) if isinstance(node, DictConfig) else iter(range(len(node)))
