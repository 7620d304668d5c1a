"""For a loop with no DataLoader: finds the model that each step calls first, and counts its input.

Every module is watched only until that model has been found. From then on it is its class alone.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from .counting import Counter, ModelFacts, first_array
from .log import Log
from .patching import users_line


class ModelCalls:
    def __init__(self, torch: Any, log: Log, orders: dict[str, Any], facts: ModelFacts) -> None:
        self._torch, self._log = torch, log
        self._counter = Counter(facts, orders["batch_axis"])
        self._module_call = torch.nn.Module.__call__
        self._is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        self.is_searching = False
        # A module, or a function of the script's that was compiled.
        self.model: Any = None
        # Recomputing activations calls the model again.
        self.is_in_backward = False
        # All that the model has been given with gradients on, as far as they could be counted.
        self.samples = 0

    def search(self) -> None:
        def searching_call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._is_compiling():
                return self._module_call(module, *arguments, **keywords)
            learns = any(weight.requires_grad for weight in module.parameters())
            if learns and self._takes_batch(arguments, keywords):
                self._found(module, type(getattr(module, "_orig_mod", module)).__name__)
                self._watch_class(type(module))
                self._note(arguments, keywords)
            # The modules within it are not what the step calls.
            self._torch.nn.Module.__call__ = self._module_call
            try:
                return self._module_call(module, *arguments, **keywords)
            finally:
                if self.is_searching:
                    self._torch.nn.Module.__call__ = searching_call

        self.is_searching = True
        self._torch.nn.Module.__call__ = searching_call

    def watching(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """No module that a compiled function calls can be seen, so its own arguments count."""

        @functools.wraps(compiled)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_compiling():
                if self.is_searching and self._takes_batch(arguments, keywords):
                    self._found(compiled, f"{compiled.__name__}()")
                if self.model is compiled:
                    self._note(arguments, keywords)
            return compiled(*arguments, **keywords)

        return watched

    def _takes_batch(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        is_step = self._torch.is_grad_enabled() and threading.get_ident() == self._log.thread
        return is_step and first_array((arguments, keywords)) is not None

    def _found(self, model: Any, name: str) -> None:
        self.model, self.is_searching, self._name = model, False, name
        self._torch.nn.Module.__call__ = self._module_call
        self._is_described = False

    def _watch_class(self, kind: Any) -> None:
        call = self._module_call if kind.__name__ == "OptimizedModule" else kind.__call__
        call = vars(kind).get("__call__", call)

        @functools.wraps(call)
        def watched_call(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if not self._is_compiling() and module is self.model:
                self._note(arguments, keywords)
            return call(module, *arguments, **keywords)

        kind.__call__ = watched_call

    def _note(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        log = self._log
        if self.is_in_backward:
            return
        if not self._torch.is_grad_enabled():
            now = log.mark()
            log.add(("eval", now, now))
            log.flush_if_due()
            return
        log.at_step_edge()
        inputs = _as_batch(arguments, keywords)
        samples = self._counter.samples_in_input(inputs)
        self.samples += samples or 0
        tokens = self._counter.tokens(inputs, samples, log.is_on_gpu)
        now = log.mark()
        log.add(("forward", now, now, samples, tokens))
        if not self._is_described:
            self._is_described, first = True, first_array(inputs)
            shape = None if first is None else list(first.shape)
            facts = {"shape": shape, "has_mask": self._counter.has_mask}
            log.note("model", name=self._name, line=users_line(), **facts)


def _as_batch(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if keywords:
        return {**dict(enumerate(arguments)), **keywords}
    return arguments[0] if len(arguments) == 1 and hasattr(arguments[0], "keys") else arguments
